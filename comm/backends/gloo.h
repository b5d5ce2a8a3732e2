#pragma once

#include <string>

#include "rankmesh/comm/control/lazy_communicator.h"
#include "rankmesh/comm/control/watchdog.h"

namespace rankmesh::detail {

/// Connects Gloo communicators, which listen on `address`: a numeric address of this host.
Connect gloo_connector(const std::string& address, const std::shared_ptr<Watchdog>& watchdog);

}  // namespace rankmesh::detail
