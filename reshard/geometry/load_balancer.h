#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace rankmesh::detail::reshard {

/// Members, any of which could send something. Ascending.
using Replicas = std::vector<int>;
/// The slots that one receiver wants from each set of replicas.
using Demand = std::map<Replicas, std::int64_t>;

struct Share {
  int sender;
  std::int64_t slots;
};

/// Shares the sending among replicas. What all receivers want from a set is laid end to end, and
/// cut into a stretch for each sender. So the senders' loads are level, and a receiver has few.
class LoadBalancer {
 public:
  LoadBalancer(int members, int receiver) : members_(members), receiver_(receiver) {}

  /// For each member that has one, in any order.
  void add(int member, const Demand& demand);
  /// The senders of the receiver's own demand. All receivers' answers fit together.
  [[nodiscard]] std::map<Replicas, std::vector<Share>> shares() const;

 private:
  struct SetDemand {
    std::int64_t before = 0;  ///< the receiver's
    std::int64_t own = 0;
    std::int64_t total = 0;
    std::int64_t receivers = 0;
  };

  int members_;
  int receiver_;
  std::map<Replicas, SetDemand> demands_;
};

}  // namespace rankmesh::detail::reshard
