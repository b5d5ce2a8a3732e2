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
  /// What the ranks must know of one another before any frees anything.
  struct Report {
    bool can_keep = true;        ///< every communicator can free its memory without being ended
    bool keeping_frees = false;  ///< and there is some that it would
    std::string objection;       ///< why nothing may be freed, if there is a reason
  };

  /// Waits for the work on the device. The groups must refuse more already.
  explicit Suspension(const std::vector<std::shared_ptr<GroupImpl>>& groups);

  [[nodiscard]] const Report& report() const { return report_; }
  /// Unless they are to be kept, it ends them.
  void free(bool keep);
  void restore();

 private:
  struct Held {
    std::shared_ptr<GroupImpl> group;
    std::optional<int> peer;  ///< of a link
  };

  void add(GroupImpl& group);

  std::vector<Held> held_;
  Report report_;
  bool kept_ = false;
};

}  // namespace rankmesh::detail
