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

/// One rank's remote calls, on all its groups. A caller connects to a peer with its first call, and
/// again if that connection is lost. Thread-safe.
class RpcAgent : public std::enable_shared_from_this<RpcAgent> {
 public:
  /// Never blocks.
  using Send = std::function<void(Frame)>;
  using Lost = std::function<void(const std::string& why)>;
  using Answered = std::function<void(const std::optional<std::string>& answer)>;
  /// Returns the way to send requests to `peer`, or throws PeerError. It calls neither of the two.
  using Dial = std::function<Send(GlobalRank peer, Send answered, Lost lost)>;

  /// It can call only itself, until it has a way to dial.
  RpcAgent(GlobalRank self, at::Device device)
      : server_(std::make_shared<Server>(device)), self_(self) {}

  /// From now on it calls and serves over `endpoint`, which has yet to start.
  void attach(const std::shared_ptr<Endpoint>& endpoint);
  /// From now on it is that rank, and calls this way.
  void redial(GlobalRank self, Dial dial);

  [[nodiscard]] Server& server() const { return *server_; }
  /// The way to send requests to this agent from within its process.
  [[nodiscard]] Send connect_in_process(Send answered) const;

  /// The record names the group, the peer and the function.
  std::shared_ptr<Completion> call(const std::shared_ptr<Record>& record,
                                   const CallArguments& arguments);
  /// Asks a peer's Server::QueryHandler, with no deadline. `answered` runs once, perhaps on this
  /// thread or on the event loop, and must not block. It gets nothing if the peer has closed or is
  /// lost, or if this agent is interrupted or closed.
  void query(GlobalRank peer, const char* name, std::string body, Answered answered);
  /// Fails the group's calls, here. They may still run on their peers.
  void abort(const std::string& group);
  /// Fails every call, since `what` has happened to the whole job.
  void interrupt(const std::string& what, const Verdict& reason);
  /// Waits for the calls that have started, each until its deadline.
  void drain();
  void close();

 private:
  using Calls = std::map<std::int64_t, std::shared_ptr<OutgoingCall>>;

  Send connection_to(GlobalRank peer);
  void take_answer(Frame answer);
  void lose(GlobalRank peer, const std::string& why);
  Calls unanswered();
  /// Of one peer, or of all.
  void give_up_queries(std::optional<GlobalRank> peer);

  std::shared_ptr<Server> server_;

  std::mutex mutex_;
  GlobalRank self_;
  Dial dial_;
  std::map<GlobalRank, Send> connections_;
  std::int64_t last_call_ = 0;
  Calls calls_;                                                      // by number
  std::map<std::int64_t, std::pair<GlobalRank, Answered>> queries_;  // likewise
};

}  // namespace rankmesh::detail
