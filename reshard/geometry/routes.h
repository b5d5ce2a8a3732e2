#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "rankmesh/reshard/geometry/pieces.h"

namespace rankmesh::detail::reshard {

/// One member's part in a plan. A *route* is the list of pieces that one member sends to another.
/// The sender and the receiver list the same boxes in the same order.
struct Routes {
  /// A box in which two of the member's targets overlap. It is filled in the target `from`, and
  /// then copied to the target `to`.
  struct Repeat {
    int from;
    int to;
    Box box;
  };

  /// The pieces of its sources, by receiver. The receivers may include the member itself.
  std::map<int, Pieces> sends;
  /// The pieces of its targets, by sender.
  std::map<int, Pieces> receives;
  std::vector<Repeat> repeats;
  /// The pieces of its padded targets that lie beyond the sources, and are set to zero.
  Pieces padding;
};

/// Divides a run into a number of rounds that all members know. Each round moves an equal part of
/// every route. So the two ends of a route agree on what each round moves without communicating,
/// and all of a member's peers are busy all the time.
class Rounds {
 public:
  /// Returns the fewest rounds in which a member sends at most `bytes` in a round, and receives at
  /// most as much. `bytes` must be more than one slot for each of its peers.
  static std::int64_t needed(const Routes& routes, std::int64_t bytes);

  explicit Rounds(std::int64_t count) : count_(count) {}

  [[nodiscard]] std::int64_t count() const { return count_; }
  /// Returns the slot up to which `route` has been moved after this round.
  [[nodiscard]] std::int64_t end_of(std::int64_t round, const Pieces& route) const;
  /// Returns the most bytes of `route` that any round moves.
  [[nodiscard]] std::int64_t most_bytes(const Pieces& route) const;

 private:
  std::int64_t count_;
};

}  // namespace rankmesh::detail::reshard
