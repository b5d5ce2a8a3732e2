#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/comm/core/record.h"
#include "rankmesh/comm/rpc/agent.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {

enum class Blocking : bool { kNo, kYes };

/// Runs one group's transfers on the CPU, in order on each route. Any thread may use this class.
///
/// A backend needs a thread for each transfer that waits for its peer, and a program may post
/// thousands. So only the first few get one at once. The others are *parked*: this rank asks the
/// peer to say when it has come to its end of the transfer, and only then runs it. A receive from
/// any source is always parked, until some member has begun to send.
class TransferQueues : public std::enable_shared_from_this<TransferQueues> {
 public:
  struct Job {
    std::shared_ptr<Record> record;
    /// It is passed true if the peer has closed or died without coming to the transfer.
    std::function<void(bool peer_is_gone)> run;
  };

  /// How far a rank has come on one route. It tells this to the peer at the other end.
  struct Progress {
    std::int64_t begun = 0;  ///< The sequence number of its last call.
    /// Up to this number, the peer's transfers would not wait for long. A send is ready once it has
    /// begun, and a receive once it has a thread.
    std::int64_t ready = 0;
    bool is_closing = false;  ///< No more transfers will begin.

    auto fields() { return std::tie(begun, ready, is_closing); }
  };

  /// Asks a peer for its Progress on a route. The peer answers once that is further than `known`.
  struct Query {
    std::string key;  ///< The key of the peer's TransferQueues.
    int peer = 0;     ///< This and the next two give the route, as the rank that is asked sees it.
    bool sends = false;
    int tag = 0;
    Progress known;

    auto fields() { return std::tie(key, peer, sends, tag, known); }
  };
  static constexpr const char* kQueryName = "transfer_progress";

  TransferQueues(std::string key, std::weak_ptr<RpcAgent> rpc)
      : key_(std::move(key)), rpc_(std::move(rpc)) {}

  /// Queues a transfer. If the caller is `blocking` and nothing is ahead on the route, the transfer
  /// runs on the caller's own thread.
  void start(Job job, Blocking blocking);
  /// Returns the member that has begun to send, for the receive from any source that is running
  /// now.
  [[nodiscard]] int source_for(int tag);
  [[nodiscard]] bool idle();
  /// Runs every parked transfer, now and from now on. They must fail without waiting for a peer.
  void release_parked();

  /// No more transfers will begin.
  void note_closing();
  /// If none of the unfinished transfers is ever going to finish, this returns their peers, so that
  /// closing can drop them. A transfer never finishes if its peer has closed without coming to it.
  /// With `gives_up_receives`, that also counts for a receive that nobody waits for and whose
  /// sender has not begun.
  std::optional<std::vector<int>> peers_if_only_unmatched_remain(bool gives_up_receives);
  /// Ends the threads. The queues must be idle.
  void drain();

  void answer(const Query& query, std::function<void(std::string)> reply);

 private:
  struct Queue {
    std::list<Job> jobs;  ///< The first of them is running or parked.
    bool is_running = false;
    int source = kAnyPeer;
    Progress own;
    std::optional<Progress> known_to_peer;  ///< It is set while the peer waits for an answer.
    std::function<void(std::string)> reply;
    Progress peers;
    std::shared_ptr<const GroupInfo> asked_in;  ///< It is set while this rank waits for an answer.
    bool peer_is_lost = false;
  };
  /// Steps that must run after the lock is released, because they may call back into this class.
  using Actions = std::vector<std::function<void()>>;
  enum class Match : std::uint8_t { kNotYet, kReady, kNever };

  void locked(c10::function_ref<void(Actions&)> step);
  Queue& queue_of(const Route& route);
  void drop_idle_queues(Actions& actions);
  void advance(const Route& route, Queue& queue, Actions& actions);
  Match match(const Route& route, Queue& queue, Actions& actions);
  Match match_any_source(int tag, Queue& queue, Actions& actions);
  void ask(const Route& route, Queue& queue, const Record& transfer, Actions& actions);
  void send_query(const Route& route, const Progress& known, Actions& actions);
  void hear(const Route& route, const std::optional<std::string>& answer);
  void tell_peer(Queue& queue, Actions& actions) const;
  void run(const Route& route, bool is_unmatched, bool peer_is_gone);

  const std::string key_;
  const std::weak_ptr<RpcAgent> rpc_;

  std::mutex mutex_;
  std::map<Route, Queue> queues_;
  // A program may use each tag only once, so an idle route keeps nothing but its count.
  std::map<Route, std::int64_t> idle_counts_;
  std::size_t queues_after_dropping_ = 0;
  int unmatched_threads_ = 0;  // The threads in a transfer whose peer may be far from it.
  bool is_closing_ = false;
  bool is_released_ = false;

  // A parked send runs only while its receive does, so the peers' limits bound the first of these.
  WorkQueue threads_{"rankmesh-queue", SIZE_MAX};
  WorkQueue matched_receives_{"rankmesh-queue", 8};
  // Each of these waits for one in the queue above.
  WorkQueue any_source_receives_{"rankmesh-queue", 8};
};

/// Holds all of a rank's TransferQueues by their keys. It makes them on demand, because a peer may
/// ask about a group before this rank has made that group. Any thread may use it.
class TransferDirectory : public std::enable_shared_from_this<TransferDirectory> {
 public:
  /// Starts answering the other ranks. Call it before any of them can reach this rank.
  void answer_queries(const std::shared_ptr<RpcAgent>& rpc);

  std::shared_ptr<TransferQueues> find_or_make(const std::string& key);
  void forget(const std::string& key);
  /// Call this when the rank is closing, after which no transfer of any group will begin.
  void note_closing();

 private:
  std::mutex mutex_;
  std::weak_ptr<RpcAgent> rpc_;
  std::map<std::string, std::shared_ptr<TransferQueues>> queues_;
  bool is_closing_ = false;
};

}  // namespace rankmesh::detail
