#include "rankmesh/comm/backends/mpi/work.h"

#include <list>
#include <mutex>

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

namespace rankmesh::detail {
namespace {

std::byte* start_of(const at::Tensor& flat) {
  return flat.defined() ? static_cast<std::byte*>(flat.data_ptr()) : nullptr;
}

/// Leaks the tensors of an unfinished primitive. Its requests cannot be cancelled, so MPI may use
/// their memory at any later time.
void keep_for_ever(Primitive primitive) {
  static std::mutex mutex;
  static auto* kept = new std::list<Primitive>();
  const std::scoped_lock lock(mutex);
  kept->push_back(std::move(primitive));
}

/// Maps a tag to MPI's range, which has only 23 bits on some fabrics. The user's tags become even
/// numbers, and the library's own, which are large, become odd ones.
int mpi_tag(int tag) {
  return ((tag & kLargestTag) * 2) + (tag > kLargestTag ? 1 : 0);
}

}  // namespace

MpiWork::MpiWork(const MpiMember& self, Primitive primitive, const Deadline& deadline)
    : self_(self), primitive_(std::move(primitive)), requests_(deadline, self.aborted) {
  if (primitive_.is_transfer()) run();
}

MpiWork::~MpiWork() {
  if (finished_) return;
  primitive_.pieces.push_back(staging_);
  keep_for_ever(std::move(primitive_));
}

void MpiWork::wait(const Deadline& /*deadline*/) {
  if (!primitive_.is_transfer()) run();
  requests_.wait();
  finished_ = true;
}

void MpiWork::run() {
  using enum Primitive::Kind;
  const at::Tensor& input = primitive_.input;
  const at::Tensor& output = primitive_.output;
  const int peer = primitive_.peer;
  switch (primitive_.kind) {
    case kAllReduce:
      return reduce(input, output, std::nullopt);
    case kReduce:
      return reduce(input, output, peer);
    case kReduceScatter:
      return reduce_scatter();
    case kGather:
    case kScatter:
      return gather_or_scatter();
    case kAllToAll:
      return all_to_all();
    case kBarrier:
      return check_mpi(MPI_Ibarrier(self_.comm, requests_.add()));
    case kBroadcast: {
      const MpiBytes bytes(output.nbytes());
      return check_mpi(
          MPI_Ibcast(start_of(output), bytes.count, bytes.type, peer, self_.comm, requests_.add()));
    }
    case kAllGather: {
      const MpiBytes bytes(input.nbytes());
      const bool in_place = start_of(input) == start_of(output) + (self_.rank * input.nbytes());
      return check_mpi(MPI_Iallgather(in_place ? MPI_IN_PLACE : start_of(input), bytes.count,
                                      bytes.type, start_of(output), bytes.count, bytes.type,
                                      self_.comm, requests_.add()));
    }
    case kSend: {
      // A synchronous send finishes only once it has been received, as on the other backends.
      const MpiBytes bytes(input.nbytes());
      return check_mpi(MPI_Issend(start_of(input), bytes.count, bytes.type, peer,
                                  mpi_tag(primitive_.tag), self_.comm, requests_.add()));
    }
    case kRecv: {
      const MpiBytes bytes(output.nbytes());
      return check_mpi(MPI_Irecv(start_of(output), bytes.count, bytes.type, peer,
                                 mpi_tag(primitive_.tag), self_.comm, requests_.add()));
    }
  }
}

// Reduces a few small pieces at a time. They stay in the cache, and each count fits into 32 bits.
void MpiWork::reduce(const at::Tensor& in, const at::Tensor& out, std::optional<int> root) {
  constexpr std::size_t kPieceBytes = 256 << 10;
  constexpr std::size_t kPiecesAtOnce = 4;
  const auto [type, op] = mpi_reduction(in.scalar_type(), primitive_.op);
  const bool receives = root.value_or(self_.rank) == self_.rank;
  for (std::size_t done = 0; done < in.nbytes(); done += kPieceBytes) {
    if (done > 0 && done % (kPieceBytes * kPiecesAtOnce) == 0) requests_.wait();
    const auto count = static_cast<int>(std::min(kPieceBytes, in.nbytes() - done) / in.itemsize());
    void* to = receives ? start_of(out) + done : nullptr;
    const void* from = start_of(in) + done == to ? MPI_IN_PLACE : start_of(in) + done;
    check_mpi(root ? MPI_Ireduce(from, to, count, type, op, *root, self_.comm, requests_.add())
                   : MPI_Iallreduce(from, to, count, type, op, self_.comm, requests_.add()));
  }
}

void MpiWork::reduce_scatter() {
  const std::int64_t share = primitive_.output.numel();
  for (int owner = 0; owner < self_.size; ++owner)
    reduce(primitive_.input.narrow(0, owner * share, share), primitive_.output, owner);
}

void MpiWork::gather_or_scatter() {
  const Tensors& pieces = primitive_.pieces;
  const bool is_root = primitive_.peer == self_.rank;
  if (primitive_.kind == Primitive::Kind::kScatter) {
    const MpiBytes bytes(primitive_.output.nbytes());
    if (is_root) staging_ = at::cat(pieces);
    return check_mpi(MPI_Iscatter(start_of(staging_), bytes.count, bytes.type,
                                  start_of(primitive_.output), bytes.count, bytes.type,
                                  primitive_.peer, self_.comm, requests_.add()));
  }
  const at::Tensor& mine = primitive_.input;
  const MpiBytes bytes(mine.nbytes());
  if (is_root) staging_ = at::empty({self_.size, mine.numel()}, mine.options());
  check_mpi(MPI_Igather(start_of(mine), bytes.count, bytes.type, start_of(staging_), bytes.count,
                        bytes.type, primitive_.peer, self_.comm, requests_.add()));
  requests_.wait();
  for (int member = 0; is_root && member < self_.size; ++member)
    pieces[member].copy_(staging_[member]);
}

// This uses sends and receives, because the offsets of MPI_Ialltoallv are limited to 32 bits.
void MpiWork::all_to_all() {
  std::byte* from = start_of(primitive_.input);
  std::byte* to = start_of(primitive_.output);
  for (int member = 0; member < self_.size; ++member) {
    const MpiBytes incoming(primitive_.recv_counts[member]);
    const MpiBytes outgoing(primitive_.send_counts[member]);
    check_mpi(MPI_Irecv(to, incoming.count, incoming.type, member, 0, self_.comm, requests_.add()));
    check_mpi(
        MPI_Isend(from, outgoing.count, outgoing.type, member, 0, self_.comm, requests_.add()));
    to += primitive_.recv_counts[member];
    from += primitive_.send_counts[member];
  }
}

}  // namespace rankmesh::detail
