#include "rankmesh/reshard/geometry/routes.h"

#include <algorithm>

namespace rankmesh::detail::reshard {

std::int64_t Rounds::needed(const Routes& routes, std::int64_t bytes) {
  std::int64_t count = 1;
  for (const std::map<int, Pieces>* side : {&routes.sends, &routes.receives}) {
    std::int64_t slots = 0;
    for (const auto& [peer, route] : *side) slots += route.slots();
    // A round's part of each route may be rounded up by one slot.
    const std::int64_t room = (bytes / kSlotBytes) - std::ssize(*side);
    count = std::max(count, (slots + room - 1) / room);
  }
  return count;
}

std::int64_t Rounds::end_of(std::int64_t round, const Pieces& route) const {
  return static_cast<std::int64_t>(static_cast<__int128>(route.slots()) * (round + 1) / count_);
}

std::int64_t Rounds::most_bytes(const Pieces& route) const {
  return (route.slots() + count_ - 1) / count_ * kSlotBytes;
}

}  // namespace rankmesh::detail::reshard
