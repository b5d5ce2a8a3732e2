#include "rankmesh/groups/status/service.h"

#include <utility>

#include "rankmesh/control/encoding.h"
#include "rankmesh/groups/status/summary.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kStatusTopic = "status";

}  // namespace

// A wrong "stopped" fails nothing here, so it has less patience than a verdict.
StatusService::StatusService(std::shared_ptr<Endpoint> endpoint, Context context)
    : endpoint_(std::move(endpoint)),
      context_(std::move(context)),
      patience_(Duration(500) * (1 + tree_height(endpoint_->world_size()))) {
  endpoint_->listen(kStatusTopic, std::bind_front(&StatusService::answer_rank, this));
  endpoint_->listen(kReportTopic, std::bind_front(&StatusService::answer_outsider, this));
}

JobReport StatusService::report(bool with_mesh) {
  Replies replies = gather({}, Deadline::never()).value();
  if (const Duration pause = time_to_know_more(replies); pause > Duration(0)) {
    endpoint_->wait([] { return false; }, Deadline(pause));
    replies = gather({}, Deadline::never()).value();
  }
  return summarise(replies, context_.inquiry, context_.plan(), with_mesh);
}

std::string StatusService::line_of(GlobalRank rank) try {
  const auto replies = gather({{rank.value(), ""}}, Deadline(std::chrono::seconds(1)));
  if (!replies || replies->at(rank.value()).state != PeerState::kAnswers) return "";
  return decode<RankReport>(replies->at(rank.value()).body).line();
} catch (const PeerError&) {
  return "";  // This rank has closed.
}

void StatusService::stop() {
  job_reports_.drain();
  own_reports_.drain();
}

std::optional<Replies> StatusService::gather(const std::map<int, std::string>& only,
                                             const Deadline& deadline) {
  return TreeRpc::gather(*endpoint_, kStatusTopic, {only}, deadline, patience_);
}

// Its own report may take a while, to name a stack's frames, so it is made beside the subtree's.
void StatusService::answer_rank(const Message& message, const ConnectionPtr& asker) {
  struct Answer {
    Replies replies;
    int parts_missing = 2;
  };
  auto [question, subtree] = read_question(message, *endpoint_);
  const int rank = subtree.root;
  const auto answer = std::make_shared<Answer>();
  const auto add = [answer, asker](Replies part) {
    answer->replies.merge(part);
    if (--answer->parts_missing == 0) asker->send({kStatusTopic, encode(answer->replies)});
  };
  reassure(asker, kStatusTopic, answer);
  own_reports_.post([this, rank, add] {
    Replies own = {{rank, {PeerState::kAnswers, encode(context_.own_report())}}};
    endpoint_->post([add, own = std::move(own)] { add(own); });
  });
  std::make_shared<TreeRpc>(*endpoint_, kStatusTopic, std::move(question), add, patience_)
      ->start(subtree.children(), nullptr);
}

void StatusService::answer_outsider(const Message& message, const ConnectionPtr& asker) {
  const auto with_mesh = std::make_shared<bool>(decode<bool>(message.body));
  reassure(asker, kReportTopic, with_mesh);
  job_reports_.post([this, asker, with_mesh] {
    try {
      asker->send({kReportTopic, to_json(report(*with_mesh))});
    } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch)
      // This rank has closed meanwhile, and so has the asker's connection.
    }
  });
}

void StatusService::reassure(const ConnectionPtr& asker, const std::string& topic,
                             const std::weak_ptr<void>& work) {
  endpoint_->post_after(Duration(200), [=, this] {
    if (work.expired()) return;
    asker->send({topic});
    reassure(asker, topic, work);
  });
}

}  // namespace rankmesh::detail
