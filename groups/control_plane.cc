#include "rankmesh/groups/control_plane.h"

#include <algorithm>
#include <utility>

#include "rankmesh/comm/runtime/verdict/status_encoding.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

/// Returns the outcome of a survey in which every rank gets the same `result`.
std::map<int, std::string> same_for_all(const Replies& replies, const std::string& result) {
  std::map<int, std::string> results;
  for (const auto& [rank, reply] : replies) results[rank] = result;
  return results;
}

/// How many ranks are in each state.
struct RankCounts {
  int working = 0;
  int closing = 0;
  int silent = 0;
  int ended = 0;

  auto fields() { return std::tie(working, closing, silent, ended); }
};

std::map<int, std::string> count_ranks(const Replies& replies) {
  RankCounts counts;
  for (const auto& [rank, reply] : replies) {
    if (reply.state == PeerState::kEnded) {
      ++counts.ended;
    } else if (reply.state != PeerState::kAnswers) {
      ++counts.silent;
    } else if (decode<bool>(reply.body)) {
      ++counts.closing;
    } else {
      ++counts.working;
    }
  }
  return same_for_all(replies, encode(counts));
}

/// What one rank contributes to the JobNews.
struct RankNews {
  std::optional<GpuFailure> failure;
  bool has_left = false;

  auto fields() { return std::tie(failure, has_left); }
};

std::map<int, std::string> gather_news(const Replies& replies) {
  JobNews news;
  std::vector<int> gone;
  for (const auto& [rank, reply] : replies) {
    const bool answers = reply.state == PeerState::kAnswers;
    const RankNews report = answers ? decode<RankNews>(reply.body) : RankNews();
    if (!news.failure) news.failure = report.failure;
    if (report.has_left || reply.state == PeerState::kEnded) gone.push_back(rank);
  }
  news.gone = Ranks(std::move(gone));
  return same_for_all(replies, encode(news));
}

/// Returns the time between surveys. Each costs every rank a little, so large jobs run them less
/// often.
Duration survey_period(int world_size) {
  return 500ms + Duration(world_size / 4);
}

DescribeRank describer_of(const std::shared_ptr<const JobLayout>& layout) {
  return [layout](GlobalRank rank) { return layout->describe(rank); };
}

Inquiry::Context with_lines(Inquiry::Context context,
                            const std::shared_ptr<StatusService>& status) {
  context.line_of = std::bind_front(&StatusService::line_of, status);
  return context;
}

}  // namespace

ControlPlane::ControlPlane(const JoinedJob& joined, const RankAssignment& assignment,
                           const std::shared_ptr<const JobLayout>& layout, const Job& job,
                           const RuntimeSpec& runtime, std::function<RankReport()> own_report,
                           std::function<void(JobReport&)> complete_report)
    : endpoint(joined.endpoint->for_generation(assignment.generation, assignment.processes())),
      connect_barrier(std::make_shared<ConnectBarrier>(endpoint, describer_of(layout))),
      store_host(assignment.store_host ? assignment.rank_of(*assignment.store_host) : std::nullopt),
      departures_(
          joined.keys.under("left" + std::to_string(assignment.generation)).until(Deadline(0ms))),
      is_joint_(joined.is_joint),
      timeout_(runtime.timeout),
      recorder_(job.recorder),
      inquiry_context_{describer_of(layout), store_host,
                       [this] {
                         react_to_failure();
                         return recorder_->status();
                       },
                       [left = departures_](int rank) { return left.find(std::to_string(rank)); }},
      status_(std::make_shared<StatusService>(
          endpoint,
          StatusService::Context{inquiry_context_, std::move(own_report),
                                 [layout] { return layout->plan(); }, std::move(complete_report)})),
      inquiry_(endpoint, with_lines(inquiry_context_, status_)),
      closing_survey_(
          endpoint, "closing", [this] { return encode(closing_.load()); }, count_ranks),
      news_survey_(
          endpoint, "gpus",
          [this, &job] { return encode(RankNews{job.generation()->watch->failure(), has_left_}); },
          gather_news, std::bind_front(&ControlPlane::receive_news, this, std::cref(job))) {
  if (runtime.warn_after) {
    early_warning_.emplace(endpoint, with_lines(inquiry_context_, status_), recorder_,
                           *runtime.warn_after);
  }
}

void ControlPlane::start(std::function<void()> on_failure) {
  // Dumps are named by rank, so those of joined jobs would overwrite each job's own.
  if (!is_joint_) on_failure_ = std::move(on_failure);
  endpoint->start();
}

