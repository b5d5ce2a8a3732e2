#include "rankmesh/control/roll_call.h"

#include <optional>
#include <ranges>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/control/encoding.h"
#include "rankmesh/control/tree.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kRollTopic = "roll";

using Payloads = std::map<int, std::string>;  // by member

/// From a member to its parent: that its whole subtree is there, or later that one has timed out.
struct Report {
  std::string name;
  Payloads payloads;
  Duration::rep timeout = 0;

  auto fields() { return std::tie(name, payloads, timeout); }
};

}  // namespace

struct RollCall::Outcome {
  std::string failure;  ///< empty if all have come
  bool timed_out = false;
  Payloads payloads;

  auto fields() { return std::tie(failure, timed_out, payloads); }
};

struct RollCall::Roll {
  Payloads payloads;
  std::vector<ConnectionPtr> children;
  ConnectionPtr parent;
  std::optional<Outcome> failure;

  // Once this rank has come.
  Ranks members;
  std::vector<Subtree> path;
  std::shared_ptr<std::optional<Outcome>> caller;
};

RollCall::RollCall(std::shared_ptr<Endpoint> endpoint, DescribeRank describe)
    : endpoint_(std::move(endpoint)), describe_(std::move(describe)) {
  endpoint_->listen(kRollTopic, std::bind_front(&RollCall::take_report, this));
}

std::vector<std::string> RollCall::call(const std::string& name, const Ranks& members,
                                        std::string payload, const Deadline& deadline,
                                        const std::stop_token& stop) {
  const Key key(endpoint_->generation(), name);
  const int index = members.index_of(GlobalRank(endpoint_->rank())).value();
  const auto outcome = std::make_shared<std::optional<Outcome>>();
  const auto settled = [&] { return outcome->has_value(); };
  const auto unless_settled = [&](std::function<void()> step) {
    endpoint_->post([outcome, step = std::move(step)] { *outcome ? void() : step(); });
  };
  if (stop.stop_requested()) throw AbortedError("connecting was cancelled");
  endpoint_->post([=, this, payload = std::move(payload)] {
    Roll& own = roll(key);
    own.payloads[index] = payload;
    own.members = members;
    own.path = path_to(index, members.size());
    own.caller = outcome;
    advance(key);
  });
  if (!endpoint_->wait(settled, deadline, stop) && !stop.stop_requested())
    unless_settled([=, this] { expire(key, deadline.timeout()); });
  if (!endpoint_->wait(settled, Deadline(endpoint_->patience() / 2), stop)) {
    const std::string late = "not every member came to connect within the timeout of " +
                             format_duration(deadline.timeout());
    const Outcome own{stop.stop_requested() ? "a member stopped connecting" : late,
                      !stop.stop_requested()};
    unless_settled([=, this] { settle(key, own); });
    own.timed_out ? throw TimeoutError(late) : throw AbortedError("connecting was cancelled");
  }

  auto& [failure, timed_out, payloads] = **outcome;
  if (!failure.empty()) timed_out ? throw TimeoutError(failure) : throw PeerError(failure);
  const auto all = std::views::values(payloads);
  return {all.begin(), all.end()};
}

RollCall::Roll& RollCall::roll(const Key& key) {
  std::shared_ptr<Roll>& found = rolls_[key];
  return *(found ? found : found = std::make_shared<Roll>());
}

void RollCall::take_report(const Message& message, const ConnectionPtr& child) {
  auto report = decode<Report>(message.body);
  const Key key(message.generation, report.name);
  if (report.timeout > 0) return expire(key, Duration(report.timeout));
  roll(key).payloads.merge(report.payloads);
  roll(key).children.push_back(child);
  child->on_lost([this, key](PeerState /*state*/, const std::string& /*why*/) {
    if (rolls_.contains(key)) settle(key, {"a member stopped connecting"});
  });
  advance(key);
}

void RollCall::advance(const Key& key) {
  Roll& own = roll(key);
  if (own.failure) return settle(key, *own.failure);
  if (!own.caller || own.parent || std::ssize(own.payloads) < own.path.back().size()) return;
  if (own.path.size() == 1) return settle(key, {.payloads = std::move(own.payloads)});

  const GlobalRank parent = own.members[own.path[own.path.size() - 2].root];
  own.parent = endpoint_->connect(
      parent.value(),
      {[this, key](const Message& message) { settle(key, decode<Outcome>(message.body)); },
       [this, key, parent](PeerState /*state*/, const std::string& why) {
         settle(key, {fmt::format("cannot connect to {}: {}", describe_(parent), why)});
       }});
  own.parent->send({kRollTopic, encode(Report{key.second, std::move(own.payloads)})});
}

// The first member up the tree that is still waiting for some knows who they are.
void RollCall::expire(const Key& key, Duration timeout) {
  if (!rolls_.contains(key)) return;
  const Roll& own = roll(key);
  if (own.parent)
    return own.parent->send({kRollTopic, encode(Report{key.second, {}, timeout.count()})});

  std::vector<GlobalRank> absent;
  bool are_leaves = true;
  if (!own.caller) absent.emplace_back(endpoint_->rank());
  for (const Subtree& child : own.caller ? own.path.back().children() : std::vector<Subtree>()) {
    if (own.payloads.contains(child.root)) continue;
    absent.push_back(own.members[child.root]);
    are_leaves = are_leaves && child.size() == 1;
  }
  settle(key, {fmt::format("{} did not come to connect within the timeout of {}",
                           are_leaves ? describe_all(absent, describe_) : "some members",
                           format_duration(timeout)),
               true});
}

void RollCall::settle(const Key& key, const Outcome& outcome) {
  roll(key);
  const std::shared_ptr<Roll> own = std::move(rolls_.extract(key).mapped());
  const Outcome& first = own->failure ? *own->failure : outcome;
  if (!first.failure.empty()) roll(key).failure = first;
  const std::string body = own->children.empty() ? "" : encode(first);
  for (const ConnectionPtr& child : own->children) child->send({kRollTopic, body});
  if (own->parent) own->parent->close();
  if (own->caller) endpoint_->signal([&] { *own->caller = first; });
}

}  // namespace rankmesh::detail
