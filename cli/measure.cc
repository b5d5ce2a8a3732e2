#include "rankmesh/cli/measure.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include <ATen/ops/zeros.h>

namespace rankmesh::cli {
namespace {

at::Tensor tensor_of(std::int64_t bytes, const Group& group) {
  return at::zeros({(bytes + 3) / 4}, group.device());
}

double seconds_of(const auto& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_seconds(const Group& group, std::int64_t bytes, int rounds) {
  const at::Tensor tensor = tensor_of(bytes, group);
  std::vector<double> times(rounds);
  for (double& time : times) {
    time = seconds_of([&] {
      if (tensor.is_cpu()) {
        group.all_reduce(tensor);
      } else {
        group.all_reduce_async(tensor).synchronize();
      }
    });
  }
  std::ranges::sort(times);
  return times[rounds / 2];
}

/// Exchanges `bytes` in each direction with `partner` a few times, and returns the bandwidth of one
/// direction in GB/s. Both partners must call it.
///
/// A send ends once it is buffered, and a receive may find its data waiting. So the clock runs
/// over several exchanges, from one handshake to another.
double measure_exchange(const Group& group, int partner, std::int64_t bytes) {
  constexpr int kExchanges = 4;
  const at::Tensor sent = tensor_of(bytes, group);
  const at::Tensor received = tensor_of(bytes, group);
  const auto exchange = [&](std::int64_t count) {
    group
        .exchange_async({Transfer::send(sent.narrow(0, 0, count), partner),
                         Transfer::recv(received.narrow(0, 0, count), partner)})
        .synchronize();
  };
  exchange(sent.numel());  // The first exchange connects the two ranks.
  exchange(1);
  const double seconds = seconds_of([&] {
    for (int turn = 0; turn < kExchanges; ++turn) exchange(sent.numel());
    exchange(1);
  });
  return static_cast<double>(kExchanges * bytes) / seconds / 1e9;
}

/// A busy machine slows any rank now and then, so the suspects are timed again, up to a few times.
PairTimings time_pairs(const ProcessGroupCollection& pgs, const std::vector<Pairing>& pairings,
                       std::int64_t bytes) {
  constexpr int kChances = 4;
  const int self = pgs.rank().value();
  // On GPUs, a link at half its width must be reported. On the CPU, the scheduler alone can halve
  // the speed, so the threshold is lower.
  PairTimings timings{std::vector<double>(pgs.world_size()), pgs.device().is_cpu() ? 0.33 : 0.6};
  std::vector<double>& best = timings.best_gbps;
  std::vector<bool> timed(pgs.world_size(), true);
  for (int chance = 0; chance < kChances && std::ranges::count(timed, true) > 0; ++chance) {
    double own = best[self];
    for (const Pairing& pairing : pairings) {
      pgs.world().cpu().barrier();
      const int partner = pairing[self];
      if (partner != kNobody && (timed[self] || timed[partner]))
        own = std::max(own, measure_exchange(pgs.world(), partner, bytes));
    }
    // Only suspects keep their new times. Their partners have the machine almost to themselves, and
    // would raise the median.
    best = pgs.world().cpu().all_gather_object(timed[self] ? own : best[self]);
    timed = timings.suspects();
  }
  return timings;
}

}  // namespace

Speed measure(const Group& group, std::int64_t bytes) {
  const double on_each_link = 2.0 * (group.size() - 1) / group.size() * static_cast<double>(bytes);
  return {median_seconds(group, 4, 9) * 1e6, on_each_link / median_seconds(group, bytes, 3) / 1e9};
}

std::vector<SlowRanks> find_slow_ranks(const ProcessGroupCollection& pgs, std::int64_t bytes) {
  const Placement& placement = pgs.plan().placement();
  std::vector<SlowRanks> all_slow;
  for (const LinkScope scope :
       {LinkScope::kInNode, LinkScope::kInDomain, LinkScope::kAcrossDomains}) {
    const std::vector<Pairing> pairings = pairings_for(placement, scope);
    if (pairings.empty()) continue;
    std::ranges::move(
        blame_slow_ranks(placement, scope, pairings, time_pairs(pgs, pairings, bytes)),
        std::back_inserter(all_slow));
  }
  return all_slow;
}

}  // namespace rankmesh::cli