// Requests can arrive faster than dumps are written. A dump that is queued and has not started will
// cover this request too.
void ControlPlane::react_to_failure() {
  if (!on_failure_ || reaction_is_queued_.exchange(true)) return;
  failure_queue_.post([this, react = on_failure_] {
    reaction_is_queued_ = false;
    react();
  });
}

Verdict ControlPlane::investigate(std::int64_t call) {
  Verdict verdict = inquiry_.investigate(call);
  failure_queue_.drain();
  return verdict;
}

void ControlPlane::request_dumps(std::int64_t call) {
  if (on_failure_) investigate(call);
}

void ControlPlane::request_news() {
  // A death must be noticed within 2 seconds, however large the job is.
  const Duration period = std::min<Duration>(survey_period(endpoint->world_size()), 1s);
  const auto now = Deadline::Clock::now();
  if (now - last_asked_for_news_.load() < period) return;
  last_asked_for_news_ = now;
  news_survey_.ask(Deadline(period));
}

// This also runs for rounds that other ranks asked for, which saves this rank from asking.
void ControlPlane::receive_news(const Job& job, const std::string& result) {
  last_asked_for_news_ = Deadline::Clock::now();
  const auto news = decode<JobNews>(result);
  const std::shared_ptr<const Generation> generation = job.generation();
  if (news.failure) {
    react_to_failure();
    generation->watch->hear(*news.failure);
  }
  generation->ended->update(news.gone);
}

// A round that was already under way may have taken this rank's report before the failure, so this
// repeats until the result includes a failure.
void ControlPlane::announce_gpu_failure() try {
  for (const Deadline deadline(3 * endpoint->silence_limit());
       const auto result = news_survey_.next(deadline);) {
    if (decode<JobNews>(*result).failure) return;
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  // The endpoint has stopped, because the job has regrouped or this rank has closed.
}

std::optional<RankStatus> ControlPlane::last_status(GlobalRank rank) try {
  const std::optional<std::string> status = inquiry_context_.last_status(rank.value());
  return status ? std::optional(decode<RankStatus>(*status)) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

void ControlPlane::wait_until_all_close(const Deadline& deadline) try {
  if (is_joint_) return;
  for (Duration pause = 0ms; const auto result = closing_survey_.next(deadline, pause);) {
    if (const auto counts = decode<RankCounts>(*result); counts.working + counts.silent == 0)
      return;
    pause = std::min(std::chrono::ceil<Duration>(deadline.elapsed() / 3),
                     survey_period(endpoint->world_size()));
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  // The endpoint has failed, and has already reported that. No more remote calls can arrive.
}

void ControlPlane::leave(bool failure) {
  try {
    departures_.set(std::to_string(endpoint->rank()), encode(recorder_->status()));
    has_left_ = true;
    if (store_host == GlobalRank(endpoint->rank())) wait_until_all_leave(failure);
    if (departures_.add("count", 1) == endpoint->world_size() - 1) departures_.set("all", "yes");
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The store is lost. That is not an error here, because a running job can do without it.
  }
  stop_answering();
  failure_queue_.drain();
}

void ControlPlane::stop_answering() {
  endpoint->stop();
  status_->stop();
  if (early_warning_) early_warning_->stop();
}

// Silence is measured in survey rounds and not by the clock, in case all of the job's processes are
// paused meanwhile.
void ControlPlane::wait_until_all_leave(bool failure) {
  constexpr Duration kStayAfterFailure = 4s;
  constexpr Duration kStayWhenJoint = 1s;
  const Duration period = survey_period(endpoint->world_size());
  const Duration longest_silence = std::clamp<Duration>(timeout_, 2s, 10s);
  Deadline limit = failure ? Deadline(kStayAfterFailure) : Deadline::never();
  if (is_joint_) limit = Deadline(kStayWhenJoint);
  for (Duration silence = 0ms; silence < longest_silence && !limit.expired();) {
    if (departures_.poll("all", Deadline(std::min(period, limit.remaining())))) return;
    const auto result = closing_survey_.next(limit);
    if (!result) return;
    const auto [working, closing, silent, ended] = decode<RankCounts>(*result);
    const bool alone = working + closing <= 1;
    if (alone && silent == 0) return;
    silence = alone ? silence + period + endpoint->silence_limit() : 0ms;
    if (limit.timeout() > kMaxTimeout && (silent > 0 || ended > departures_.add("count", 0)))
      limit = Deadline(timeout_);
  }
}

}  // namespace rankmesh::detail
