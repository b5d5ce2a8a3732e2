#include "rankmesh/testing/hub.h"

#include <algorithm>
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

/// One member's part in a primitive, or in connecting.
struct Part {
  Primitive primitive;
  std::condition_variable ended;
  bool done = false;
  std::exception_ptr error;
  int* parked = nullptr;  ///< the count that its waiter is in

  void end(const std::exception_ptr& failure = nullptr) {
    if (std::exchange(done, true)) return;
    error = failure;
    primitive = {};
    if (parked != nullptr) --*std::exchange(parked, nullptr);
    ended.notify_all();
  }
};
using PartPtr = std::shared_ptr<Part>;

std::exception_ptr lost_peer() {
  return std::make_exception_ptr(PeerError("lost a peer"));
}

/// What the members of one communicator share.
struct Room {
  Ranks members;  ///< their processes
  std::set<int> arrived;
  std::vector<PartPtr> connecting;
  std::map<int, PartPtr> collective;  ///< by member
  /// By sender, receiver and tag. Each queue holds only sends or only receives.
  std::map<std::tuple<int, int, int>, std::deque<PartPtr>> transfers;
  std::exception_ptr lost;
  std::set<int> dead;

  void for_each_part(const std::function<void(Part&)>& visit) {
    for (const PartPtr& part : connecting) visit(*part);
    for (const auto& [member, part] : collective) visit(*part);
    for (const auto& [key, queue] : transfers) {
      for (const PartPtr& part : queue) visit(*part);
    }
  }

  void lose(const std::exception_ptr& error) {
    if (!lost) lost = error;
    for_each_part([&](Part& part) { part.end(lost); });
  }

  /// As on Gloo, transfers between the others go on.
  void bury(GlobalRank process) {
    const std::optional<int> member = members.index_of(process);
    if (!member) return;
    dead.insert(*member);
    for_each_part(
        [&](Part& part) { needs_the_dead(part.primitive) ? part.end(lost_peer()) : void(); });
  }

  [[nodiscard]] bool needs_the_dead(const Primitive& primitive) const {
    return primitive.is_transfer() ? dead.contains(primitive.peer) : !dead.empty();
  }

  void arrive(int member) {
    if (!arrived.insert(member).second || std::ssize(arrived) < members.size()) return;
    for (const PartPtr& part : std::exchange(connecting, {})) part->end();
  }

  void join_collective(int member, const PartPtr& part) {
    collective[member] = part;
    if (std::ssize(collective) < members.size()) return;
    std::vector<PartPtr> parts;
    for (const auto& [index, each] : std::exchange(collective, {})) parts.push_back(each);
    complete(parts);
  }

  void join_transfer(int member, const PartPtr& part) {
    const Primitive& mine = part->primitive;
    const bool sends = mine.kind == Primitive::Kind::kSend;
    std::deque<PartPtr>& queue =
        transfers[{sends ? member : mine.peer, sends ? mine.peer : member, mine.tag}];
    if (queue.empty() || queue.front()->primitive.kind == mine.kind) return queue.push_back(part);
    const PartPtr other = queue.front();
    queue.pop_front();
    complete({sends ? part : other, sends ? other : part});
  }

  static void complete(const std::vector<PartPtr>& parts) {
    std::exception_ptr error;
    try {
      std::vector<const Primitive*> primitives;
      for (const PartPtr& part : parts) {
        if (part->done) throw PeerError("lost a peer: it has given up");
        primitives.push_back(&part->primitive);
      }
      run_together(primitives);
    } catch (const CallsDiffer& differ) {
      // As on the other backends, a sender does not learn of it.
      if (differ.sent) parts[0]->end();
      error = std::current_exception();
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    for (const PartPtr& part : parts) part->end(error);
  }
};

}  // namespace

struct Hub::State {
  std::mutex mutex;
  std::map<std::string, Room> rooms;
  std::vector<int> parked;
  std::vector<GlobalRank> dead;
  std::exception_ptr shut_down;
};

namespace {

class HubWork final : public Work {
 public:
  HubWork(std::shared_ptr<Hub::State> hub, PartPtr part, int* parked)
      : hub_(std::move(hub)), part_(std::move(part)), parked_(parked) {}

