#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "rankmesh/reshard/geometry/pieces.h"

namespace rankmesh::detail::reshard {

/// One member's part in a plan. A sender and its receiver list the same boxes in the same order.
struct Routes {
  /// Where two of its targets overlap, one is filled, and then copied to the other.
  struct Repeat {
    int from;
    int to;
    Box box;
  };

  std::map<int, Pieces> sends;     ///< of its sources, by receiver, itself included
  std::map<int, Pieces> receives;  ///< of its targets, by sender
  std::vector<Repeat> repeats;
  Pieces padding;  ///< of its targets
};

/// A run takes a number of rounds that all members know, and each round moves an equal stretch of
/// every route. So the two ends of a route agree on its stretches without a word, and all of a
/// member's peers are busy all the time.
class Rounds {
 public:
  /// The fewest in which a member sends no more than `bytes` a round, and receives no more. These
  /// must be more than a slot for each of its peers.
  static std::int64_t needed(const Routes& routes, std::int64_t bytes);

  explicit Rounds(std::int64_t count) : count_(count) {}

  [[nodiscard]] std::int64_t count() const { return count_; }
  /// The slot up to which `route` has moved after this round.
  [[nodiscard]] std::int64_t end_of(std::int64_t round, const Pieces& route) const;
  /// The most that any round moves of `route`.
  [[nodiscard]] std::int64_t most_bytes(const Pieces& route) const;

 private:
  std::int64_t count_;
};

}  // namespace rankmesh::detail::reshard
