#include "rankmesh/groups/status/service.h"

#include <utility>

#include "rankmesh/control/encoding.h"
#include "rankmesh/groups/status/summary.h"

namespace rankmesh::detail {

StatusService::StatusService(std::shared_ptr<Endpoint> endpoint, Context context)
    : endpoint_(std::move(endpoint)),
      context_(std::move(context)),
      rpc_(*endpoint_, "status", silence_limit_of_status(*endpoint_)) {
  // Naming the frames of a stack takes too long for the event loop.
  rpc_.serve([this](const Question& /*empty*/, const TreeRpc::Respond& respond) {
    own_reports_.post([this, respond] {
      endpoint_->post(std::bind_front(respond, encode(context_.own_report())));
    });
  });
  endpoint_->listen(kReportTopic, std::bind_front(&StatusService::answer_outsider, this));
}

JobReport StatusService::report(bool with_mesh) {
  Replies replies = rpc_.gather({}, Deadline::never()).value();
  if (const Duration pause = time_to_know_more(replies); pause > Duration(0)) {
    endpoint_->wait([] { return false; }, Deadline(pause));
    replies = rpc_.gather({}, Deadline::never()).value();
  }
  JobReport report = summarise(replies, context_.inquiry, context_.plan(), with_mesh);
  context_.complete(report);
  return report;
}

std::string StatusService::line_of(GlobalRank rank, const ServedName& function) try {
  const auto replies =
      rpc_.gather({.parts = {{rank.value(), ""}}}, Deadline(std::chrono::seconds(1)));
  if (!replies || replies->at(rank.value()).state != PeerState::kAnswers) return "";
  return decode<RankReport>(replies->at(rank.value()).body).line(function);
} catch (const PeerError&) {
  return "";  // This rank has closed.
}

void StatusService::stop() {
  job_reports_.drain();
  own_reports_.drain();
}

void StatusService::answer_outsider(const Message& message, const ConnectionPtr& asker) {
  const auto with_mesh = std::make_shared<bool>(decode<bool>(message.body));
  send_keepalives(*endpoint_, asker, kReportTopic, Duration(200), with_mesh);
  job_reports_.post([this, asker, with_mesh] {
    try {
      asker->send({kReportTopic, to_json(report(*with_mesh))});
    } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch)
      // This rank has closed meanwhile, and so has the asker's connection.
    }
  });
}

}  // namespace rankmesh::detail
