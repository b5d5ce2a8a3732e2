#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "rankmesh/comm/control/watchdog.h"
#include "rankmesh/comm/control/worker_pool.h"
#include "rankmesh/comm/core/deadline.h"
#include "rankmesh/comm/remote/link.h"

namespace rankmesh::detail {

/// The functions that a rank serves, and the calls to them. Thread-safe.
class Server : public std::enable_shared_from_this<Server> {
 public:
  /// Sends a frame to the caller, without blocking.
  using Reply = std::function<std::shared_ptr<Sending>(Frame)>;

  explicit Server(at::Device device) : device_(device) {}

  /// An empty handler ends the service. Returns false if the name is taken, or was not served.
  bool serve(const std::string& group, const std::string& name, Handler handler,
             const ServeOptions& options);
  [[nodiscard]] bool serves_anything();

  /// Never blocks. The request gets exactly one result or error.
  void take(Frame request, Reply reply);
  void close();

 private:
  struct Incoming {
    Frame request;
    Reply reply;
  };
  struct Service {
    Handler handler;
    ServeOptions options;
    int pending = 0;
    std::deque<Incoming> queue;  ///< of an ordered one
  };
  struct Early {
    Incoming call;
    Deadline deadline;
  };

  void dispatch(const std::shared_ptr<Service>& service, Incoming call);
  void start(const std::shared_ptr<Service>& service, Incoming call);
  [[nodiscard]] Frame run(const Service& service, const Frame& request) const;
  void tell(const Incoming& call, Frame::Kind kind, const std::string& text);
  void park(Incoming call);
  bool refuse_expired();
  [[nodiscard]] std::string not_served(const std::string& group) const;

  at::Device device_;
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Service>> services_;
  std::list<Early> early_;  ///< calls to names that are not served yet
  bool patrolled_ = false;
  Watchdog watchdog_;
  WorkerPool workers_{"rankmesh-serve"};
};

}  // namespace rankmesh::detail
