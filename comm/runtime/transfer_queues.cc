#include "rankmesh/comm/runtime/transfer_queues.h"

#include <algorithm>
#include <utility>

#include "rankmesh/control/encoding.h"

namespace rankmesh::detail {
namespace {

/// This is enough for a send to and a receive from each member of a group of 16.
constexpr int kMostUnmatchedThreads = 32;
/// Every rank is further than this, so a query that knows only this much is answered at once.
constexpr TransferQueues::Progress kBeforeStart{.ready = -1};

bool is_send(const Route& route) {
  return route.direction == Transfer::Direction::kSend;
}

}  // namespace

void TransferQueues::start(Job job, Blocking blocking) {
  const Route route = job.record->route.value();
  bool runs_here = false;
  locked([&](Actions& actions) {
    drop_idle_queues(actions);
    Queue& queue = queue_of(route);
    queue.own.begun = job.record->sequence;
    if (is_send(route)) queue.own.ready = queue.own.begun;
    runs_here = blocking == Blocking::kYes && queue.jobs.empty() && route.peer != kAnyPeer;
    queue.is_running |= runs_here;
    queue.jobs.push_back(std::move(job));
    tell_peer(queue, actions);
    advance(route, queue, actions);
  });
  if (runs_here) run(route, /*is_unmatched=*/false, /*peer_is_gone=*/false);
}

int TransferQueues::source_for(int tag) {
  const std::scoped_lock lock(mutex_);
  return queues_.at({kAnyPeer, Transfer::Direction::kRecv, tag}).source;
}

bool TransferQueues::idle() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::all_of(queues_, [](const auto& entry) { return entry.second.jobs.empty(); });
}

void TransferQueues::release_parked() {
  locked([&](Actions& actions) {
    is_released_ = true;
    for (auto& [route, queue] : queues_) advance(route, queue, actions);
  });
}

void TransferQueues::note_closing() {
  locked([&](Actions& actions) {
    is_closing_ = true;
    for (auto& [route, queue] : queues_) tell_peer(queue, actions);
  });
}

std::optional<std::vector<int>> TransferQueues::peers_if_only_unmatched_remain(
    bool gives_up_receives) {
  std::vector<int> peers;
  bool any_may_finish = false;
  locked([&](Actions& actions) {
    for (auto& [route, queue] : queues_) {
      if (queue.jobs.empty()) continue;
      const Record& first = *queue.jobs.front().record;
      const bool is_given_up = gives_up_receives && !is_send(route) && !first.awaited;
      if (route.peer == kAnyPeer) {
        any_may_finish |= queue.is_running || !is_given_up;
        continue;
      }
      const bool may_come = match(route, queue, actions) != Match::kNever;
      const bool has_come = queue.peers.begun >= first.sequence;
      any_may_finish |= may_come && (has_come || !is_given_up);
      peers.push_back(route.peer);
    }
  });
  return any_may_finish ? std::nullopt : std::optional(std::move(peers));
}

void TransferQueues::drain() {
  for (WorkQueue* each : {&any_source_receives_, &matched_receives_, &threads_}) each->drain();
}

void TransferQueues::answer(const Query& query, std::function<void(std::string)> reply) {
  using enum Transfer::Direction;
  locked([&](Actions& actions) {
    drop_idle_queues(actions);
    Queue& queue = queue_of({query.peer, query.sends ? kSend : kRecv, query.tag});
    if (queue.known_to_peer) {  // The peer is withdrawing its earlier query.
      queue.known_to_peer = kBeforeStart;
      tell_peer(queue, actions);
    }
    queue.known_to_peer = query.known;
    queue.reply = std::move(reply);
    tell_peer(queue, actions);
  });
}

void TransferQueues::locked(c10::function_ref<void(Actions&)> step) {
  Actions actions;
  {
    const std::scoped_lock lock(mutex_);
    step(actions);
  }
  for (const auto& action : actions) action();
}

TransferQueues::Queue& TransferQueues::queue_of(const Route& route) {
  Queue& queue = queues_[route];
  if (const auto count = idle_counts_.extract(route)) queue.own = {count.mapped(), count.mapped()};
  return queue;
}

// This does its work only when the queues have doubled, so it adds a constant to each transfer.
void TransferQueues::drop_idle_queues(Actions& actions) {
  constexpr std::size_t kFewestQueues = 256;
  if (queues_.size() < std::max(kFewestQueues, 2 * queues_after_dropping_)) return;
  std::erase_if(queues_, [&](const auto& entry) {
    const auto& [route, queue] = entry;
    const auto any_source = queues_.find({kAnyPeer, route.direction, route.tag});
    if (!queue.jobs.empty() || queue.reply || queue.peers.begun > queue.own.begun ||
        (any_source != queues_.end() && !any_source->second.jobs.empty()))
      return false;
    if (queue.asked_in) {  // A receive from any source asked, and another member has served it.
      send_query(route, kBeforeStart, actions);
      return false;
    }
    if (queue.own.begun > 0) idle_counts_[route] = queue.own.begun;
    return true;
  });
  queues_after_dropping_ = queues_.size();
}

