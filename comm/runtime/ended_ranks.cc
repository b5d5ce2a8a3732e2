#include "rankmesh/comm/runtime/ended_ranks.h"

#include <algorithm>

#include "rankmesh/comm/runtime/recorder.h"

namespace rankmesh::detail {

void EndedRanks::update(const Ranks& ended) {
  const std::scoped_lock lock(mutex_);
  ended_ = ended;
}

Ranks EndedRanks::all() {
  const std::scoped_lock lock(mutex_);
  return ended_;
}

bool EndedRanks::block(const Record& call) {
  const Ranks others = call.others();
  return std::ranges::any_of(all(), [&](GlobalRank rank) {
    if (!others.contains(rank)) return false;
    const std::optional<RankStatus>& closed = last_status(rank);
    return !closed || !took_part_in(*closed, call);
  });
}

const std::optional<RankStatus>& EndedRanks::last_status(GlobalRank rank) {
  const auto [known, is_new] = last_statuses_.try_emplace(rank);
  if (is_new) known->second = peers_->last_status(rank);
  return known->second;
}

}  // namespace rankmesh::detail
