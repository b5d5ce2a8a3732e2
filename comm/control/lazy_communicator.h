#pragma once

#include <functional>
#include <memory>

#include "rankmesh/comm/control/store_client.h"
#include "rankmesh/comm/core/communicator.h"

namespace rankmesh::detail {

/// Constructs a backend once all members are known to be present. It may block, and gets a store
/// that is its own.
using Connect = std::function<std::shared_ptr<Communicator>(
    const c10::intrusive_ptr<c10d::Store>& store, const CommunicatorSpec& spec,
    const Deadline& deadline)>;

/// Communicators that connect on first use, among their members alone, under keys made from their
/// name and members. Connecting runs on a thread of its own, so callers keep to their deadlines.
Transport lazy_transport(const StoreClient& store, Connect connect);

/// One such communicator, for a backend that exists before it connects: `ahead` is what `connect`
/// will return.
std::shared_ptr<Communicator> lazy_communicator(const StoreClient& store, Connect connect,
                                                const CommunicatorSpec& spec,
                                                std::shared_ptr<Communicator> ahead);

/// The part of `store` for these members under this name.
StoreClient store_of(const GroupInfo& members, const StoreClient& store);

}  // namespace rankmesh::detail
