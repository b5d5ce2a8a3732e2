#include "rankmesh/testing/in_process_backend.h"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "rankmesh/comm/core/digest.h"
#include "rankmesh/control/failure.h"
#include "rankmesh/testing/local_primitives.h"

namespace rankmesh::detail {
namespace {

/// One member's request to run a primitive, or to connect.
struct MemberRequest {
  Primitive primitive;
  std::condition_variable ended;
  bool done = false;
  std::exception_ptr error;
  int* waiters = nullptr;  ///< While a thread waits for it, the counter that includes that thread.

  void end(const std::exception_ptr& outcome = nullptr) {
    if (std::exchange(done, true)) return;
    error = outcome;
    primitive = {};
    if (waiters != nullptr) --*std::exchange(waiters, nullptr);
    ended.notify_all();
  }
};
using MemberRequestPtr = std::shared_ptr<MemberRequest>;

std::exception_ptr lost_peer() {
  return std::make_exception_ptr(PeerError("lost a peer"));
}

/// The state that all members of one communicator share. It matches their requests with one
/// another.
struct SharedCommunicator {
  Ranks members;  ///< The process of each member.
  std::set<int> arrived;
  std::vector<MemberRequestPtr> connecting;
  std::map<int, MemberRequestPtr> collective;  ///< The requests for the next collective, by member.
  /// The unmatched transfers, by sender, receiver and tag. A queue holds only sends or only
  /// receives.
  std::map<std::tuple<int, int, int>, std::deque<MemberRequestPtr>> transfers;
  std::exception_ptr failure;
  std::set<int> dead;

  void for_each_request(const std::function<void(MemberRequest&)>& visit) {
    for (const MemberRequestPtr& request : connecting) visit(*request);
    for (const auto& [member, request] : collective) visit(*request);
    for (const auto& [key, queue] : transfers) {
      for (const MemberRequestPtr& request : queue) visit(*request);
    }
  }

  void fail(const std::exception_ptr& error) {
    if (!failure) failure = error;
    for_each_request([&](MemberRequest& request) { request.end(failure); });
  }

  /// Fails the requests that need this process. As on Gloo, transfers between other members go on.
  void mark_dead(GlobalRank process) {
    const std::optional<int> member = members.index_of(process);
    if (!member) return;
    dead.insert(*member);
    for_each_request([&](MemberRequest& request) {
      if (needs_dead_member(request.primitive)) request.end(lost_peer());
    });
  }

  [[nodiscard]] bool needs_dead_member(const Primitive& primitive) const {
    return primitive.is_transfer() ? dead.contains(primitive.peer) : !dead.empty();
  }

  [[nodiscard]] bool is_connected() const { return std::ssize(arrived) == members.size(); }

  void arrive(int member) {
    if (!arrived.insert(member).second || !is_connected()) return;
    for (const MemberRequestPtr& request : std::exchange(connecting, {})) request->end();
  }

  void join_connect(int /*member*/, const MemberRequestPtr& request) {
    if (is_connected()) {
      request->end();
    } else {
      connecting.push_back(request);
    }
  }

  void join_collective(int member, const MemberRequestPtr& request) {
    collective[member] = request;
    if (std::ssize(collective) < members.size()) return;
    std::vector<MemberRequestPtr> requests;
    for (const auto& [index, each] : std::exchange(collective, {})) requests.push_back(each);
    complete(requests);
  }

  void join_transfer(int member, const MemberRequestPtr& request) {
    const Primitive& mine = request->primitive;
    const bool sends = mine.kind == Primitive::Kind::kSend;
    std::deque<MemberRequestPtr>& queue =
        transfers[{sends ? member : mine.peer, sends ? mine.peer : member, mine.tag}];
    if (queue.empty() || queue.front()->primitive.kind == mine.kind)
      return queue.push_back(request);
    const MemberRequestPtr other = queue.front();
    queue.pop_front();
    complete({sends ? request : other, sends ? other : request});
  }

  static void complete(const std::vector<MemberRequestPtr>& requests) {
    std::exception_ptr error;
    try {
      std::vector<const Primitive*> primitives;
      for (const MemberRequestPtr& request : requests) {
        if (request->done) throw PeerError("lost a peer: it has given up");
        primitives.push_back(&request->primitive);
      }
      run_together(primitives);
    } catch (const CallsDiffer& differ) {
      // As on the other backends, a sender is not told that its receiver expected something else.
      if (differ.sent) requests[0]->end();
      error = std::current_exception();
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    for (const MemberRequestPtr& request : requests) request->end(error);
  }
};

}  // namespace

struct InProcessBackend::State {
  std::mutex mutex;
  std::map<std::string, SharedCommunicator> communicators;
  std::vector<int> waiters;
  std::vector<GlobalRank> dead;
  std::exception_ptr shut_down;
};

namespace {

class InProcessWork final : public Work {
 public:
  InProcessWork(std::shared_ptr<InProcessBackend::State> backend, MemberRequestPtr request,
                int* waiters)
      : backend_(std::move(backend)), request_(std::move(request)), waiters_(waiters) {}

