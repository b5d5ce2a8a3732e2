#include "rankmesh/control/connect_barrier.h"

#include <ranges>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/control/encoding.h"
#include "rankmesh/control/tree_rpc.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kBarrierTopic = "barrier";

/// What a member sends to its parent. It first sends the payloads, once its whole subtree has
/// arrived. If a member of that subtree times out later, it sends a second report with the timeout.
struct Report {
  std::string name;
  ConnectBarrier::Payloads payloads;
  Duration::rep timeout = 0;

  auto fields() { return std::tie(name, payloads, timeout); }
};

}  // namespace

ConnectBarrier::ConnectBarrier(std::shared_ptr<Endpoint> endpoint, DescribeRank describe)
    : endpoint_(std::move(endpoint)), describe_(std::move(describe)) {
  endpoint_->listen(kBarrierTopic, std::bind_front(&ConnectBarrier::take_report, this));
}

std::vector<std::string> ConnectBarrier::arrive(const std::string& name, const Ranks& members,
                                                std::string payload, const Deadline& deadline,
                                                const std::stop_token& stop) {
  const int index = members.index_of(GlobalRank(endpoint_->rank())).value();
  const auto outcome = std::make_shared<std::optional<Outcome>>();
  const auto is_finished = [&] { return outcome->has_value(); };
  const auto unless_finished = [&](std::function<void()> step) {
    endpoint_->post([outcome, step = std::move(step)] {
      if (!*outcome) step();
    });
  };
  if (stop.stop_requested()) throw AbortedError("connecting was cancelled");
  endpoint_->post([=, this, payload = std::move(payload)] {
    State& own = states_[name];
    own.payloads[index] = payload;
    own.members = members;
    own.path = path_to(index, members.size());
    own.caller = outcome;
    advance(name);
    endpoint_->post_after(TreeRpc::tick(*endpoint_), [=, this] {
      if (!*outcome) watch_absent(name);
    });
  });
  if (!endpoint_->wait(is_finished, deadline, stop) && !stop.stop_requested())
    unless_finished([=, this] { expire(name, deadline.timeout()); });
  if (!endpoint_->wait(is_finished, Deadline(endpoint_->silence_limit() / 2), stop)) {
    const std::string late = "not every member came to connect within the timeout of " +
                             format_duration(deadline.timeout());
    const Outcome own{
        stop.stop_requested() ? "another member gave up connecting, or has ended" : late,
        !stop.stop_requested()};
    unless_finished([=, this] { finish(name, own); });
    if (own.timed_out) throw TimeoutError(late);
    throw AbortedError("connecting was cancelled");
  }

  auto& [failure, timed_out, payloads] = **outcome;
  if (timed_out) throw TimeoutError(failure);
  if (!failure.empty()) throw PeerError(failure);
  const auto all = std::views::values(payloads);
  return {all.begin(), all.end()};
}

void ConnectBarrier::take_report(const Message& message, const ConnectionPtr& child) {
  auto report = decode<Report>(message.body);
  const std::string& name = report.name;
  if (report.timeout > 0) return expire(name, Duration(report.timeout));
  states_[name].payloads.merge(report.payloads);
  states_[name].children.push_back(child);
  child->on_lost([this, name](PeerState /*state*/, const std::string& /*why*/) {
    if (states_.contains(name)) finish(name, {"another member gave up connecting, or has ended"});
  });
  advance(name);
}

void ConnectBarrier::advance(const std::string& name) {
  State& own = states_[name];
  if (own.failure) return finish(name, *own.failure);
  if (!own.caller || own.parent || std::ssize(own.payloads) < own.path.back().size()) return;
  if (own.path.size() == 1) return finish(name, {.payloads = std::move(own.payloads)});

  const GlobalRank parent = own.members[own.path[own.path.size() - 2].root];
  own.parent = endpoint_->connect(
      parent.value(),
      {[this, name](const Message& message) { finish(name, decode<Outcome>(message.body)); },
       [this, name, parent](PeerState /*state*/, const std::string& why) {
         finish(name, {fmt::format("cannot connect to {}: {}", describe_(parent), why)});
       }});
  own.parent->send({kBarrierTopic, encode(Report{name, std::move(own.payloads)})});
}

// A child that has ended will never report. Dialling it is the only way to tell it from one that is
// late.
void ConnectBarrier::watch_absent(const std::string& name) {
  State& own = states_[name];
  if (own.parent) return;
  for (const Subtree& child : own.path.back().children()) {
    if (own.payloads.contains(child.root)) continue;
    const GlobalRank absent = own.members[child.root];
    const auto lost = [this, name, absent](PeerState state, const std::string& why) {
      if (state == PeerState::kEnded)
        finish(name, {fmt::format("cannot connect to {}: {}", describe_(absent), why)});
    };
    own.watched.push_back(endpoint_->connect(absent.value(), {nullptr, lost}));
  }
}

// A timeout travels up the tree to the first member that is still waiting for children, because
// only that member knows who is missing.
void ConnectBarrier::expire(const std::string& name, Duration timeout) {
  if (!states_.contains(name)) return;
  const State& own = states_[name];
  if (own.parent)
    return own.parent->send({kBarrierTopic, encode(Report{name, {}, timeout.count()})});

  std::vector<GlobalRank> absent;
  bool are_leaves = true;
  if (!own.caller) absent.emplace_back(endpoint_->rank());
  for (const Subtree& child : own.caller ? own.path.back().children() : std::vector<Subtree>()) {
    if (own.payloads.contains(child.root)) continue;
    absent.push_back(own.members[child.root]);
    are_leaves = are_leaves && child.size() == 1;
  }
  finish(name, {fmt::format("{} did not come to connect within the timeout of {}",
                            are_leaves ? describe_all(absent, describe_) : "some members",
                            format_duration(timeout)),
                true});
}

void ConnectBarrier::finish(const std::string& name, const Outcome& outcome) {
  // `outcome` may refer to the state, so the state is extracted and not moved.
  const auto entry = states_.extract(states_.try_emplace(name).first);
  const State& own = entry.mapped();
  const Outcome& first = own.failure ? *own.failure : outcome;
  if (!first.failure.empty()) states_[name].failure = first;
  const std::string body = own.children.empty() ? "" : encode(first);
  for (const ConnectionPtr& child : own.children) child->send({kBarrierTopic, body});
  if (own.parent) own.parent->close();
  for (const ConnectionPtr& watched : own.watched) watched->close();
  if (own.caller) endpoint_->signal([&] { *own.caller = first; });
}

}  // namespace rankmesh::detail
