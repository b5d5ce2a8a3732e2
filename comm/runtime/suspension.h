#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh::detail {

/// Frees the device communicators of some groups, and later brings them back. Each step waits for a
/// communicator's other members, so all ranks must give the groups in the same order.
class Suspension {
 public:
  /// Waits for the groups' work on the device. The groups must already refuse new work. With
  /// `offload`, free() has NCCL move the communicators' memory to the host. Otherwise it destroys
  /// them.
  Suspension(const std::vector<std::shared_ptr<GroupImpl>>& groups, bool offload);

  /// Does the same for offloading one group, without the groups that were split off it.
  explicit Suspension(GroupImpl& group) : offload_(true) { add(group); }

  /// Returns the reason why the communicators cannot be freed, or an empty text. The ranks must all
  /// agree that there is none before any of them calls free().
  [[nodiscard]] const std::string& objection() const { return objection_; }
  [[nodiscard]] bool offloads() const { return offload_; }
  void free();
  void restore();

 private:
  struct Held {
    std::shared_ptr<GroupImpl> group;
    std::optional<int> peer;  ///< It is set for the communicator of a link.
    bool offloads = false;
  };

  void add(GroupImpl& group);

  std::vector<Held> held_;
  bool offload_;
  std::string objection_;
};

}  // namespace rankmesh::detail