  void wait(const Deadline& deadline) override {
    std::unique_lock lock(backend_->mutex);
    if (!request_->done) ++*(request_->waiters = waiters_);
    if (!request_->ended.wait_until(lock, deadline.at(), [&] { return request_->done; }))
      request_->end(std::make_exception_ptr(timeout_error(deadline)));
    if (request_->error) std::rethrow_exception(request_->error);
  }

 private:
  std::shared_ptr<InProcessBackend::State> backend_;
  MemberRequestPtr request_;
  int* waiters_;
};

class InProcessCommunicator final : public HostCommunicator {
 public:
  InProcessCommunicator(std::shared_ptr<InProcessBackend::State> backend,
                        const CommunicatorSpec& spec, const Ranks& processes)
      : backend_(std::move(backend)), member_(spec.members.rank) {
    const Ranks members = processes.select(spec.members.ranks);
    std::string key = spec.key();
    const std::scoped_lock lock(backend_->mutex);
    shared_ = &backend_->communicators.try_emplace(std::move(key), SharedCommunicator{members})
                   .first->second;
    waiters_ = &backend_->waiters[members[member_].value()];
    if (backend_->shut_down) shared_->fail(backend_->shut_down);
    for (const GlobalRank process : backend_->dead) shared_->mark_dead(process);
  }

  std::string name() const override { return "in-process"; }

  void connect(const Deadline& deadline) override {
    enter({}, &SharedCommunicator::join_connect)->wait(deadline);
  }

  bool connected() const override {
    const std::scoped_lock lock(backend_->mutex);
    return shared_->is_connected();
  }

  std::unique_ptr<Work> start(const Primitive& primitive, const Deadline& /*deadline*/) override {
    return enter(primitive, primitive.is_transfer() ? &SharedCommunicator::join_transfer
                                                    : &SharedCommunicator::join_collective);
  }

  void abort() override {
    const std::scoped_lock lock(backend_->mutex);
    shared_->fail(lost_peer());
  }
  void close() override { abort(); }

 private:
  std::unique_ptr<Work> enter(const Primitive& primitive,
                              void (SharedCommunicator::*join)(int, const MemberRequestPtr&)) {
    const auto request = std::make_shared<MemberRequest>();
    request->primitive = primitive;
    const std::scoped_lock lock(backend_->mutex);
    if (shared_->failure) std::rethrow_exception(shared_->failure);
    if (shared_->needs_dead_member(primitive) || shared_->dead.contains(member_))
      std::rethrow_exception(lost_peer());
    shared_->arrive(member_);
    std::invoke(join, shared_, member_, request);
    return std::make_unique<InProcessWork>(backend_, request, waiters_);
  }

  std::shared_ptr<InProcessBackend::State> backend_;
  int member_;
  SharedCommunicator* shared_;
  int* waiters_ = nullptr;
};

}  // namespace

InProcessBackend::InProcessBackend(int process_count) : state_(std::make_shared<State>()) {
  state_->waiters.resize(process_count);
}

HostFactory InProcessBackend::factory(const Ranks& processes) const {
  return [backend = state_, processes](const CommunicatorSpec& spec) {
    return std::make_shared<InProcessCommunicator>(backend, spec, processes);
  };
}

void InProcessBackend::kill(int process) const {
  const std::scoped_lock lock(state_->mutex);
  state_->dead.emplace_back(process);
  for (auto& [key, shared] : state_->communicators) shared.mark_dead(GlobalRank(process));
}

void InProcessBackend::expire_waits() const {
  const auto timeout = std::make_exception_ptr(
      TimeoutError("timed out, since a rank has stalled and no other can make progress"));
  const std::scoped_lock lock(state_->mutex);
  for (auto& [key, shared] : state_->communicators) {
    shared.for_each_request([&](MemberRequest& request) {
      if (request.waiters != nullptr) request.end(timeout);
    });
  }
}

void InProcessBackend::shut_down() const {
  const std::scoped_lock lock(state_->mutex);
  state_->shut_down = std::make_exception_ptr(AbortedError("run_ranks has ended"));
  for (auto& [key, shared] : state_->communicators) shared.fail(state_->shut_down);
}

void InProcessBackend::inspect_waiters(
    const std::function<void(const std::vector<int>&)>& inspect) const {
  const std::scoped_lock lock(state_->mutex);
  inspect(state_->waiters);
}

}  // namespace rankmesh::detail
