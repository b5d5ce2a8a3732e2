#include "rankmesh/comm/backends/ipc/flags.h"

#include <dlfcn.h>

#include <array>

#include <fmt/format.h>

#include "rankmesh/comm/backends/ipc/device_memory.h"
#include "rankmesh/control/errors.h"

namespace rankmesh::detail::ipc {

namespace {

constexpr std::size_t kWordSpacing = 64;
constexpr std::array kCounters = {Flags::Counter::kRound, Flags::Counter::kProduced,
                                  Flags::Counter::kConsumed};
constexpr std::uint32_t kGateOpen = 1;

/// The segment begins with three words for each member: its gate, who closed that gate, and whether
/// the member has left. The counters follow.
constexpr std::size_t kWordsOfMember = 3;

std::size_t gate_of(int member) {
  return member * kWordsOfMember * kWordSpacing;
}

std::size_t closer_of(int member) {
  return gate_of(member) + kWordSpacing;
}

std::size_t has_left(int member) {
  return gate_of(member) + (2 * kWordSpacing);
}

/// Compares as CUDA's waits do, so that a counter may wrap around.
bool has_reached(std::uint32_t counter, std::uint32_t value) {
  return static_cast<std::int32_t>(counter - value) >= 0;
}

/// The driver's two calls, which the CUDA runtime does not offer. With flags of 0, a write comes
/// after the stream's earlier writes to memory, and a wait is for at least the value.
struct StreamFlagApi {
  using Call = int (*)(cudaStream_t, std::uintptr_t address, std::uint32_t value, unsigned flags);

  static Call find(const char* name) {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
    void* call = driver != nullptr ? dlsym(driver, name) : nullptr;
    if (call == nullptr) throw std::runtime_error(fmt::format("the driver has no {}", name));
    return reinterpret_cast<Call>(call);
  }

  Call write = find("cuStreamWriteValue32_v2");
  Call wait = find("cuStreamWaitValue32_v2");
};

const StreamFlagApi& stream_flag_api() {
  static const StreamFlagApi kApi;
  return kApi;
}

void check_driver(int result, const char* call) {
  if (result != 0)
    throw std::runtime_error(
        fmt::format("{} failed with the CUDA driver's error {}", call, result));
}

}  // namespace

std::size_t Flags::bytes_for(int size) {
  constexpr std::size_t kLargestPage = 64 << 10;
  const std::size_t bytes = size * (kWordsOfMember + (kCounters.size() * size)) * kWordSpacing;
  return (bytes + kLargestPage - 1) / kLargestPage * kLargestPage;
}

Flags::Flags(const shm::Segment& segment, int rank, int size)
    : segment_(segment),
      rank_(rank),
      size_(size),
      awaited_(kCounters.size() * size),
      promised_(awaited_.size()) {
  stream_flag_api();
  word(gate_of(rank)) = kGateOpen;
  require_success(cudaHostRegister(segment.at(0), bytes_for(size), cudaHostRegisterMapped),
                  "cudaHostRegister");
  void* mapped = nullptr;
  const cudaError_t result = cudaHostGetDevicePointer(&mapped, segment.at(0), 0);
  if (result != cudaSuccess) cudaHostUnregister(segment.at(0));
  require_success(result, "cudaHostGetDevicePointer");
  on_device_ = reinterpret_cast<std::uintptr_t>(mapped);
}

Flags::~Flags() {
  if (cudaHostUnregister(segment_.at(0)) != cudaSuccess) cudaGetLastError();
}

Flags::Word Flags::word(std::size_t offset) const {
  return Word(*reinterpret_cast<std::uint32_t*>(segment_.at(offset)));
}

std::size_t Flags::index_of(Counter counter, int peer) const {
  return (kCounters.size() * peer) + static_cast<std::size_t>(counter);
}

std::size_t Flags::offset_of(Counter counter, int waiter, int writer) const {
  return gate_of(size_) + (((waiter * awaited_.size()) + index_of(counter, writer)) * kWordSpacing);
}

void Flags::promise(Counter counter, int peer, std::uint64_t value) {
  const std::scoped_lock lock(mutex_);
  if (word(has_left(rank_)) != 0) throw AbortedError("aborted");
  promised_[index_of(counter, peer)] = static_cast<std::uint32_t>(value);
}

void Flags::signal(Counter counter, int peer, std::uint64_t value, cudaStream_t stream) const {
  check_driver(stream_flag_api().write(stream, on_device_ + offset_of(counter, peer, rank_),
                                       static_cast<std::uint32_t>(value), 0),
               "cuStreamWriteValue32");
}

void Flags::await(Counter counter, int peer, std::uint64_t value, cudaStream_t stream) {
  const auto wrapped = static_cast<std::uint32_t>(value);
  awaited_[index_of(counter, peer)] = wrapped;
  await_word(offset_of(counter, rank_, peer), wrapped, stream);
}

void Flags::await_gate(cudaStream_t stream) const {
  await_word(gate_of(rank_), kGateOpen, stream);
}

void Flags::await_word(std::size_t offset, std::uint32_t value, cudaStream_t stream) const {
  check_driver(stream_flag_api().wait(stream, on_device_ + offset, value, 0),
               "cuStreamWaitValue32");
}

void Flags::leave() {
  const std::scoped_lock lock(mutex_);
  for (int peer = 0; peer < size_; ++peer) {
    for (const Counter counter : {Counter::kRound, Counter::kProduced}) {
      if (has_reached(word(offset_of(counter, peer, rank_)), promised_[index_of(counter, peer)]))
        continue;
      word(closer_of(peer)) = rank_;
      word(gate_of(peer)) = 0;
    }
  }
  word(has_left(rank_)) = 1;
}

void Flags::release_waits() const {
  for (int peer = 0; peer < size_; ++peer) {
    for (const Counter counter : kCounters) {
      const Word value = word(offset_of(counter, rank_, peer));
      const std::uint32_t awaited = awaited_[index_of(counter, peer)];
      if (!has_reached(value, awaited)) value = awaited;
    }
  }
  word(gate_of(rank_)) = kGateOpen;
}

std::optional<int> Flags::lost_peer() const {
  if (word(gate_of(rank_)) != kGateOpen) return static_cast<int>(word(closer_of(rank_)));
  const auto is_awaited = [&](int peer) {
    return std::ranges::any_of(kCounters, [&](Counter counter) {
      return !has_reached(word(offset_of(counter, rank_, peer)), awaited_[index_of(counter, peer)]);
    });
  };
  for (int peer = 0; peer < size_; ++peer) {
    // Ask again, because the peer may have signalled just before it left.
    if (is_awaited(peer) && (word(has_left(peer)) != 0 || !segment_.is_held_by(peer)) &&
        is_awaited(peer))
      return peer;
  }
  return std::nullopt;
}

}  // namespace rankmesh::detail::ipc
