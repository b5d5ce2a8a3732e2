#include "rankmesh/comm/backends/shm/rounds.h"

namespace rankmesh::detail::shm {

Rounds::Rounds(const Members& members, std::byte* memory)
    : members_(members),
      memory_(memory),
      slot_bytes_(slot_bytes_for(members.size())),
      stride_(board_stride(members.size())) {}

std::size_t Rounds::slot_bytes_for(int size) {
  constexpr std::size_t kBoardBytes = 256 << 10;
  return kBoardBytes / size / kApart * kApart;
}

bool Rounds::meet(const Digest& digest, const Deadline& deadline, bool has_more) {
  const int size = members_.size();
  // One that came and then gave up has failed, so a latecomer must not succeed.
  for (int member = 0; member < size; ++member) members_.require_present(member);
  Heading& own = heading(members_.rank(), ++round_);
  own.digest = digest;
  own.has_more = has_more;
  own.round = round_;

  const auto has_come = [&](int member) { return heading(member, round_).round == round_; };
  int present = 0;
  const auto all_have_come = [&] {
    while (present < size && has_come(present)) ++present;
    return present == size;
  };
  if (all_have_come()) members_.common_bell().ring();
  members_.wait(
      members_.common_bell(), all_have_come,
      [&](int member) { return !has_come(member) || members_.has_left(member); }, deadline);

  Digest merged = digest;
  for (int member = 0; member < size; ++member) {
    if (member == members_.rank()) continue;
    const Heading& theirs = heading(member, round_);
    merged.merge(theirs.digest);
    has_more = has_more || theirs.has_more;
  }
  if (!merged.is_agreed()) throw CallsDiffer();
  return has_more;
}

}  // namespace rankmesh::detail::shm
