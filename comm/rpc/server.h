#pragma once

#include <sys/types.h>

#include <atomic>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "rankmesh/comm/rpc/frame.h"
#include "rankmesh/control/deadline.h"
#include "rankmesh/control/watchdog.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {

/// A handler throws this to send the caller a traceback together with the reason for its failure.
class TracedError : public std::runtime_error {
 public:
  TracedError(const std::string& reason, std::string traceback)
      : std::runtime_error(reason),
        traceback_(std::make_shared<const std::string>(std::move(traceback))) {}

  [[nodiscard]] const std::string& traceback() const { return *traceback_; }

 private:
  std::shared_ptr<const std::string> traceback_;
};

/// Holds the functions that a rank serves, and runs the calls to them on worker threads. Any thread
/// may call its methods.
class Server : public std::enable_shared_from_this<Server> {
 public:
  /// Sends a frame to the caller, without blocking.
  using Reply = std::function<void(Frame)>;

  /// Handles one of the library's own queries. It must not block, and may call `answer` later, from
  /// any thread.
  using QueryHandler =
      std::function<void(const std::string& query, std::function<void(std::string)> answer)>;

  /// A call that a worker is running.
  struct RunningCall {
    std::string group;
    std::string function;
    pid_t thread;
  };

  /// The group name that marks a request as a query. No real group has this name.
  static constexpr const char* kQueryGroup = "";

  explicit Server(at::Device device) : device_(device) {}

  /// Serves `handler`, and starts any calls that were waiting for it. Returns false if the name is
  /// already served.
  bool serve(const std::string& group, const std::string& name, Handler handler,
             const ServeOptions& options);
  void unserve(const std::string& group, const std::string& name);
  void unserve_all(const std::string& group);
  /// Returns the function of this name, or an empty handler if it is not served.
  [[nodiscard]] Handler find(const std::string& group, const std::string& name);
  [[nodiscard]] bool serves_anything();
  /// Returns the calls that are running, in the order in which their workers began.
  [[nodiscard]] std::vector<RunningCall> running_calls();

  /// Registers the handler for the queries of this name. Call it before any peer can send one. The
  /// `owner` is kept alive while the handler runs. Once it is gone, the queries are ignored.
  void handle_queries(const std::string& name, const std::weak_ptr<void>& owner,
                      const QueryHandler& handler);

  /// Accepts a request, without blocking. `reply` gets exactly one answer, which notices may
  /// precede. A call to a name that is not served yet is *parked* until the name is served or the
  /// wait expires.
  void take(Frame request, Reply reply);
  /// Runs `job` on a worker thread.
  void run_later(std::function<void()> job) { workers_.post(std::move(job)); }
  /// Stops serving. Calls that have not started, and later ones, are told that this rank has
  /// closed.
  void close();

 private:
  struct IncomingCall {
    Frame request;
    Reply reply;

    void respond(Frame::Kind kind, const std::string& text = "") const {
      reply(request.answer(kind, text));
    }
  };
  struct Service {
    std::string group;
    std::string name;
    Handler handler;
    ServeOptions options;
    int pending = 0;
    /// The calls that are waiting for their turn, if the function is ordered.
    std::deque<IncomingCall> queue;
  };
  struct Worker {
    std::shared_ptr<const Service> service;
    std::atomic<pid_t> thread = 0;  ///< It is zero until a thread has taken the job.
  };
  struct ParkedCall {
    IncomingCall call;
    Deadline deadline;
  };

  void take_query(const Frame& request, const Reply& reply);
  void dispatch(const std::shared_ptr<Service>& service, IncomingCall call);
  void start(const std::shared_ptr<Service>& service, IncomingCall call);
  [[nodiscard]] Frame run(const Service& service, const Frame& request) const;
  void park(IncomingCall call);
  bool refuse_expired();
  [[nodiscard]] std::string not_served(const std::string& group) const;

  at::Device device_;
  SignalMask program_signal_mask_;
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Service>> services_;
  std::map<std::string, QueryHandler> query_handlers_;
  /// The calls to names that are not served yet.
  std::list<ParkedCall> parked_;
  std::list<Worker> busy_workers_;
  bool watched_ = false;
  bool closed_ = false;
  Watchdog watchdog_;
  /// The number of threads is unlimited, because calls may wait for one another.
  WorkQueue workers_{"rankmesh-serve", SIZE_MAX};
};

}  // namespace rankmesh::detail
