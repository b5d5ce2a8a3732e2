#include "rankmesh/control/tree_query.h"

#include <utility>

namespace rankmesh::detail {

TreeQuery::TreeQuery(std::shared_ptr<Endpoint> endpoint, std::string topic, Answer answer)
    : endpoint_(std::move(endpoint)), rpc_(*endpoint_, std::move(topic)) {
  rpc_.serve([answer = std::move(answer)](const Question& question, const auto& respond) {
    respond(answer(question.common));
  });
}

Replies TreeQuery::ask(const std::vector<int>& ranks, const std::string& question) const {
  Replies replies = ask_once(ranks, question);
  // A live rank also hangs up if this process freezes between dialling it and the handshake. So the
  // ranks that seem to have ended are asked again.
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
  return rpc_.gather(asked, Deadline::never()).value();
}

}  // namespace rankmesh::detail
