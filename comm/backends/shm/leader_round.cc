#include "rankmesh/comm/backends/shm/leader_round.h"

#include <algorithm>
#include <ranges>

namespace rankmesh::detail::shm {

void LeaderRound::contribute(const Digest& digest, std::span<const std::byte> data) {
  // A member that contributed and then gave up has failed this call, so one that comes later must
  // fail too.
  for (int member = 0; member < members_.size(); ++member) members_.require_present(member);
  Buffer& own = buffers_[members_.rank()];
  own.digest = digest;
  std::ranges::copy(data, own.data.begin());
  own.round = ++round_;
  if (all_have_contributed()) members_.futex_of(0).wake_all();
}

Digest LeaderRound::collect(const Deadline& deadline) const {
  members_.sleep(
      members_.futex_of(0), [&] { return all_have_contributed(); },
      [&](int member) { return !has_contributed(member) || members_.has_left(member); }, deadline);
  Digest merged = buffers_.front().digest;
  for (int member = 1; member < members_.size(); ++member) merged.merge(buffers_[member].digest);
  return merged;
}

void LeaderRound::publish(bool calls_agree) const {
  buffers_.back().calls_agree = calls_agree;
  buffers_.back().round = round_;
  members_.common_futex().wake_all();
}

void LeaderRound::await_result(const Deadline& deadline) const {
  const auto is_published = [&] { return buffers_.back().round == round_; };
  if (!is_published()) {
    members_.sleep(
        members_.common_futex(), is_published,
        [&](int member) { return member == 0 || !has_contributed(member); }, deadline);
  }
  if (!buffers_.back().calls_agree) throw CallsDiffer();
}

bool LeaderRound::all_have_contributed() const {
  return std::ranges::all_of(std::views::iota(0, members_.size()),
                             [&](int member) { return has_contributed(member); });
}

}  // namespace rankmesh::detail::shm
