#include "rankmesh/tests/simgpu/nccl/communicator.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <tuple>
#include <utility>

#include <nlohmann/json.hpp>

#include "rankmesh/tests/simgpu/cuda/launch.h"
#include "rankmesh/tests/simgpu/cuda/ledger.h"
#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

/// Ranks may share a GPU only by claiming to be on different hosts.
struct Seat {
  std::size_t host;
  std::size_t device;

  static Seat of(int device) {
    const char* host = std::getenv("NCCL_HOSTID");
    return {std::hash<std::string_view>()(host != nullptr ? host : ""),
            static_cast<std::size_t>(visible_devices().at(device))};
  }
  bool operator==(const Seat&) const = default;
};

nlohmann::json describe(int size, const ncclConfig_t& config) {
  nlohmann::json entry = {{"size", size}};
  for (const auto& [name, value] : {std::pair{"minCTAs", config.minCTAs},
                                    {"maxCTAs", config.maxCTAs},
                                    {"cgaClusterSize", config.cgaClusterSize},
                                    {"trafficClass", config.trafficClass},
                                    {"collnetEnable", config.collnetEnable},
                                    {"CTAPolicy", config.CTAPolicy},
                                    {"nvlsCTAs", config.nvlsCTAs}}) {
    if (value != NCCL_CONFIG_UNDEF_INT) entry[name] = value;
  }
  // NOLINTNEXTLINE(concurrency-mt-unsafe): as NCCL reads it
  if (const char* sharp = std::getenv("NCCL_COLLNET_ENABLE"))
    entry["collnetEnable"] = std::stoi(sharp);
  return entry;
}

}  // namespace

Communicator::Communicator(std::string token, int rank, int size, const ncclConfig_t& config)
    : rank(rank), size(size), token_(std::move(token)), blocking_(config.blocking != 0) {
  sockets_ = std::make_shared<Sockets>(token_, rank, size);
  const std::vector<Seat> seats = sockets_->all_gather(Seat::of(device));
  if (seats.empty()) error_ = ncclRemoteError;
  if (std::ranges::any_of(seats, [&](Seat seat) { return std::ranges::count(seats, seat) > 1; })) {
    warn("Duplicate GPU detected: two members of a communicator are on one device");
    error_ = ncclInvalidUsage;
  }
  over_nvlink_ = std::ranges::all_of(seats, [&](Seat seat) { return seat.host == seats[0].host; });
  count("communicators");
  update_ledger([&](nlohmann::json& ledger) { ledger["made"].push_back(describe(size, config)); });
}

Communicator* Communicator::split(int color, int key, const ncclConfig_t& config) {
  struct Wish {
    int color;
    int key;
    int rank;
    auto operator<=>(const Wish&) const = default;
  };
  const std::string meeting = fmt::format("{}.{}", token_, splits_++);
  const Wish mine{color, key, rank};
  std::vector<Wish> wishes = Sockets(meeting, rank, size).all_gather(mine);
  if (color == NCCL_SPLIT_NOCOLOR) return nullptr;
  std::erase_if(wishes, [&](const Wish& wish) { return wish.color != color; });
  const auto before = std::ranges::count_if(wishes, [&](const Wish& wish) { return wish < mine; });
  if (!charge(device, kMemory)) fatal("running out of memory in a split is not simulated");
  return new Communicator(fmt::format("{}.{}", meeting, color), static_cast<int>(before),
                          static_cast<int>(wishes.size()), config);
}

ncclResult_t Communicator::launch_kernel(std::vector<Operation> operations, cudaStream_t stream) {
  if (stream_of(stream).device != device) {
    warn("an NCCL call was given a stream of another device than its communicator's");
    return ncclUnhandledCudaError;
  }
  if (sticky_error != cudaSuccess) return ncclUnhandledCudaError;
  if (suspended_) fatal("a kernel was launched on a communicator that is suspended");
  if (const ncclResult_t result = connect(channels_of(operations, rank, size))) return result;
  update_ledger([&](nlohmann::json& ledger) {
    ledger["last_stream"] = reinterpret_cast<std::uintptr_t>(stream);
  });
  count("launches");
  count("calls", std::ssize(operations));
  for (const Operation& operation : operations) count("bytes", operation.bytes(size));

  ++graphs_;
  if (retain_in_graph(stream, {nullptr, [this](void* /*nothing*/) { --graphs_; }})) {
    launch(stream, [this, operations = std::move(operations)] { run(operations); });
    return ncclSuccess;
  }
  const auto done = std::make_shared<Marker>();
  const std::scoped_lock lock(mutex_);
  launch(stream, [this, operations = std::move(operations), done,
                  previous = std::exchange(last_kernel_, done)] {
    if (previous) previous->wait();
    run(operations);
    done->reach();
  });
  return ncclSuccess;
}

