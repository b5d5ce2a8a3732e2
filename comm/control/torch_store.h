#pragma once

#include <stop_token>

#include "rankmesh/comm/control/store_client.h"

namespace rankmesh::detail {

/// `client` behind c10d's interface. Its waits hold up no other user of the connection.
c10::intrusive_ptr<c10d::Store> torch_store(const StoreClient& client, Duration timeout);

/// The same for a backend to connect through. Each wait lasts for `patience` or until `stop`,
/// whatever it asks.
c10::intrusive_ptr<c10d::Store> backend_store(const StoreClient& client, Duration patience,
                                              std::stop_token stop);

}  // namespace rankmesh::detail
