#include "rankmesh/control/tree_query.h"

#include <utility>

namespace rankmesh::detail {

TreeQuery::TreeQuery(std::shared_ptr<Endpoint> endpoint, std::string topic, Answer answer)
    : endpoint_(std::move(endpoint)), topic_(std::move(topic)), answer_(std::move(answer)) {
  endpoint_->listen(topic_, std::bind_front(&TreeQuery::pass_on, this));
}

Replies TreeQuery::ask(const std::vector<int>& ranks, const std::string& question) const {
  Replies replies = ask_once(ranks, question);
  // One that is alive hangs up too, if this process freezes between dialling and greeting it.
  std::vector<int> ended;
  for (const auto& [rank, reply] : replies) {
    if (reply.state == PeerState::kEnded) ended.push_back(rank);
  }
  Replies confirmed = ask_once(ended, question);
  confirmed.merge(replies);
  return confirmed;
}

Replies TreeQuery::ask_once(const std::vector<int>& ranks, const std::string& question) const {
  if (ranks.empty()) return {};
  Question asked{.common = question};
  for (const int rank : ranks) asked.parts[rank];
  return TreeRpc::gather(*endpoint_, topic_, asked, Deadline::never()).value();
}

void TreeQuery::pass_on(const Message& message, const ConnectionPtr& asker) const {
  auto [question, subtree] = read_question(message, *endpoint_);
  const auto done = [this, asker, own = answer_(question.common)](Replies replies) {
    replies[endpoint_->rank()].body = own;
    asker->send({topic_, encode(replies)});
  };
  std::make_shared<TreeRpc>(*endpoint_, topic_, std::move(question), done)
      ->start(subtree.children(), asker);
}

}  // namespace rankmesh::detail
