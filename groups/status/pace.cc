#include "rankmesh/groups/status/pace.h"

#include <algorithm>
#include <array>

namespace rankmesh::detail {

Idleness idleness_in(const Recorder::History& history) {
  Deadline::Clock::time_point last_seen = history.generation_began;
  // The longest pause is ignored, since it may have been the start-up or an earlier stall.
  std::array<Deadline::Clock::duration, 2> longest{};
  for (const auto& call : history.calls) {
    if (call != history.calls.front())
      longest[1] = std::max(longest[1], call->started() - last_seen);
    if (longest[1] > longest[0]) std::swap(longest[0], longest[1]);
    last_seen = std::max(last_seen, call->is_open() ? call->started() : call->ended());
  }
  return {std::chrono::floor<Duration>(Deadline::Clock::now() - last_seen).count(),
          std::chrono::ceil<Duration>(longest[1]).count(),
          history.calls.empty() ? 0 : history.calls.back()->id};
}

std::vector<PaceSample> pace_in(const Recorder::History& history) {
  using std::chrono::microseconds;
  constexpr std::int64_t kMostSamples = 128;
  const auto now = Deadline::Clock::now();
  const auto oldest = std::max(history.generation_began, now - kOldestEvidence);

  std::vector<PaceSample> steps;  // What each call adds to the totals.
  WaitLedger ledger;
  for (const auto& call : history.calls) {
    // The time of an untimed call on the device is unknown, so only what follows it can be used.
    if (call->on_device && !call->timed) steps.clear();
    if (!call->has_completed() || call->started() < oldest || (call->on_device && !call->timed))
      continue;
    const std::chrono::nanoseconds before = ledger.waited();
    ledger.add(*call);
    const bool is_transfer = call->route && call->operation() != Operation::kCall;
    steps.push_back({std::chrono::floor<microseconds>(call->ended() - now).count(),
                     std::chrono::floor<microseconds>(ledger.waited() - before).count(),
                     is_transfer ? 1 : 0});
  }
  std::ranges::stable_sort(steps, {}, &PaceSample::time);

  const std::int64_t transfers = std::ranges::count(steps, 1, &PaceSample::transfers);
  const std::int64_t stride = 1 + (transfers / kMostSamples);
  std::vector<PaceSample> samples;
  for (PaceSample total; const PaceSample& step : steps) {
    total = {step.time, total.waited + step.waited, total.transfers + step.transfers};
    if (step.transfers > 0 && (transfers - total.transfers) % stride == 0) samples.push_back(total);
  }
  return samples;
}

}  // namespace rankmesh::detail
