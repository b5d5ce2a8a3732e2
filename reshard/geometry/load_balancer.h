#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace rankmesh::detail::reshard {

/// Members that all hold the same data, so that any of them could send it. They are in ascending
/// order.
using Replicas = std::vector<int>;
/// How many slots one receiver wants from each set of replicas.
using Demand = std::map<Replicas, std::int64_t>;

/// How many slots a receiver takes from one sender.
struct Share {
  int sender;
  std::int64_t slots;
};

/// Decides which replicas send to which receivers. Every member runs the same computation on all
/// members' demands, so all agree on the result.
///
/// What all receivers want from one set of replicas is laid end to end, and is cut into one
/// contiguous range for each sender. This evens out the senders' loads, and leaves each receiver
/// with few senders.
class LoadBalancer {
 public:
  /// `receiver` is the member whose senders shares() will return.
  LoadBalancer(int members, int receiver) : members_(members), receiver_(receiver) {}

  /// Adds a member's demand. Call it once for each member that has one, in any order.
  void add(int member, const Demand& demand);
  /// Returns, for each set of replicas, which of them send how much of the receiver's demand.
  [[nodiscard]] std::map<Replicas, std::vector<Share>> shares() const;

 private:
  /// What is wanted from one set of replicas, in slots.
  struct SetDemand {
    /// What the members before the receiver want.
    std::int64_t before = 0;
    std::int64_t own = 0;
    std::int64_t total = 0;
    std::int64_t receivers = 0;
  };

  int members_;
  int receiver_;
  std::map<Replicas, SetDemand> demands_;
};

}  // namespace rankmesh::detail::reshard
