// Measures one rank's share of planning a reshard among 1,024 ranks. The messages that it would
// receive from the other ranks are computed beforehand, so nothing crosses a network.

#include <malloc.h>

#include <fstream>

#include <fmt/format.h>

#include "rankmesh/bench/samples.h"
#include "rankmesh/reshard/planner.h"

namespace rankmesh::bench {
namespace {

using detail::reshard::Box;
using detail::reshard::Holding;
using detail::reshard::Messages;
using detail::reshard::Planner;

constexpr int kPlanningRanks = 1024;
constexpr int kTensorParallel = 8;

/// Returns one part of each tensor. No two tensors have the same shape. Sources are split by rows,
/// and targets by rows and by columns alternately, as tensor parallelism does.
std::vector<Holding> shards_of(int tensors, int parts, int part, bool is_target) {
  std::vector<Holding> shards;
  for (std::int64_t tensor = 0; tensor < tensors; ++tensor) {
    const Shape shape = {4096 + (1024 * (tensor % 8)), 4096 + (8 * tensor)};
    const int dim = is_target ? static_cast<int>(tensor % 2) : 0;
    Box box = Box::whole(shape);
    box.begin[dim] = shape[dim] / parts * part;
    box.end[dim] = shape[dim] / parts * (part + 1);
    shards.push_back(
        {fmt::format("model.layers.{}.self_attn.proj_{}.weight", tensor / 8, tensor % 8), shape,
         at::kBFloat16, box});
  }
  return shards;
}

/// One rank that plans a move from FSDP over all ranks to 128 replicas of tp 8.
struct PlanningRank {
  PlanningRank(int rank, std::vector<Holding> sources, std::vector<Holding> targets)
      : group{"world", Ranks::range(0, kPlanningRanks), rank},
        sources(std::move(sources)),
        targets(std::move(targets)),
        planner(group, this->sources, this->targets) {}

  detail::GroupInfo group;
  std::vector<Holding> sources;
  std::vector<Holding> targets;
  Planner planner;
};

/// The messages that the measured rank receives in each round of planning.
struct Inbox {
  Messages offers, layouts, demands, requests;
};

std::vector<Holding> sources_of(int tensors, int rank) {
  return shards_of(tensors, kPlanningRanks, rank, /*is_target=*/false);
}

std::vector<Holding> targets_of(int tensors, int rank) {
  return shards_of(tensors, kTensorParallel, rank % kTensorParallel, /*is_target=*/true);
}

/// Returns the rank that has the most planning to do, and its inbox. Each tensor is coordinated by
/// its home, the rank that its name hashes to, so this is the home of the most tensors.
std::pair<int, Inbox> busiest_inbox(int tensors) {
  std::vector<Messages> offers(kPlanningRanks);
  for (int rank = 0; rank < kPlanningRanks; ++rank) {
    for (int home = 0;
         std::string& offer : PlanningRank(rank, sources_of(tensors, rank), {}).planner.offer())
      offers[home++].push_back(std::move(offer));
  }
  const auto busiest =
      std::ranges::max_element(offers, {}, [](const Messages& in) { return in[0].size(); });
  const auto measured = static_cast<int>(busiest - offers.begin());
  Inbox inbox{.offers = *busiest};
  for (int home = 0; home < kPlanningRanks; ++home)
    inbox.layouts.push_back(PlanningRank(home, {}, {}).planner.lay_out(offers[home]));

  // The sources have no replicas, so ranks with the same targets send the same messages.
  for (int rank = 0; rank < kTensorParallel; ++rank) {
    PlanningRank other(rank, {}, targets_of(tensors, rank));
    inbox.demands.assign(kPlanningRanks, other.planner.demand(inbox.layouts));
    inbox.requests.push_back(other.planner.request(inbox.demands)[measured]);
  }
  for (int rank = kTensorParallel; rank < kPlanningRanks; ++rank)
    inbox.requests.push_back(inbox.requests[rank % kTensorParallel]);
  return {measured, std::move(inbox)};
}

double status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  double kib = 0;
  for (std::string word; status >> word && word != field;) continue;
  status >> kib;
  return kib * 1024;
}

}  // namespace

Samples reshard_planning(int tensors) {
  const auto [rank, inbox] = busiest_inbox(tensors);
  Samples samples;
  for (int turn = 0; turn < 5; ++turn) {
    malloc_trim(0);
    std::ofstream("/proc/self/clear_refs") << 5;  // Resets the peak resident size.
    const double before = status_bytes("VmRSS:");
    samples["time"].push_back(seconds_of([&, rank = rank, &inbox = inbox] {
      PlanningRank self(rank, sources_of(tensors, rank), targets_of(tensors, rank));
      // Copy the incoming messages, since a real rank would have to hold them too.
      Messages sent = self.planner.offer();
      sent = {self.planner.lay_out(Messages(inbox.offers))};
      sent = {self.planner.demand(inbox.layouts)};
      sent = self.planner.request(Messages(inbox.demands));
      sent.clear();
      if (self.planner.finish(inbox.requests).sends.size() != kPlanningRanks)
        throw Error("the plan is not what was expected");
    }));
    samples["memory"].push_back(status_bytes("VmHWM:") - before);
  }
  return samples;
}

}  // namespace rankmesh::bench
