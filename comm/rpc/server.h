#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "rankmesh/comm/rpc/frame.h"
#include "rankmesh/control/deadline.h"
#include "rankmesh/control/watchdog.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {

/// The functions that a rank serves, and the calls to them. Thread-safe.
class Server : public std::enable_shared_from_this<Server> {
 public:
  /// Sends a frame to the caller, without blocking.
  using Reply = std::function<void(Frame)>;

  /// Takes a query of the library's own. It must not block, and may answer later, from any thread.
  using QueryHandler =
      std::function<void(const std::string& query, std::function<void(std::string)> answer)>;

  /// Stands for the group in a query. No group has this name.
  static constexpr const char* kQueryGroup = "";

  explicit Server(at::Device device) : device_(device) {}

  /// Returns false if the name is taken.
  bool serve(const std::string& group, const std::string& name, Handler handler,
             const ServeOptions& options);
  void unserve(const std::string& group, const std::string& name);
  void unserve_all(const std::string& group);
  /// Empty if the name is not served.
  [[nodiscard]] Handler find(const std::string& group, const std::string& name);
  [[nodiscard]] bool serves_anything();

  /// Call it before any peer can ask.
  void handle_queries(const std::string& name, QueryHandler handler);

  /// Never blocks. The request gets one answer, beside any notices.
  void take(Frame request, Reply reply);
  void run_later(std::function<void()> job) { workers_.post(std::move(job)); }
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
    Handler handler;
    ServeOptions options;
    int pending = 0;
    std::deque<IncomingCall> queue;  ///< of an ordered one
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
  std::list<ParkedCall> parked_;  ///< calls to names that are not served yet
  bool watched_ = false;
  bool closed_ = false;
  Watchdog watchdog_;
  WorkQueue workers_{"rankmesh-serve", SIZE_MAX};  // so that calls may wait for one another
};

}  // namespace rankmesh::detail
