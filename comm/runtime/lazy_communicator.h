#pragma once

#include <functional>
#include <memory>
#include <stop_token>

#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/control/roll_call.h"
#include "rankmesh/control/store_client.h"

namespace rankmesh::detail {

/// How the members of a communicator find one another.
struct Directory {
  std::shared_ptr<RollCall> roll_call;
  StoreClient store;
};

/// What a backend has while it connects one communicator.
struct Rendezvous {
  const Directory& directory;
  std::string key;  ///< the same on its members, and on no other communicator of the job
  const CommunicatorSpec& spec;
  Deadline deadline;
  std::stop_token stop;

  /// Call it once, before anything that waits for a peer. Returns each member's `payload`, once all
  /// have come.
  std::vector<std::string> call_the_roll(const std::string& payload = "") const;
  /// In its place. Every member then throws a SetupError, of this rank and then `predicate`.
  [[noreturn]] void refuse(const std::string& predicate) const;
  /// Throws if the store is lost, which a backend would bury in an error of its own.
  void require_store() const;
  /// A part of the job's store that is this communicator's own.
  [[nodiscard]] c10::intrusive_ptr<c10d::Store> store() const;
};

/// Constructs a backend. It may block.
using Connect = std::function<std::shared_ptr<Communicator>(const Rendezvous&)>;

/// Communicators that connect on first use, among their members alone. Connecting runs on a thread
/// of its own, so callers keep to their deadlines.
Transport lazy_transport(const std::string& backend, const Directory& directory, Connect connect);

/// One such communicator, for a backend that exists before it connects: `ahead` is what `connect`
/// will return.
std::shared_ptr<Communicator> lazy_communicator(const std::string& backend,
                                                const Directory& directory, Connect connect,
                                                const CommunicatorSpec& spec,
                                                std::shared_ptr<Communicator> ahead);

}  // namespace rankmesh::detail
