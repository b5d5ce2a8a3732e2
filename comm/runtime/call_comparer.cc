#include "rankmesh/comm/runtime/call_comparer.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "rankmesh/comm/runtime/disagreement.h"
#include "rankmesh/comm/runtime/verdict/status_encoding.h"
#include "rankmesh/control/tree.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kRequestQuery = "compare_calls";
constexpr const char* kCollectQuery = "collect_calls";
constexpr const char* kOutcomeQuery = "compared_calls";

// The members of a sequence form a tree. Every query names the place of the member that it goes to,
// so a member that has made no such call yet, and has no log, still learns whom to ask.

CallLog::Place parent_of(const CallLog::Place& own) {
  const std::vector<Subtree> path = path_to(own.index, own.members.size());
  return {own.key, own.members, path[path.size() - 2].root};
}

std::vector<CallLog::Place> children_of(const CallLog::Place& own) {
  std::vector<CallLog::Place> places;
  for (const Subtree& child : path_to(own.index, own.members.size()).back().children())
    places.emplace_back(own.key, own.members, child.root);
  return places;
}

}  // namespace

/// What the logs of some members hold.
struct CallComparer::Findings {
  std::int64_t first = 0;
  /// They begin at position `first`. Each is merged over the members that have made that call.
  std::string digests;
  std::int64_t complete = 0;  ///< How many calls all of these members have made.
  bool has_lost_member = false;
  std::vector<Declaration> declarations;

  [[nodiscard]] std::int64_t end() const { return first + (digests.size() / sizeof(Digest)); }
  [[nodiscard]] Digest at(std::int64_t position) const {
    Digest digest;
    std::memcpy(&digest, &digests[(position - first) * sizeof(Digest)], sizeof(Digest));
    return digest;
  }

  /// Calls before the later of the two `first` positions have been agreed on, and are dropped.
  void merge(Findings other) {
    if (other.end() > end()) {
      std::swap(first, other.first);
      std::swap(digests, other.digests);
    }
    for (std::int64_t position = std::max(first, other.first); position < other.end(); ++position) {
      Digest both = at(position);
      both.merge(other.at(position));
      std::memcpy(&digests[(position - first) * sizeof(Digest)], &both, sizeof(Digest));
    }
    if (other.first > first)
      digests.erase(0, (other.first - std::exchange(first, other.first)) * sizeof(Digest));
    complete = std::min(complete, other.complete);
    has_lost_member |= other.has_lost_member;
    std::ranges::move(other.declarations, std::back_inserter(declarations));
  }
  auto fields() { return std::tie(first, digests, complete, has_lost_member, declarations); }
};

void CallComparer::answer_queries(const std::shared_ptr<RpcAgent>& rpc) {
  const auto handle = [&](const char* name, const Server::QueryHandler& handler) {
    rpc->server().handle_queries(name, weak_from_this(), handler);
  };
  handle(kRequestQuery, [this](const std::string& body, const auto& reply) {
    const auto [own, wanted] = decode<std::pair<Place, std::int64_t>>(body);
    request(own, {wanted, [reply](const Outcome& outcome) { reply(encode(outcome)); }});
  });
  handle(kCollectQuery, [this](const std::string& body, const auto& reply) {
    const auto [own, position, declarations] = decode<std::tuple<Place, std::int64_t, bool>>(body);
    collect(own, position, declarations, [reply](const Findings& found) { reply(encode(found)); });
  });
  handle(kOutcomeQuery, [this](const std::string& body, const auto& reply) {
    const auto [own, outcome] = decode<std::pair<Place, Outcome>>(body);
    spread(own, outcome);
    reply("");
  });
  const std::scoped_lock lock(mutex_);
  rpc_ = rpc;
}

void CallComparer::add(const std::shared_ptr<CallLog>& log) {
  const std::scoped_lock lock(mutex_);
  if (std::has_single_bit(logs_.size()))
    std::erase_if(logs_, [](const auto& entry) { return entry.second.expired(); });
  logs_[log->place.key] = log;
}

void CallComparer::request(CallLog& log, Done done) {
  request(log.place, {log.size(), std::move(done)});
}

bool CallComparer::is_busy_with(const CallLog& log) {
  const std::scoped_lock lock(mutex_);
  return waiting_.contains(log.place.key);
}

std::shared_ptr<CallLog> CallComparer::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = logs_.find(key);
  return found == logs_.end() ? nullptr : found->second.lock();
}