void TransferQueues::advance(const Route& route, Queue& queue, Actions& actions) {
  if (queue.jobs.empty() || queue.is_running) return;
  Record& first = *queue.jobs.front().record;
  const bool is_any_source = route.peer == kAnyPeer;
  const bool is_unmatched = !is_any_source && unmatched_threads_ < kMostUnmatchedThreads;
  Match found = Match::kReady;
  if (!is_unmatched && !is_released_)
    found =
        is_any_source ? match_any_source(route.tag, queue, actions) : match(route, queue, actions);
  first.is_parked = found == Match::kNotYet;
  if (first.is_parked) return;

  WorkQueue* threads = is_any_source ? &any_source_receives_ : &matched_receives_;
  if (is_unmatched || (is_send(route) && found == Match::kReady && !is_released_))
    threads = &threads_;
  threads->post(std::bind_front(&TransferQueues::run, shared_from_this(), route, is_unmatched,
                                found == Match::kNever));
  queue.is_running = true;
  if (is_unmatched) ++unmatched_threads_;
}

TransferQueues::Match TransferQueues::match(const Route& route, Queue& queue, Actions& actions) {
  const Record& first = *queue.jobs.front().record;
  if (route.peer == first.group->rank || queue.peers.ready >= first.sequence) return Match::kReady;
  if (queue.peer_is_lost || (queue.peers.is_closing && queue.peers.begun < first.sequence))
    return Match::kNever;
  ask(route, queue, first, actions);
  return Match::kNotYet;
}

// Each receive starts its search at another member, so that a busy sender starves no other.
TransferQueues::Match TransferQueues::match_any_source(int tag, Queue& queue, Actions& actions) {
  const Record& first = *queue.jobs.front().record;
  const GroupInfo& group = *first.group;
  Match found = Match::kNever;
  for (int step = 0; step < group.size(); ++step) {
    const Route route{static_cast<int>((first.sequence + step) % group.size()),
                      Transfer::Direction::kRecv, tag};
    if (route.peer == group.rank) continue;
    Queue& from_member = queue_of(route);
    if (from_member.peer_is_lost) continue;
    if (from_member.peers.ready > from_member.own.begun) {
      queue.source = route.peer;
      return Match::kReady;
    }
    if (from_member.peers.is_closing) continue;
    ask(route, from_member, first, actions);
    found = Match::kNotYet;
  }
  return found;
}

void TransferQueues::ask(const Route& route, Queue& queue, const Record& transfer,
                         Actions& actions) {
  if (!std::exchange(queue.asked_in, transfer.group)) send_query(route, queue.peers, actions);
}

void TransferQueues::send_query(const Route& route, const Progress& known, Actions& actions) {
  const GroupInfo& group = *queues_.at(route).asked_in;
  const Query query{key_, group.rank, !is_send(route), route.tag, known};
  const bool withdraws = known.ready == kBeforeStart.ready;
  actions.emplace_back([=, this, peer = group.ranks[route.peer], body = encode(query)] {
    const auto answered = [=, weak = weak_from_this()](const auto& answer) {
      if (const auto self = weak.lock(); self && !withdraws) self->hear(route, answer);
    };
    if (const auto rpc = rpc_.lock()) rpc->query(peer, kQueryName, body, answered);
  });
}

void TransferQueues::hear(const Route& route, const std::optional<std::string>& answer) {
  locked([&](Actions& actions) {
    Queue& queue = queues_.at(route);
    queue.asked_in.reset();
    queue.peer_is_lost = !answer;
    if (answer) queue.peers = decode<Progress>(*answer);
    advance(route, queue, actions);
    const auto any_source = queues_.find({kAnyPeer, route.direction, route.tag});
    if (any_source != queues_.end()) advance(any_source->first, any_source->second, actions);
  });
}

void TransferQueues::tell_peer(Queue& queue, Actions& actions) const {
  queue.own.is_closing = is_closing_;
  const std::optional<Progress>& known = queue.known_to_peer;
  if (!known || (queue.own.ready <= known->ready && is_closing_ == known->is_closing)) return;
  queue.known_to_peer.reset();
  actions.emplace_back(std::bind_front(std::exchange(queue.reply, nullptr), encode(queue.own)));
}

void TransferQueues::run(const Route& route, bool is_unmatched, bool peer_is_gone) {
  Queue* queue = nullptr;
  std::function<void(bool)> job;
  locked([&](Actions& actions) {
    queue = &queues_.at(route);
    job = std::move(queue->jobs.front().run);
    if (!is_send(route)) queue->own.ready = queue->jobs.front().record->sequence;
    tell_peer(*queue, actions);
  });
  std::exchange(job, nullptr)(peer_is_gone);
  locked([&](Actions& actions) {
    queue->jobs.pop_front();
    queue->is_running = false;
    if (is_unmatched) --unmatched_threads_;
    advance(route, *queue, actions);
  });
}

void TransferDirectory::answer_queries(const std::shared_ptr<RpcAgent>& rpc) {
  const auto answer = [this](const std::string& body, auto reply) {
    const auto query = decode<TransferQueues::Query>(body);
    find_or_make(query.key)->answer(query, std::move(reply));
  };
  rpc->server().handle_queries(TransferQueues::kQueryName, weak_from_this(), answer);
  const std::scoped_lock lock(mutex_);
  rpc_ = rpc;
}

std::shared_ptr<TransferQueues> TransferDirectory::find_or_make(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<TransferQueues>& found = queues_[key];
  if (!found) {
    found = std::make_shared<TransferQueues>(key, rpc_);
    if (is_closing_) found->note_closing();
  }
  return found;
}

void TransferDirectory::forget(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  queues_.erase(key);
}

void TransferDirectory::note_closing() {
  std::unique_lock lock(mutex_);
  is_closing_ = true;
  const auto all = queues_;
  lock.unlock();
  for (const auto& [key, queues] : all) queues->note_closing();
}

}  // namespace rankmesh::detail
