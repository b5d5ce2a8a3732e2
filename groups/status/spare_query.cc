#include "rankmesh/groups/status/spare_query.h"

#include <utility>

#include "rankmesh/groups/status/service.h"

namespace rankmesh::detail {

SpareQuery::SpareQuery(std::shared_ptr<Endpoint> endpoint, const std::string& host, Placement sites)
    : endpoint_(std::move(endpoint)),
      rpc_(*endpoint_, "spares", silence_limit_of_status(*endpoint_)),
      sites_(std::move(sites)) {
  rpc_.serve([host](const Question& /*empty*/, const TreeRpc::Respond& respond) { respond(host); });
}

std::vector<JobReport::Spare> SpareQuery::ask(const std::vector<int>& spares) const {
  using enum JobReport::Rank::State;
  if (spares.empty()) return {};
  Question question;
  for (const int spare : spares) question.parts[spare] = "";
  const Replies replies = rpc_.gather(question, Deadline::never()).value();
  std::vector<JobReport::Spare> found;
  for (const auto& [process, reply] : replies) {
    JobReport::Spare& spare = found.emplace_back();
    spare.launcher_rank = sites_.launcher_rank(GlobalRank(process));
    if (reply.state == PeerState::kAnswers) spare.host = reply.body;
    if (reply.state == PeerState::kEnded) spare.state = kDead;
    if (reply.state == PeerState::kSilent) spare.state = kStopped;
    if (reply.state == PeerState::kUnreachable) spare.state = kUnreachable;
  }
  return found;
}

}  // namespace rankmesh::detail
