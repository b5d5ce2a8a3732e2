#pragma once

#include <stop_token>

#include "rankmesh/control/store_client.h"

namespace rankmesh::detail {

/// `client` behind c10d's interface. Its waits hold up no other user of the connection, and end on
/// `stop`.
c10::intrusive_ptr<c10d::Store> torch_store(const StoreClient& client, Duration timeout,
                                            std::stop_token stop = {});

}  // namespace rankmesh::detail
