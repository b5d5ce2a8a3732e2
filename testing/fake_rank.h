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

struct RecordedCall {
  std::string group;
  std::string operation;
  /// Of what this rank sends. Where it only receives, of what arrives.
  std::int64_t bytes = 0;

  bool operator==(const RecordedCall&) const = default;
};

std::ostream& operator<<(std::ostream& out, const RecordedCall& call);

/// One rank of a job of any size, with no peers. Its groups answer as if every member passed what
/// this rank does, so results have the right shape. Receives give zeros, and a remote call runs
/// this rank's own function. Thread-safe.
class FakeRank {
 public:
  FakeRank(const Spec& spec, int rank, std::optional<int> world_size = std::nullopt);

  [[nodiscard]] ProcessGroupCollection& groups() { return groups_; }

  /// What arrives in the group's next call that receives from one peer: a receive, or a broadcast
  /// or scatter off the root. Calls that learn their shapes from the peer need it.
  template <typename T>
  void will_receive(const std::string& group, const T& object) {
    queue(group, to_value(object));
  }

  /// Every call so far, in order. An exchange is its sends and receives.
  [[nodiscard]] std::vector<RecordedCall> calls() const;
  /// The sum over those calls. An empty name stands for any.
  [[nodiscard]] std::int64_t bytes(std::string_view group = {},
                                   std::string_view operation = {}) const;
  void clear_calls();

 private:
  void queue(const std::string& group, Value value);

  std::shared_ptr<detail::FakeLog> log_;
  ProcessGroupCollection groups_;
};

}  // namespace rankmesh
