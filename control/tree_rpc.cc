#include "rankmesh/control/tree_rpc.h"

#include <utility>

namespace rankmesh::detail {

struct TreeRpc::Branch {
  Subtree subtree;  ///< its root alone, once that has been passed by
  ConnectionPtr connection;
  bool opened = false;
  /// Counting ticks, not seconds, means that a job which was suspended as a whole does not wake up
  /// to find itself frozen.
  int quiet_ticks = 0;
};

std::pair<Question, Subtree> read_question(const Message& message, const Endpoint& endpoint) {
  auto [question, end] = decode<std::pair<Question, int>>(message.body);
  const int rank = endpoint.rank();
  if (end <= rank || end > endpoint.world_size() ||
      (!question.parts.empty() && !question.parts.contains(rank)))
    throw MalformedMessage("it is for other ranks");
  return {std::move(question), Subtree{rank, end}};
}

std::optional<Replies> TreeRpc::gather(Endpoint& endpoint, const std::string& topic,
                                       const Question& question, const Deadline& deadline,
                                       std::optional<Duration> patience) {
  const auto result = std::make_shared<std::optional<Replies>>();
  const auto done = [&endpoint, result](Replies replies) {
    endpoint.signal([&] { *result = std::move(replies); });
  };
  const auto sweep = std::make_shared<TreeRpc>(endpoint, topic, question, done, patience);
  endpoint.post([sweep, all = Subtree{0, endpoint.world_size()}] { sweep->start({all}, nullptr); });
  if (!endpoint.wait([&] { return result->has_value(); }, deadline)) return std::nullopt;
  return std::move(*result);
}

void TreeRpc::start(const std::vector<Subtree>& subtrees, ConnectionPtr asker) {
  asker_ = std::move(asker);
  add(subtrees);
  advance();
  if (done_) endpoint_.post_after(tick_, std::bind_front(&TreeRpc::on_tick, shared_from_this()));
}

void TreeRpc::add(const std::vector<Subtree>& subtrees) {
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

void TreeRpc::advance() {
  // Where most ranks have gone, one asks them all, and must not use up its descriptors.
  constexpr std::size_t kMostAtOnce = 256;
  for (; !waiting_.empty() && asked_.size() < kMostAtOnce; waiting_.pop_front())
    ask(waiting_.front());
  if (asked_.empty() && done_) std::exchange(done_, nullptr)(std::move(replies_));
}

void TreeRpc::ask(const Subtree& subtree) {
  const auto branch = asked_.emplace_back(std::make_shared<Branch>(Branch{subtree}));
  const auto self = shared_from_this();
  const auto opened = [self, branch] {
    branch->opened = true;
    branch->quiet_ticks = 0;
    const auto [root, end] = branch->subtree;
    const auto& [parts, common] = self->question_;
    const Question question{{parts.lower_bound(root), parts.lower_bound(end)}, common};
    branch->connection->send({self->topic_, encode(std::pair(question, end))});
  };
  const auto received = [self, branch](const Message& message) {
    branch->quiet_ticks = 0;
    if (!message.body.empty()) self->finish(branch, decode<Replies>(message.body));
  };
  const auto lost = [self, branch](PeerState state, const std::string& why) {
    self->pass_by(*branch);
    self->finish(branch, {{branch->subtree.root, {state, why}}});
  };
  branch->connection = endpoint_.connect(subtree.root, {received, lost, opened});
}

void TreeRpc::pass_by(Branch& branch) {
  add(branch.subtree.children());
  branch.subtree.end = branch.subtree.root + 1;
}

void TreeRpc::finish(const std::shared_ptr<Branch>& branch, Replies replies) {
  branch->connection->close();
  replies_.merge(replies);
  std::erase(asked_, branch);
  advance();
}

void TreeRpc::on_tick() {
  for (const auto& branch : std::vector(asked_)) {
    const bool frozen = ++branch->quiet_ticks >= kTicksOfPatience;
    if (frozen || (!branch->opened && branch->quiet_ticks > 1)) pass_by(*branch);
    if (frozen) branch->connection->give_up();
  }
  advance();
  if (!done_) return;
  if (asker_) asker_->send({topic_});
  endpoint_.post_after(tick_, std::bind_front(&TreeRpc::on_tick, shared_from_this()));
}

}  // namespace rankmesh::detail
