#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "rankmesh/comm/rpc/outgoing_call.h"
#include "rankmesh/comm/rpc/server.h"
#include "rankmesh/control/endpoint.h"

namespace rankmesh::detail {

/// Makes and serves one rank's remote calls, for all of its groups. It connects to a peer on the
/// first call to it, and again if that connection has been lost. Any thread may call its methods.
class RpcAgent : public std::enable_shared_from_this<RpcAgent> {
 public:
  /// Sends a frame, without blocking.
  using Send = std::function<void(Frame)>;
  /// Reports that a connection has ended, and why.
  using Lost = std::function<void(const std::string& why)>;
  /// Takes the answer to a query, which is empty if none will come.
  using Answered = std::function<void(const std::optional<std::string>& answer)>;
  /// Opens a connection to `peer` and returns a function that sends requests on it, or throws
  /// PeerError. `answered` and `lost` are called later, and never from within the dial itself.
  using Dial = std::function<Send(GlobalRank peer, Send answered, Lost lost)>;

  /// Until attach() or redial() is called, the agent can call only itself.
  RpcAgent(GlobalRank self, at::Device device)
      : server_(std::make_shared<Server>(device)), self_(self) {}

  /// Makes the agent call and serve over `endpoint`, which must not have started yet.
  void attach(const std::shared_ptr<Endpoint>& endpoint);
  /// Drops the agent's connections. From now on it is rank `self`, and connects with `dial`.
  void redial(GlobalRank self, Dial dial);

  [[nodiscard]] Server& server() const { return *server_; }
  /// Returns a function that sends requests to this agent from within the same process.
  [[nodiscard]] Send connect_in_process(Send answered) const;

  /// Starts the call that `record` describes by its group, peer and function. Throws ArgumentError
  /// if the arguments cannot be sent. The completion reports a peer that cannot be reached.
  std::shared_ptr<Completion> call(const std::shared_ptr<Record>& record,
                                   const CallArguments& arguments);
  /// Sends one of the library's own queries to a peer's Server::QueryHandler, with no deadline.
  /// `answered` runs exactly once, possibly on this thread or on the event loop, and must not
  /// block. It gets no answer if the peer has closed or is lost, or if this agent is interrupted or
  /// closed.
  void query(GlobalRank peer, const char* name, std::string body, Answered answered);
  /// Fails the group's unanswered calls with AbortedError. They may still run on their peers.
  void abort(const std::string& group);
  /// Fails every unanswered call with PeerError, because `what` has happened to the whole job.
  void interrupt(const std::string& what, const Verdict& reason);
  /// Waits until every call that has started has been answered or has reached its deadline.
  void drain();
  /// Fails every unanswered call with AbortedError, and stops serving.
  void close();

 private:
  using Calls = std::map<std::int64_t, std::shared_ptr<OutgoingCall>>;

  Send connection_to(GlobalRank peer);
  void take_answer(Frame answer);
  void lose(GlobalRank peer, const std::string& why);
  Calls unanswered();
  /// Ends the unanswered queries to `peer`, or to all peers if none is given.
  void give_up_queries(std::optional<GlobalRank> peer);

  std::shared_ptr<Server> server_;

  std::mutex mutex_;
  GlobalRank self_;
  Dial dial_;
  std::map<GlobalRank, Send> connections_;
  std::int64_t last_call_ = 0;
  // Both maps hold what is unanswered, by the number of the call.
  Calls calls_;
  std::map<std::int64_t, std::pair<GlobalRank, Answered>> queries_;
};

}  // namespace rankmesh::detail
