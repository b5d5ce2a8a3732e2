#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "rankmesh/comm/core/peers.h"
#include "rankmesh/comm/remote/caller.h"
#include "rankmesh/comm/remote/server.h"

namespace rankmesh::detail {

/// One rank's remote calls, on all its groups. A caller opens a link to a peer with its first call,
/// and another if that one is lost; links in the two directions are separate. Thread-safe.
class Switchboard {
 public:
  /// `world` holds every rank. `peers` may be null in a job of one.
  Switchboard(GroupInfo world, Transport transport, std::weak_ptr<Peers> peers, Duration timeout);

  /// As in GroupImpl.
  void serve(const GroupInfo& group, const std::string& name, Handler handler,
             const ServeOptions& options);
  std::shared_ptr<Completion> call(const GroupInfo& group, const Request& request,
                                   const std::shared_ptr<Ticket>& ticket);
  /// Fails the group's calls, here. They may still run on their peers.
  void abort(const std::string& group);

  /// Takes the other end of the link that `caller` has opened. Returns false once closed.
  bool answer(GlobalRank caller, int number);

  [[nodiscard]] bool serves_anything() const { return server_->serves_anything(); }
  /// Waits for the calls that have started, each until its deadline.
  void drain();
  void close();

 private:
  std::shared_ptr<Caller> caller_for(GlobalRank peer, const std::shared_ptr<Caller>& lost);
  void open_link(GlobalRank caller, GlobalRank peer, int number, Link::Events events);
  std::vector<std::shared_ptr<OutgoingCall>> unanswered();

  GroupInfo world_;
  GlobalRank self_;
  Transport transport_;
  std::weak_ptr<Peers> peers_;
  Duration timeout_;
  std::shared_ptr<Server> server_;

  std::mutex mutex_;
  bool closed_ = false;
  int links_opened_ = 0;
  std::map<GlobalRank, std::shared_ptr<Caller>> callers_;
  std::list<std::shared_ptr<Link>> links_;
};

}  // namespace rankmesh::detail
