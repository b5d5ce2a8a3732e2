#include "rankmesh/comm/backends/ipc/staging.h"

#include <algorithm>
#include <bit>
#include <list>
#include <mutex>

namespace rankmesh::detail::ipc {

namespace {

/// The GPU runs one process at a time, and each round makes it switch to every member, which takes
/// about 0.14 ms. Large slots save rounds, so they grow with the group, up to a 64th of the GPU's
/// memory for both halves.
std::size_t choose_slot_bytes(int size) {
  constexpr std::size_t kMiB = 1 << 20;
  std::size_t free = 0;
  std::size_t total = 0;
  require_success(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return std::bit_floor(
      std::clamp(std::min(8 * kMiB * size, total / 128 / size), kMiB / 4, 64 * kMiB));
}

/// Memory of this process that other processes may map.
struct Exported {
  [[nodiscard]] bool is_mapped() const {
    for (int member = 1; member < size; ++member) {
      if (segment->is_held_by(member)) return true;
    }
    return false;
  }

  std::shared_ptr<shm::Segment> segment;
  int size;
  DeviceMemory memory;
};

/// Frees `more`, and what earlier calls had to keep, except for what a process still maps.
void free_unless_mapped(std::list<Exported> more = {}) {
  // These are never destroyed, because CUDA may have been unloaded by then.
  static auto& mutex = *new std::mutex;
  static auto& kept = *new std::list<Exported>;
  std::unique_lock lock(mutex);
  more.splice(more.end(), kept);
  lock.unlock();
  std::erase_if(more, [](const Exported& each) { return !each.is_mapped(); });
  lock.lock();
  kept.splice(kept.end(), more);
}

}  // namespace

Staging::Staging(int size, bool is_link)
    : rank_(0),
      size_(size),
      slot_bytes_(choose_slot_bytes(size)),
      segment_(std::make_shared<shm::Segment>(Flags::bytes_for(size))),
      flags_(*segment_, 0, size) {
  free_unless_mapped();
  memory_ = allocate_memory(bytes_of_rings() + (is_link ? 0 : 2 * slot_bytes_ * size));
}

Staging::Staging(const StagingAddress& address, int rank, int size, const Deadline& deadline,
                 const std::stop_token& stop)
    : rank_(rank),
      size_(size),
      slot_bytes_(address.slot_bytes),
      segment_(std::make_shared<shm::Segment>(address.flags, Flags::bytes_for(size), rank, deadline,
                                              stop)),
      flags_(*segment_, rank, size),
      memory_(map_memory(address.memory)) {}

Staging::~Staging() {
  if (rank_ == 0) free_unless_mapped({{segment_, size_, std::move(memory_)}});
}

StagingAddress Staging::address() const {
  return {segment_->address(), export_memory(memory_.get()),
          static_cast<std::int64_t>(slot_bytes_)};
}

std::size_t Staging::ring_bytes() const {
  return std::bit_floor(slot_bytes_ / (size_ - 1));
}

std::size_t Staging::bytes_of_rings() const {
  return ring_bytes() * size_ * (size_ - 1);
}

std::byte* Staging::half(std::uint64_t round) const {
  return memory_.get() + bytes_of_rings() + (round % 2 * size_ * slot_bytes_);
}

std::byte* Staging::ring(int sender, int receiver) const {
  const int number = (sender * (size_ - 1)) + receiver - (receiver > sender ? 1 : 0);
  return memory_.get() + (number * ring_bytes());
}

void Staging::await_unmapping(const Deadline& deadline) const {
  const Exported exported{segment_, size_, memory_};
  while (rank_ == 0 && exported.is_mapped() && !deadline.expired()) deadline.pause();
}

}  // namespace rankmesh::detail::ipc
