#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh::detail {

/// Frees the device communicators of some groups, and brings them back. Each step waits for a
/// communicator's other members, so all ranks must give the groups in one order.
class Suspension {
 public:
  /// Waits for the work on the device. The groups must refuse more already. With `offload`, NCCL
  /// will move the communicators' memory to the host. Otherwise they will be destroyed.
  Suspension(const std::vector<std::shared_ptr<GroupImpl>>& groups, bool offload);

  /// The same for the offloading of one group, without those that were split off it.
  explicit Suspension(GroupImpl& group) : offload_(true) { add(group); }

  /// Why nothing may be freed, or nothing. The ranks must all agree before any frees anything.
  [[nodiscard]] const std::string& objection() const { return objection_; }
  [[nodiscard]] bool offloads() const { return offload_; }
  void free();
  void restore();

 private:
  struct Held {
    std::shared_ptr<GroupImpl> group;
    std::optional<int> peer;  ///< of a link
  };

  void add(GroupImpl& group);

  std::vector<Held> held_;
  bool offload_;
  std::string objection_;
};

}  // namespace rankmesh::detail
