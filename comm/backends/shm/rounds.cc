#include "rankmesh/comm/backends/shm/rounds.h"

namespace rankmesh::detail::shm {

Rounds::Rounds(const Members& members, std::byte* memory)
    : members_(members),
      memory_(memory),
      slot_bytes_(slot_bytes_for(members.size())),
      stride_(staging_stride(members.size())) {}

std::size_t Rounds::slot_bytes_for(int size) {
  constexpr std::size_t kStagingBytes = 256 << 10;
  return kStagingBytes / size / kLinePair * kLinePair;
}

bool Rounds::barrier(const Digest& digest, const Deadline& deadline, bool has_more) {
  const int size = members_.size();
  // A member that arrived and then gave up has failed this call, so one that arrives later must
  // fail too.
  for (int member = 0; member < size; ++member) members_.require_present(member);
  RoundHeader& own = header_of(members_.rank(), ++round_);
  own.digest = digest;
  own.has_more = has_more;
  own.round = round_;

  const auto has_arrived = [&](int member) { return header_of(member, round_).round == round_; };
  int present = 0;
  const auto all_have_arrived = [&] {
    while (present < size && has_arrived(present)) ++present;
    return present == size;
  };
  if (all_have_arrived()) members_.common_futex().wake_all();
  members_.wait(
      members_.common_futex(), all_have_arrived,
      [&](int member) { return !has_arrived(member) || members_.has_left(member); }, deadline);

  Digest merged = digest;
  for (int member = 0; member < size; ++member) {
    if (member == members_.rank()) continue;
    const RoundHeader& theirs = header_of(member, round_);
    merged.merge(theirs.digest);
    has_more = has_more || theirs.has_more;
  }
  if (!merged.is_agreed()) throw CallsDiffer();
  return has_more;
}

}  // namespace rankmesh::detail::shm
