#include "rankmesh/groups/control_plane.h"

#include <algorithm>
#include <utility>

#include "rankmesh/comm/runtime/verdict/status_encoding.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

/// How many ranks are in each state.
struct Census {
  int working = 0;
  int closing = 0;
  int silent = 0;
  int ended = 0;

  auto fields() { return std::tie(working, closing, silent, ended); }
};

std::map<int, std::string> take_census(const Replies& replies) {
  Census census;
  for (const auto& [rank, reply] : replies) {
    if (reply.state == PeerState::kAnswers) {
      ++(decode<bool>(reply.body) ? census.closing : census.working);
    } else {
      ++(reply.state == PeerState::kEnded ? census.ended : census.silent);
    }
  }
  std::map<int, std::string> results;
  for (const auto& [rank, reply] : replies) results[rank] = encode(census);
  return results;
}

/// One rank's part of the JobNews.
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
  const std::string result = encode(news);
  std::map<int, std::string> results;
  for (const auto& [rank, reply] : replies) results[rank] = result;
  return results;
}

/// A census costs every rank a little, so large jobs take fewer.
Duration census_period(int world_size) {
  return 500ms + Duration(world_size / 4);
}

DescribeRank describer_of(const std::shared_ptr<const Layout>& layout) {
  return [layout](GlobalRank rank) { return layout->describe(rank); };
}

Inquiry::Context with_lines(Inquiry::Context context,
                            const std::shared_ptr<StatusService>& status) {
  context.line_of = [status](GlobalRank rank) { return status->line_of(rank); };
  return context;
}

}  // namespace

ControlPlane::ControlPlane(const JoinedJob& joined, const RankAssignment& assignment,
                           const std::shared_ptr<const Layout>& layout, const Job& job,
                           const RuntimeSpec& runtime, std::function<RankReport()> own_report)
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
          endpoint, StatusService::Context{inquiry_context_, std::move(own_report),
                                           [layout] { return layout->plan(); }})),
      inquiry_(endpoint, with_lines(inquiry_context_, status_)),
      census_(
          endpoint, "census", [this] { return encode(closing_.load()); }, take_census),
      news_survey_(
          endpoint, "gpus",
          [this, &job] { return encode(RankNews{job.generation()->watch->failure(), has_left_}); },
          gather_news, std::bind_front(&ControlPlane::hear_news, this, std::cref(job))) {
  if (runtime.warn_after) {
    early_warning_.emplace(endpoint, with_lines(inquiry_context_, status_), recorder_,
                           *runtime.warn_after);
  }
}

void ControlPlane::start(std::function<void()> on_failure) {
  on_failure_ = std::move(on_failure);
  endpoint->start();
}

// Rounds of questions come faster than dumps are written, and one that has yet to start serves all.
void ControlPlane::react_to_failure() {
  if (!on_failure_ || reaction_waits_.exchange(true)) return;
  failure_queue_.post([this, react = on_failure_] {
    reaction_waits_ = false;
    react();
  });
}

Verdict ControlPlane::investigate(std::int64_t call) {
  Verdict verdict = inquiry_.investigate(call);
  failure_queue_.drain();
  return verdict;
}

void ControlPlane::request_news() {
  // A death is to be noticed within 2 seconds, however large the job is.
  const Duration period = std::min<Duration>(census_period(endpoint->world_size()), 1s);
  const auto now = Deadline::Clock::now();
  if (now - last_asked_for_news_.load() < period) return;
  last_asked_for_news_ = now;
  news_survey_.ask(Deadline(period));
}

// Another rank's question has served this one too.
void ControlPlane::hear_news(const Job& job, const std::string& result) {
  last_asked_for_news_ = Deadline::Clock::now();
  const auto news = decode<JobNews>(result);
  const std::shared_ptr<const Generation> generation = job.generation();
  if (news.failure) {
    react_to_failure();
    generation->watch->hear(*news.failure);
  }
  generation->ended->update(news.gone);
}

// A round that was under way may have passed this rank before its failure.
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
  for (Duration pause = 0ms; const auto result = census_.next(deadline, pause);) {
    if (const auto census = decode<Census>(*result); census.working + census.silent == 0) return;
    pause = std::min(std::chrono::ceil<Duration>(deadline.elapsed() / 3),
                     census_period(endpoint->world_size()));
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  // The endpoint has failed and said so. No more calls can come.
}

void ControlPlane::leave(bool failure) {
  try {
    departures_.set(std::to_string(endpoint->rank()), encode(recorder_->status()));
    has_left_ = true;
    if (store_host == GlobalRank(endpoint->rank())) wait_until_all_leave(failure);
    if (departures_.add("count", 1) == endpoint->world_size() - 1) departures_.set("all", "yes");
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The store is lost, and a job can do without it.
  }
  stop_answering();
  failure_queue_.drain();
}

void ControlPlane::stop_answering() {
  endpoint->stop();
  status_->stop();
  if (early_warning_) early_warning_->stop();
}

// Rounds are counted, not seconds, in case the whole job is suspended meanwhile.
void ControlPlane::wait_until_all_leave(bool failure) {
  constexpr Duration kStayAfterFailure = 4s;
  constexpr Duration kStayWhenJoint = 1s;
  const Duration period = census_period(endpoint->world_size());
  const Duration longest_silence = std::clamp<Duration>(timeout_, 2s, 10s);
  Deadline limit = failure ? Deadline(kStayAfterFailure) : Deadline::never();
  if (is_joint_) limit = Deadline(kStayWhenJoint);
  for (Duration silence = 0ms; silence < longest_silence && !limit.expired();) {
    if (departures_.poll("all", Deadline(std::min(period, limit.remaining())))) return;
    const auto result = census_.next(limit);
    if (!result) return;
    const auto [working, closing, silent, ended] = decode<Census>(*result);
    const bool alone = working + closing <= 1;
    if (alone && silent == 0) return;
    silence = alone ? silence + period + endpoint->silence_limit() : 0ms;
    if (limit.timeout() > kMaxTimeout && (silent > 0 || ended > departures_.add("count", 0)))
      limit = Deadline(timeout_);
  }
}

}  // namespace rankmesh::detail
