#include "rankmesh/groups/status/early_warning.h"

#include <deque>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/runtime/verdict/status_encoding.h"
#include "rankmesh/control/log.h"

namespace rankmesh::detail {
namespace {

/// A rank's reply to the survey: its encoded status, and then the id and name of the call that has
/// waited too long, if there is one.
using LongWait = std::tuple<std::string, std::int64_t, std::string>;

Survey::Decide warn_once(const Inquiry::Context& context, Duration after) {
  constexpr std::size_t kMostRemembered = 64;
  return [=, findings = std::make_shared<std::deque<std::string>>()](Replies replies) {
    std::map<GlobalRank, LongWait> waits;
    for (auto& [rank, reply] : replies) {
      if (reply.state != PeerState::kAnswers) continue;
      reply.body = std::get<0>(waits[GlobalRank(rank)] = decode<LongWait>(reply.body));
    }
    Verdicts verdicts = Inquiry::judge(Inquiry::job_status(replies, context), context);
    for (const auto& [rank, wait] : waits) {
      const auto& [status, id, name] = wait;
      const auto found = verdicts[rank].find(id);
      if (found == verdicts[rank].end()) continue;
      const Verdict& verdict = found->second;
      if (std::ranges::count(*findings, verdict.finding) > 0) continue;
      if (findings->size() == kMostRemembered) findings->pop_front();
      findings->push_back(verdict.finding);
      report_warning(fmt::format("{} has waited in {} for {}\n  verdict: {}",
                                 context.describe(rank), name, format_duration(after),
                                 verdict.text));
    }
    return std::map<int, std::string>();
  };
}

}  // namespace

EarlyWarning::EarlyWarning(std::shared_ptr<Endpoint> endpoint, const Inquiry::Context& context,
                           std::shared_ptr<Recorder> recorder, Duration after)
    : endpoint_(std::move(endpoint)),
      recorder_(std::move(recorder)),
      after_(after),
      survey_(
          endpoint_, "warning",
          [this] {
            const auto wait = recorder_->longest_wait();
            const bool is_long = wait && wait->age >= after_;
            return encode(LongWait(encode(recorder_->status()), is_long ? wait->id : 0,
                                   is_long ? wait->name : ""));
          },
          warn_once(context, after)) {
  endpoint_->post([this] { check(); });
}

// This runs again when the oldest call would reach the limit, so an idle rank wakes only once every
// `after_`.
void EarlyWarning::check() {
  constexpr Duration kShortestSleep(20);
  const auto wait = recorder_->longest_wait();
  const bool is_due = wait && wait->age >= after_;
  if (is_due && std::exchange(last_asked_about_, wait->id) != wait->id) {
    asking_.post([this] {
      try {
        survey_.next(Deadline(4 * endpoint_->silence_limit()));
      } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch): this rank has closed
      }
    });
  }
  const Duration sleep = wait && !is_due ? after_ - wait->age : after_;
  endpoint_->post_after(std::max(sleep, kShortestSleep), [this] { check(); });
}

}  // namespace rankmesh::detail
