#pragma once

#include <sys/resource.h>

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "rankmesh/control/endpoint.h"
#include "rankmesh/control/errors.h"
#include "rankmesh/tests/support/matchers.h"

namespace rankmesh::test {

using namespace std::chrono_literals;
using detail::Deadline;
using detail::Endpoint;
using detail::Message;

/// The endpoints of one job, on loopback. One that is never started is as a frozen rank's.
class Endpoints {
 public:
  static constexpr std::uint64_t kJob = 7;

  /// By default, so patient that no load on the machine makes a rank seem slow.
  explicit Endpoints(int count, const std::string& secret = "", Duration silence_limit = 10min) {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    std::vector<detail::Listener> listeners;
    for (int rank = 0; rank < count; ++rank)
      addresses.add({"127.0.0.1", listeners.emplace_back(detail::listen_on("127.0.0.1")).port()});
    for (int rank = 0; rank < count; ++rank) {
      all_.push_back(std::make_shared<Endpoint>(std::move(listeners[rank]),
                                                detail::Identity{kJob, rank, secret}, addresses,
                                                silence_limit));
    }
  }
  Endpoints(const Endpoints&) = delete;
  Endpoints& operator=(const Endpoints&) = delete;
  ~Endpoints() { stop(); }

  const std::shared_ptr<Endpoint>& operator[](int rank) const { return all_[rank]; }
  void start() const {
    for (const auto& endpoint : all_) endpoint->start();
  }
  /// Call it before whatever listens on them is destroyed.
  void stop() const {
    for (const auto& endpoint : all_) endpoint->stop();
  }
  /// Runs `body` for each rank, on a thread of its own.
  void on_each(const std::function<void(int rank)>& body) const {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < std::ssize(all_); ++rank) threads.emplace_back(body, rank);
  }

  detail::AddressBook addresses;

 private:
  std::vector<std::shared_ptr<Endpoint>> all_;
};

}  // namespace rankmesh::test