void CallComparer::query(const Place& to, const char* name, std::string body,
                         RpcAgent::Answered answered) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<RpcAgent> rpc = rpc_.lock();
  lock.unlock();
  if (!rpc) return answered(std::nullopt);
  rpc->query(to.members[to.index], name, std::move(body), std::move(answered));
}

void CallComparer::request(const Place& own, Request request) {
  std::unique_lock lock(mutex_);
  const auto [waiting, is_first] = waiting_.try_emplace(own.key);
  waiting->second.push_back(std::move(request));
  lock.unlock();
  if (is_first) begin_round(own);
}

void CallComparer::begin_round(const Place& own) {
  std::unique_lock lock(mutex_);
  const std::vector<Request> requests = std::exchange(waiting_.at(own.key), {});
  if (requests.empty()) return void(waiting_.erase(own.key));
  lock.unlock();

  const Done finish = [self = shared_from_this(), own, requests](const Outcome& outcome) {
    self->hear(own.key, outcome);
    for (const Request& each : requests) each.done(outcome);
    self->begin_round(own);
  };
  const std::shared_ptr<CallLog> log = find(own.key);
  const std::int64_t agreed = log ? log->agreed() : 0;
  const std::int64_t wanted = std::ranges::max(requests, {}, &Request::wanted).wanted;
  if (agreed >= wanted) return finish({agreed});
  if (own.index == 0) {
    return collect(own, agreed, /*declarations=*/false,
                   [self = shared_from_this(), own, finish](const Findings& findings) {
                     self->decide(own, findings, finish);
                   });
  }
  query(parent_of(own), kRequestQuery, encode(std::pair(parent_of(own), wanted)),
        [finish](const std::optional<std::string>& answer) {
          finish(answer ? decode<Outcome>(*answer) : Outcome{.has_lost_member = true});
        });
}

void CallComparer::decide(const Place& own, const Findings& findings, const Done& done) {
  std::int64_t position = findings.first;
  // The parts of an all-to-all balance only once every member has made the call.
  const auto is_sound = [&](const Digest& merged) {
    return position < findings.complete ? merged.is_agreed() : !merged.has_conflict;
  };
  while (position < findings.end() && is_sound(findings.at(position))) ++position;
  Outcome outcome{std::min(position, findings.complete), findings.has_lost_member};
  if (position == findings.end()) {
    if (outcome.agreed > findings.first) spread(own, outcome);
    return done(outcome);
  }
  collect(own, position, /*declarations=*/true,
          [self = shared_from_this(), own, outcome, done](Findings found) mutable {
            outcome.verdict = verdict_on(std::move(found.declarations));
            self->spread(own, outcome);
            done(outcome);
          });
}

void CallComparer::collect(const Place& own, std::int64_t position, bool declarations,
                           Found found) {
  struct Gathering {
    std::mutex mutex;
    Findings findings;
    std::size_t missing = 0;
  };
  const auto gathering = std::make_shared<Gathering>();
  Findings& findings = gathering->findings;
  const std::shared_ptr<CallLog> log = find(own.key);
  if (const auto call = log && declarations ? log->at(position) : nullptr)
    findings.declarations = {Declaration::of(*call, call->signature)};
  if (log && !declarations) {
    const auto [first, digests] = log->read_from(position);
    findings.first = first;
    findings.digests.assign(reinterpret_cast<const char*>(digests.data()),
                            digests.size() * sizeof(Digest));
    findings.complete = findings.end();
  }

  const std::vector<Place> children = children_of(own);
  if (children.empty()) return found(std::move(findings));
  gathering->missing = children.size();
  const auto answered = [gathering,
                         found = std::move(found)](const std::optional<std::string>& answer) {
    std::unique_lock lock(gathering->mutex);
    gathering->findings.merge(answer ? decode<Findings>(*answer)
                                     : Findings{.has_lost_member = true});
    if (--gathering->missing > 0) return;
    lock.unlock();
    found(std::move(gathering->findings));
  };
  for (const Place& child : children)
    query(child, kCollectQuery, encode(std::tuple(child, position, declarations)), answered);
}

void CallComparer::spread(const Place& own, const Outcome& outcome) {
  hear(own.key, outcome);
  for (const Place& child : children_of(own))
    query(child, kOutcomeQuery, encode(std::pair(child, outcome)), [](const auto& /*nothing*/) {});
}

void CallComparer::hear(const std::string& key, const Outcome& outcome) {
  const std::shared_ptr<CallLog> log = find(key);
  if (!log) return;
  if (outcome.verdict) log->on_disagreement(*outcome.verdict);
  log->note_agreed(outcome.agreed);
}

}  // namespace rankmesh::detail