ncclResult_t Communicator::call(const std::function<ncclResult_t()>& body) {
  if (blocking_) return body();
  if (in_progress_.exchange(true)) fatal("a non-blocking communicator was used while in progress");
  std::thread([this, body] {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    current_device() = device;
    if (const ncclResult_t result = body()) error_ = result;
    in_progress_ = false;
  }).detach();
  return ncclInProgress;
}

std::int64_t Communicator::suspendable() const {
  constexpr std::int64_t kTables = std::int64_t{2} << 20;
  constexpr std::int64_t kPeerBuffers = std::int64_t{256} << 20;
  const char* cumem = std::getenv("NCCL_CUMEM_ENABLE");  // NOLINT(concurrency-mt-unsafe)
  if (cumem != nullptr && cumem == std::string_view("0")) return 0;
  return kTables + (over_nvlink_ && size > 1 ? kPeerBuffers : 0);
}

ncclResult_t Communicator::set_suspended(bool on) {
  if (suspended_ == on) return ncclInvalidUsage;
  finalize();
  if (sockets()->all_gather(rank).empty()) return error_ = ncclRemoteError;
  if (!charge(device, on ? -suspendable() : suspendable())) return ncclUnhandledCudaError;
  suspended_ = on;
  count("suspended", on ? 1 : -1);
  count("offloaded", on ? suspendable() : -suspendable());
  return ncclSuccess;
}

void Communicator::abort() {
  sockets()->interrupt();
}

void Communicator::finalize() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Marker> last = last_kernel_;
  lock.unlock();
  if (last) last->wait();
  while (graphs_ > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void Communicator::wait_for_members_to_end() {
  if (NCCL_VERSION_CODE < NCCL_VERSION(2, 31, 2) || !over_nvlink_) return;
  finalize();
  if (sockets()->all_gather(rank).empty()) sockets()->wait_for_interrupt();
}

void Communicator::destroy() {
  while (in_progress_) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  finalize();
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(sockets_, nullptr)) fatal("a communicator was destroyed twice");
  if (suspended_) {
    warn("NCCL WARN: a suspended communicator was ended, and its memory has leaked");
  } else {
    charge(device, -kMemory);
  }
  count("communicators", -1);
}

std::shared_ptr<const Sockets> Communicator::sockets() {
  const std::scoped_lock lock(mutex_);
  if (!sockets_) fatal("a communicator was used after it had been destroyed");
  return sockets_;
}

ncclResult_t Communicator::connect(const std::vector<Channel>& channels) {
  if (error_ != ncclSuccess) return error_;
  std::vector<Message> greetings;
  for (const Channel& channel : channels) {
    if (connected_.insert(channel).second) greetings.push_back({.channel = channel});
  }
  // A receiver does not wait for an empty message.
  std::vector<std::byte> bytes(greetings.size());
  for (std::size_t i = 0; i < bytes.size(); ++i) greetings[i].bytes = {&bytes[i], 1};
  const Sockets::Outcome outcome = sockets()->move(greetings);
  if (outcome == Sockets::Outcome::kDone) return ncclSuccess;
  return outcome == Sockets::Outcome::kPeerLost ? error_ = ncclRemoteError : ncclInternalError;
}

void Communicator::run(const std::vector<Operation>& operations) {
  if (sticky_error != cudaSuccess) return;
  const std::scoped_lock one_at_a_time(running_);
  const std::shared_ptr<const Sockets> sockets = this->sockets();
  if (run_kernel(operations, *sockets, rank, size) != Sockets::Outcome::kPeerLost) return;
  if (!over_nvlink_) error_ = ncclRemoteError;
  sockets->wait_for_interrupt();
}

}  // namespace simgpu
