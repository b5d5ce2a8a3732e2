#include "rankmesh/tests/simgpu/cuda/stream.h"

#include <pthread.h>
#include <signal.h>

#include <array>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <utility>

namespace simgpu {
namespace {

using namespace std::chrono_literals;

std::mt19937 next_generator(int device) {
  static std::atomic<int> streams = 0;
  const char* seed = std::getenv("SIMGPU_SEED");
  std::seed_seq seeds{seed != nullptr ? std::stoi(seed) : 0, device, streams++};
  return std::mt19937(seeds);
}

bool has_one_hardware_queue() {
  static const bool kHasOne = [] {
    const char* queues = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    return queues != nullptr && std::string_view(queues) == "1";
  }();
  return kHasOne;
}

/// Returns the end of the last wait in a device's only hardware queue, and sets it if `next` is.
std::shared_ptr<const Marker> last_wait(int device, std::shared_ptr<const Marker> next = nullptr) {
  static auto& mutex = *new std::mutex;
  static auto& of_device = *new std::map<int, std::shared_ptr<const Marker>>;
  const std::scoped_lock lock(mutex);
  if (next) of_device[device] = std::move(next);
  return of_device[device];
}

}  // namespace

Stream::Stream(int device, int priority)
    : device(device), priority(priority), random_(next_generator(device)) {}

void Stream::push(Step step, std::shared_ptr<const Marker> end) {
  constexpr std::array<std::chrono::microseconds, 4> kLags = {0us, 100us, 500us, 2ms};
  if (const auto ahead = has_one_hardware_queue() ? last_wait(device) : nullptr) {
    step = [ahead, rest = std::move(step)] {
      ahead->wait();
      rest();
    };
  }
  const std::scoped_lock lock(mutex_);
  end_ = std::move(end);
  if (queue_.empty()) lag_ = kLags.at(random_() % kLags.size());
  queue_.push_back({std::move(step), Clock::now() + lag_});
  some_queued_.notify_one();
  if (!std::exchange(has_thread_, true)) std::thread(&Stream::work, this).detach();
}

void Stream::enqueue_in_hardware_queue(Step wait) {
  enqueue(std::move(wait));
  if (has_one_hardware_queue()) last_wait(device, mark());
}

std::shared_ptr<const Marker> Stream::mark() {
  const auto marker = std::make_shared<Marker>();
  push([marker] { marker->reach(); }, marker);
  return marker;
}

bool Stream::idle() {
  const std::scoped_lock lock(mutex_);
  return queue_.empty() || (end_ && end_->reached());
}

void Stream::work() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  pthread_setname_np(pthread_self(), "simgpu-stream");

  std::unique_lock lock(mutex_);
  while (some_queued_.wait_for(lock, 5ms, [&] { return !queue_.empty(); })) {
    Queued next = std::move(queue_.front());
    lock.unlock();
    std::this_thread::sleep_until(next.due);
    std::exchange(next.step, nullptr)();
    lock.lock();
    queue_.pop_front();
  }
  has_thread_ = false;
}

}  // namespace simgpu
