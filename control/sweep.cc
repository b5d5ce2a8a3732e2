#include "rankmesh/control/sweep.h"

#include <utility>

#include "rankmesh/control/encoding.h"

MSGPACK_ADD_ENUM(rankmesh::detail::PeerState);

namespace rankmesh::detail {

struct Sweep::Branch {
  Subtree subtree;  ///< its root alone, once that has been passed by
  ConnectionPtr connection;
  bool opened = false;
  /// Counting ticks, not seconds, means that a job which was suspended as a whole does not wake up
  /// to find itself frozen.
  int quiet_ticks = 0;
};

void Sweep::start(const std::vector<Subtree>& subtrees, ConnectionPtr asker) {
  asker_ = std::move(asker);
  add(subtrees);
  advance();
  if (done_) endpoint_.post_after(tick_, std::bind_front(&Sweep::on_tick, shared_from_this()));
}

void Sweep::add(const std::vector<Subtree>& subtrees) {
  for (const Subtree& subtree : subtrees) {
    const auto next = parts_.lower_bound(subtree.root);
    if (parts_.empty() || parts_.contains(subtree.root)) {
      waiting_.push_back(subtree);
    } else if (next != parts_.end() && next->first < subtree.end) {
      add(subtree.children());
    }
  }
}

void Sweep::advance() {
  // Where most ranks have gone, one asks them all, and must not use up its descriptors.
  constexpr std::size_t kMostAtOnce = 256;
  for (; !waiting_.empty() && asked_.size() < kMostAtOnce; waiting_.pop_front())
    ask(waiting_.front());
  if (asked_.empty() && done_) std::exchange(done_, nullptr)(std::move(replies_));
}

void Sweep::ask(const Subtree& subtree) {
  const auto branch = asked_.emplace_back(std::make_shared<Branch>(Branch{subtree}));
  const auto self = shared_from_this();
  const auto opened = [self, branch] {
    branch->opened = true;
    branch->quiet_ticks = 0;
    const auto [root, end] = branch->subtree;
    const Question question{end, {self->parts_.lower_bound(root), self->parts_.lower_bound(end)}};
    branch->connection->send({self->topic_, encode(question)});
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

void Sweep::pass_by(Branch& branch) {
  add(branch.subtree.children());
  branch.subtree.end = branch.subtree.root + 1;
}

void Sweep::finish(const std::shared_ptr<Branch>& branch, Replies replies) {
  branch->connection->close();
  replies_.merge(replies);
  std::erase(asked_, branch);
  advance();
}

void Sweep::on_tick() {
  for (const auto& branch : std::vector(asked_)) {
    const bool frozen = ++branch->quiet_ticks >= kTicksOfPatience;
    if (frozen || (!branch->opened && branch->quiet_ticks > 1)) pass_by(*branch);
    if (frozen) branch->connection->give_up();
  }
  advance();
  if (!done_) return;
  if (asker_) asker_->send({topic_});
  endpoint_.post_after(tick_, std::bind_front(&Sweep::on_tick, shared_from_this()));
}

}  // namespace rankmesh::detail
