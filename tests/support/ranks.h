#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/groups/process_group_collection.h"

namespace rankmesh::test {

using Builder = ProcessGroupCollection::Builder;

/// Runs `body` on `count` threads. An exception fails the test.
void on_threads(int count, const std::function<void(int rank)>& body);

/// Every rank of the spec as a thread, on Gloo. `hosts`, if given, places them.
void with_thread_ranks(const std::string& spec,
                       const std::function<void(ProcessGroupCollection&)>& body,
                       const std::vector<std::string>& hosts = {});

/// Forks `count` processes with a launcher's environment, in which rank 0 hosts the store. The test
/// fails unless each passes its own assertions within `limit`. The `victims` may die or freeze, and
/// are killed once the others have ended.
void on_processes(int count, const std::function<void(int rank)>& body,
                  const std::set<int>& victims = {},
                  std::chrono::seconds limit = std::chrono::seconds(60));
inline void on_processes(int count, const std::function<void(int rank)>& body, int victim,
                         std::chrono::seconds limit = std::chrono::seconds(60)) {
  on_processes(count, body, std::set{victim}, limit);
}

/// The kernel sends this process the signal, wherever it is by then.
void signal_after(int signal, std::chrono::microseconds delay);

using CpuBackend = RuntimeSpec::CpuBackend;
/// On one node, the first is shared memory.
inline constexpr std::array kCpuBackends = {CpuBackend::kAuto, CpuBackend::kGloo};

/// Builds from the environment, with `backend` in place of the spec's if it is given.
ProcessGroupCollection build(const std::string& spec, std::optional<CpuBackend> backend = {});

/// A counter that the processes of a test share. Make it before they are forked.
class SharedCounter {
 public:
  SharedCounter();
  SharedCounter(const SharedCounter&) = delete;
  SharedCounter& operator=(const SharedCounter&) = delete;
  ~SharedCounter();

  void add() const { ++*value_; }
  [[nodiscard]] int value() const { return *value_; }
  void wait_for(int value) const;

 private:
  std::atomic<int>* value_;
};

struct Resources {
  int threads = 0;
  int descriptors = 0;

  static Resources now();
  bool operator==(const Resources&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Resources& resources) {
    return out << resources.threads << " threads, " << resources.descriptors << " descriptors";
  }
};

}  // namespace rankmesh::test