  void wait(const Deadline& deadline) override {
    std::unique_lock lock(hub_->mutex);
    if (!part_->done) ++*(part_->parked = parked_);
    if (!part_->ended.wait_until(lock, deadline.at(), [&] { return part_->done; }))
      part_->end(std::make_exception_ptr(timeout_error(deadline)));
    if (part_->error) std::rethrow_exception(part_->error);
  }

 private:
  std::shared_ptr<Hub::State> hub_;
  PartPtr part_;
  int* parked_;
};

class HubCommunicator final : public HostCommunicator {
 public:
  HubCommunicator(std::shared_ptr<Hub::State> hub, const CommunicatorSpec& spec,
                  const Ranks& processes)
      : hub_(std::move(hub)), member_(spec.members.rank) {
    const Ranks members = processes.select(spec.members.ranks);
    std::string key = spec.key();
    const std::scoped_lock lock(hub_->mutex);
    room_ = &hub_->rooms.try_emplace(std::move(key), Room{members}).first->second;
    parked_ = &hub_->parked[members[member_].value()];
    if (hub_->shut_down) room_->lose(hub_->shut_down);
    for (const GlobalRank process : hub_->dead) room_->bury(process);
  }

  std::string name() const override { return "in-process"; }

  void connect(const Deadline& deadline) override {
    enter({}, [&](const PartPtr& part) {
      std::ssize(room_->arrived) < room_->members.size() ? room_->connecting.push_back(part)
                                                         : part->end();
    })->wait(deadline);
  }

  bool connected() const override {
    const std::scoped_lock lock(hub_->mutex);
    return std::ssize(room_->arrived) == room_->members.size();
  }

  std::unique_ptr<Work> start(const Primitive& primitive, const Deadline& /*deadline*/) override {
    return enter(primitive, [&](const PartPtr& part) {
      part->primitive.is_transfer() ? room_->join_transfer(member_, part)
                                    : room_->join_collective(member_, part);
    });
  }

  void abort() override {
    const std::scoped_lock lock(hub_->mutex);
    room_->lose(lost_peer());
  }
  void close() override { abort(); }

 private:
  std::unique_ptr<Work> enter(const Primitive& primitive,
                              const std::function<void(const PartPtr&)>& join) {
    const auto part = std::make_shared<Part>();
    part->primitive = primitive;
    const std::scoped_lock lock(hub_->mutex);
    if (room_->lost) std::rethrow_exception(room_->lost);
    if (room_->needs_the_dead(primitive) || room_->dead.contains(member_))
      std::rethrow_exception(lost_peer());
    room_->arrive(member_);
    join(part);
    return std::make_unique<HubWork>(hub_, part, parked_);
  }

  std::shared_ptr<Hub::State> hub_;
  int member_;
  Room* room_;
  int* parked_ = nullptr;
};

}  // namespace

Hub::Hub(int process_count) : state_(std::make_shared<State>()) {
  state_->parked.resize(process_count);
}

HostFactory Hub::factory(const Ranks& processes) const {
  return [hub = state_, processes](const CommunicatorSpec& spec) {
    return std::make_shared<HubCommunicator>(hub, spec, processes);
  };
}

void Hub::kill(int process) const {
  const std::scoped_lock lock(state_->mutex);
  state_->dead.emplace_back(process);
  for (auto& [key, room] : state_->rooms) room.bury(GlobalRank(process));
}

void Hub::expire_waits() const {
  const auto timeout = std::make_exception_ptr(TimeoutError("timed out, since nothing can go on"));
  const std::scoped_lock lock(state_->mutex);
  for (auto& [key, room] : state_->rooms) {
    room.for_each_part([&](Part& part) {
      if (part.parked != nullptr) part.end(timeout);
    });
  }
}

void Hub::shut_down() const {
  const std::scoped_lock lock(state_->mutex);
  state_->shut_down = std::make_exception_ptr(AbortedError("the run of the ranks has ended"));
  for (auto& [key, room] : state_->rooms) room.lose(state_->shut_down);
}

void Hub::freeze(const std::function<void(const std::vector<int>&)>& inspect) const {
  const std::scoped_lock lock(state_->mutex);
  inspect(state_->parked);
}

}  // namespace rankmesh::detail
