#include "rankmesh/control/tree_rpc.h"

#include <deque>

namespace rankmesh::detail {

/// Puts one question to some subtrees and collects their replies. It is used only on the event
/// loop, where its connections and its timer keep it alive.
class TreeRpc::Round : public std::enable_shared_from_this<Round> {
 public:
  Round(TreeRpc rpc, Question question, Done done)
      : rpc_(std::move(rpc)), question_(std::move(question)), done_(std::move(done)) {}

  void start(const std::vector<Subtree>& subtrees) {
    add(subtrees);
    advance_and_tick();
  }

 private:
  struct Branch {
    Subtree subtree;  ///< It shrinks to its root once that has been bypassed.
    ConnectionPtr connection;
    bool opened = false;
    /// Silence is counted in ticks instead of seconds. Otherwise, when a whole job is suspended and
    /// then resumed, its ranks would take one another for frozen.
    int quiet_ticks = 0;
  };

  /// Queues the subtrees, leaving out the ranks that the question is not for.
  void add(const std::vector<Subtree>& subtrees) {
    const auto& parts = question_.parts;
    for (const Subtree& subtree : subtrees) {
      const auto next = parts.lower_bound(subtree.root);
      if (parts.empty() || parts.contains(subtree.root)) {
        waiting_.push_back(subtree);
      } else if (next != parts.end() && next->first < subtree.end) {
        add(subtree.children());
      }
    }
  }

  void advance() {
    // If most ranks have ended, one rank dials them all, and must not run out of descriptors.
    constexpr std::size_t kMostAtOnce = 256;
    for (; !waiting_.empty() && asked_.size() < kMostAtOnce; waiting_.pop_front())
      ask(waiting_.front());
    if (asked_.empty() && done_) std::exchange(done_, nullptr)(std::move(replies_));
  }

  void ask(const Subtree& subtree) {
    const auto branch = asked_.emplace_back(std::make_shared<Branch>(Branch{subtree}));
    const auto self = shared_from_this();
    const auto opened = [self, branch] {
      branch->opened = true;
      branch->quiet_ticks = 0;
      const auto [root, end] = branch->subtree;
      const auto& [parts, common] = self->question_;
      const Question question{{parts.lower_bound(root), parts.lower_bound(end)}, common};
      branch->connection->send({self->rpc_.topic_, encode(std::pair(question, end))});
    };
    const auto received = [self, branch](const Message& message) {
      branch->quiet_ticks = 0;
      if (!message.body.empty()) self->finish(branch, decode<Replies>(message.body));
    };
    const auto lost = [self, branch](PeerState state, const std::string& why) {
      self->bypass(*branch);
      self->finish(branch, {{branch->subtree.root, {state, why}}});
    };
    branch->connection = rpc_.endpoint_->connect(subtree.root, {received, lost, opened});
  }

  /// Asks the children of the branch's root directly. The root may still answer for itself.
  void bypass(Branch& branch) {
    add(branch.subtree.children());
    branch.subtree.end = branch.subtree.root + 1;
  }

  void finish(const std::shared_ptr<Branch>& branch, Replies replies) {
    branch->connection->close();
    replies_.merge(replies);
    std::erase(asked_, branch);
    advance();
  }

  void on_tick() {
    for (const auto& branch : std::vector(asked_)) {
      const bool frozen = ++branch->quiet_ticks >= kTicksUntilFrozen;
      if (frozen || (!branch->opened && branch->quiet_ticks > 1)) bypass(*branch);
      if (frozen) branch->connection->give_up();
    }
    advance_and_tick();
  }

  void advance_and_tick() {
    advance();
    if (done_)
      rpc_.endpoint_->post_after(rpc_.tick_, std::bind_front(&Round::on_tick, shared_from_this()));
  }

  TreeRpc rpc_;
  Question question_;
  Done done_;
  std::deque<Subtree> waiting_;
  std::vector<std::shared_ptr<Branch>> asked_;
  Replies replies_;
};

void TreeRpc::serve(Answer answer, AfterReply after_reply) const {
  // This rank's own answer may take a while, so its children are asked in the meantime.
  struct Pending {
    Replies replies;
    int missing = 2;  ///< The two are this rank's answer and its children's replies.
  };
  endpoint_->listen(topic_, [rpc = *this, answer = std::move(answer),
                             after_reply = std::move(after_reply)](const Message& message,
                                                                   const ConnectionPtr& parent) {
    auto [question, end] = decode<std::pair<Question, int>>(message.body);
    const int rank = rpc.endpoint_->rank();
    const bool has_parts = !question.parts.empty();
    if (end <= rank || end > rpc.endpoint_->world_size() ||
        (has_parts && !question.parts.contains(rank)))
      throw MalformedMessage("it is addressed to other ranks");

    const auto pending = std::make_shared<Pending>();
    const auto add = [=, part = has_parts ? question.parts[rank] : ""](Replies some) {
      pending->replies.merge(some);
      if (--pending->missing > 0) return;
      parent->send({rpc.topic_, encode(pending->replies)});
      if (has_parts && after_reply) after_reply(part);
    };
    answer(question, [add, rank](std::string own) { add({{rank, {.body = std::move(own)}}}); });
    std::make_shared<Round>(rpc, std::move(question), add)->start(Subtree{rank, end}.children());
    if (pending->missing > 0)
      send_keepalives(*rpc.endpoint_, parent, rpc.topic_, rpc.tick_, pending);
  });
}

void TreeRpc::ask(Question question, Done done) const {
  std::make_shared<Round>(*this, std::move(question), std::move(done))
      ->start({{0, endpoint_->world_size()}});
}

std::optional<Replies> TreeRpc::gather(const Question& question, const Deadline& deadline) const {
  const auto result = std::make_shared<std::optional<Replies>>();
  const auto done = [endpoint = endpoint_, result](Replies replies) {
    endpoint->signal([&] { *result = std::move(replies); });
  };
  endpoint_->post([rpc = *this, question, done] { rpc.ask(question, done); });
  if (!endpoint_->wait([&] { return result->has_value(); }, deadline)) return std::nullopt;
  return std::move(*result);
}

void send_keepalives(Endpoint& endpoint, const ConnectionPtr& asker, const std::string& topic,
                     Duration period, const std::weak_ptr<void>& work) {
  endpoint.post_after(period, [=, &endpoint] {
    if (work.expired()) return;
    asker->send({topic});
    send_keepalives(endpoint, asker, topic, period, work);
  });
}

}  // namespace rankmesh::detail
