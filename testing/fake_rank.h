#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/groups/process_group_collection.h"

namespace rankmesh {
namespace detail {
struct FakeLog;
}  // namespace detail

/// A call that a FakeRank has made.
struct RecordedCall {
  std::string group;      ///< The name of the group, such as "tp".
  std::string operation;  ///< The name of the operation, such as "all_reduce".
  /// The size of what this rank sends or, if it only receives, of what arrives.
  std::int64_t bytes = 0;

  bool operator==(const RecordedCall&) const = default;
};

/// Prints the call in the form "tp all_reduce of 64 bytes".
std::ostream& operator<<(std::ostream& out, const RecordedCall& call);

/// Plays one rank of a job of any size, without any peers, and records the calls that it makes.
///
/// Its groups answer as if every member had passed the same arguments as this rank, so results have
/// the right shapes. A receive gives zeros, and a remote call runs the function that this rank
/// itself serves. Any thread may use it.
class FakeRank {
 public:
  /// Pass `world_size` if the spec leaves it open. Throws SpecError if the spec is invalid for that
  /// size.
  FakeRank(const Spec& spec, int rank, std::optional<int> world_size = std::nullopt);

  /// Returns the rank's collection, to pass to the code under test.
  [[nodiscard]] ProcessGroupCollection& groups() { return groups_; }

  /// Queues `object` as the result of the group's next call that receives from a single peer. That
  /// is a receive, or a broadcast or scatter in which this rank is not the root. A call that would
  /// learn its shapes from the peer throws ArgumentError if nothing is queued.
  template <typename T>
  void will_receive(const std::string& group, const T& object) {
    queue(group, to_value(object));
  }

  /// Returns every call so far, in order. An exchange is listed as its sends and receives.
  [[nodiscard]] std::vector<RecordedCall> calls() const;
  /// Returns the total bytes of the calls with this group and operation. An empty name matches any.
  [[nodiscard]] std::int64_t bytes(std::string_view group = {},
                                   std::string_view operation = {}) const;
  /// Forgets the calls that have been recorded.
  void clear_calls();

 private:
  void queue(const std::string& group, Value value);

  std::shared_ptr<detail::FakeLog> log_;
  ProcessGroupCollection groups_;
};

}  // namespace rankmesh
