#include "rankmesh/groups/status/early_warning.h"

#include <deque>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/runtime/verdict/status_encoding.h"
#include "rankmesh/control/log.h"
#include "rankmesh/groups/status/default_group.h"
#include "rankmesh/groups/status/pace.h"

namespace rankmesh::detail {
namespace {

/// A rank's reply to the survey.
struct WarningReply {
  std::string status;  ///< An encoded RankStatus.
  // The call that has waited too long, if there is one.
  std::int64_t call_id = 0;
  std::string call;
  /// If the rank has been in no call for too long, and has not closed, this is its last call's id.
  std::optional<std::int64_t> idle_after;

  auto fields() { return std::tie(status, call_id, call, idle_after); }
};

std::string reply_of(const Recorder& recorder, Duration after) {
  const RankStatus status = recorder.status();
  WarningReply reply{encode(status)};
  if (const auto wait = recorder.longest_wait(); wait && wait->age >= after) {
    reply.call_id = wait->id;
    reply.call = wait->name;
  } else if (!wait && !status.closed) {
    const Idleness idleness = idleness_in(recorder.history());
    if (idleness.idle_ms >= after.count()) reply.idle_after = idleness.last_call;
  }
  return encode(reply);
}

/// Prints the warnings on the survey's coordinator, and remembers them.
class Warner {
 public:
  Warner(Inquiry::Context context, Duration after) : context_(std::move(context)), after_(after) {}

  void consider(Replies replies) {
    Answers answers;
    for (auto& [rank, reply] : replies) {
      if (reply.state != PeerState::kAnswers) continue;
      reply.body = (answers[GlobalRank(rank)] = decode<WarningReply>(reply.body)).status;
    }
    warn_of_waits(answers, Inquiry::judge(Inquiry::job_status(replies, context_), context_));
    const auto has_ended = [](const auto& each) { return each.second.state == PeerState::kEnded; };
    if (std::ranges::none_of(replies, has_ended)) warn_of_stall(answers);
  }

 private:
  using Answers = std::map<GlobalRank, WarningReply>;

  void warn_of_waits(const Answers& answers, Verdicts verdicts) {
    constexpr std::size_t kMostRemembered = 64;
    for (const auto& [rank, answer] : answers) {
      const auto found = verdicts[rank].find(answer.call_id);
      if (found == verdicts[rank].end()) continue;
      const Verdict& verdict = found->second;
      if (std::ranges::count(findings_, verdict.finding) > 0) continue;
      if (findings_.size() == kMostRemembered) findings_.pop_front();
      findings_.push_back(verdict.finding);
      report_warning(fmt::format("{} has waited in {} for {}\n  verdict: {}",
                                 context_.describe(rank), answer.call, format_duration(after_),
                                 verdict.text));
    }
  }

  void warn_of_stall(const Answers& answers) {
    std::int64_t calls = 0;
    for (const auto& [rank, answer] : answers) {
      if (!answer.idle_after) return;
      calls += *answer.idle_after;
    }
    if (answers.empty() || calls <= calls_at_last_stall_) return;
    calls_at_last_stall_ = calls;
    std::string text = "no rank has made a call for " + format_duration(after_);
    const GlobalRank first = answers.begin()->first;
    if (const std::string line = context_.line_of(first, {}); !line.empty())
      text += fmt::format("\n  rank {} is at {}", first.value(), line);
    if (has_foreign_default_group()) text += fmt::format("\n  {}", kForeignDefaultGroup);
    report_warning(text);
  }

  Inquiry::Context context_;
  Duration after_;
  std::deque<std::string> findings_;
  std::int64_t calls_at_last_stall_ = -1;  ///< How many calls all ranks together had made.
};

}  // namespace

EarlyWarning::EarlyWarning(std::shared_ptr<Endpoint> endpoint, const Inquiry::Context& context,
                           std::shared_ptr<Recorder> recorder, Duration after)
    : endpoint_(std::move(endpoint)),
      recorder_(std::move(recorder)),
      after_(after),
      survey_(
          endpoint_, "warning", [this] { return reply_of(*recorder_, after_); },
          [warner = std::make_shared<Warner>(context, after)](const Replies& replies) {
            warner->consider(replies);
            return std::map<int, std::string>();
          }) {
  endpoint_->post([this] { check(); });
}

// This runs again when the oldest call or the present pause would reach the limit, so a rank wakes
// about once every `after_`.
void EarlyWarning::check() {
  constexpr Duration kShortestSleep(20);
  const auto wait = recorder_->longest_wait();
  const Idleness idleness = wait ? Idleness() : idleness_in(recorder_->history());
  const Duration age = wait ? wait->age : Duration(idleness.idle_ms);
  const bool is_due = age >= after_;
  if (is_due && wait && std::exchange(last_asked_about_, wait->id) != wait->id) ask_for_rounds(1);
  // A stall shows only once the last rank is due. A round that is under way may have taken that
  // rank's reply just before, so it asks for a second.
  if (is_due && !wait && std::exchange(last_idle_after_, idleness.last_call) != idleness.last_call)
    ask_for_rounds(2);
  endpoint_->post_after(std::max(is_due ? after_ : after_ - age, kShortestSleep),
                        [this] { check(); });
}

void EarlyWarning::ask_for_rounds(int count) {
  asking_.post([this, count] {
    try {
      for (int i = 0; i < count; ++i) survey_.next(Deadline(4 * endpoint_->silence_limit()));
    } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch): this rank has closed
    }
  });
}

}  // namespace rankmesh::detail
