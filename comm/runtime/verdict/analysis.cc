// The calls in flight are the nodes of a graph, a collective being one node for all its members. An
// edge leads from a call, through a rank that has not come to it, to a call that holds that rank.

#include "rankmesh/comm/runtime/verdict/analysis.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <tuple>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/runtime/verdict/obstacles.h"

namespace rankmesh::detail {
namespace {

using OpenCall = RankStatus::OpenCall;

struct Node;

struct Edge {
  Hold hold;
  Node* to;
};

struct Node {
  GlobalRank rank;  ///< one that is in it
  const OpenCall* call;
  std::optional<Ending> ending;  ///< a cause among its own members
  std::vector<Edge> edges;
  std::vector<std::pair<Node*, const Edge*>> waiters;

  bool settled = false;
  const Edge* next = nullptr;  ///< once settled: towards the cause, unless that is `ending`
  std::size_t unsettled_edges = 0;
  std::optional<Verdict> verdict;
};

class WaitGraph {
 public:
  WaitGraph(const JobStatus& job, const DescribeRank& describe) : describe_(describe) {
    for (const auto& [rank, status] : job.ranks) {
      for (const OpenCall& call : status.calls) node(rank, call);
    }
    for (auto& [key, from] : nodes_) {
      Obstacles obstacles = find_obstacles(job, from.rank, *from.call, describe);
      from.ending = std::move(obstacles.ending);
      for (const Hold& hold : obstacles.holds)
        from.edges.push_back({hold, &node(hold.rank, *hold.call)});
      for (const Edge& edge : from.edges) edge.to->waiters.emplace_back(&from, &edge);
      from.unsettled_edges = from.edges.size();
    }
    settle_lasting_causes();
    settle_late_ranks();
    settle_cycles();
  }

  const Verdict& verdict(GlobalRank rank, const OpenCall& call) {
    Node& start = node(rank, call);
    if (!start.verdict) start.verdict = explain(start);
    return *start.verdict;
  }

 private:
  Node& node(GlobalRank rank, const OpenCall& call) {
    const GlobalRank owner = call.kind == OpenCall::Kind::kCollective ? call.others[0] : rank;
    return nodes_.try_emplace({call.stream, owner, call.sequence}, Node{rank, &call}).first->second;
  }

  /// Breadth first from the causes, so that each call gets its shortest way to one.
  void settle_lasting_causes() {
    std::deque<Node*> queue;
    for (auto& [key, node] : nodes_) {
      node.settled = node.ending && node.ending->lasting;
      if (node.settled) queue.push_back(&node);
    }
    for (; !queue.empty(); queue.pop_front()) {
      for (const auto& [waiter, edge] : queue.front()->waiters) {
        if (std::exchange(waiter->settled, true)) continue;
        waiter->next = edge;
        queue.push_back(waiter);
      }
    }
  }

  /// Peels off the calls from which no cycle can be reached.
  void settle_late_ranks() {
    std::deque<Node*> queue;
    for (auto& [key, node] : nodes_) {
      if (!node.settled && node.edges.empty()) queue.push_back(&node);
    }
    for (; !queue.empty(); queue.pop_front()) {
      queue.front()->settled = true;
      for (const auto& [waiter, edge] : queue.front()->waiters) {
        if (waiter->settled || --waiter->unsettled_edges > 0) continue;
        if (!waiter->ending) waiter->next = edge;
        queue.push_back(waiter);
      }
    }
  }

  void settle_cycles() {
    for (auto& [key, node] : nodes_) {
      if (node.settled) continue;
      node.next =
          &*std::ranges::find_if(node.edges, [](const Edge& edge) { return !edge.to->settled; });
    }
  }

  [[nodiscard]] Verdict explain(const Node& start) const {
    std::vector<const Node*> path;
    std::set<const Node*> seen;
    const Node* last = &start;
    for (; last->next != nullptr && seen.insert(last).second; last = last->next->to)
      path.push_back(last);
    const bool cycle = last->next != nullptr;
    const Ending ending =
        cycle ? cycle_through(*last) : last->ending.value_or(all_entered(*last->call));

    Verdict verdict{ending.cause, ending.culprits, "", ending.finding};
    if (path.empty()) {
      verdict.text = ending.alone;
    } else {
      verdict.text = describe_path(path) + ending.after_wait;
    }
    return verdict;
  }

  /// "rank 5 never entered A: it waits in B for rank 7, which waits in C"
  [[nodiscard]] std::string describe_path(const std::vector<const Node*>& path) const {
    constexpr std::size_t kShownAtEachEnd = 4;
    const Hold& first = path.front()->next->hold;
    std::string text =
        fmt::format(fmt::runtime(first.queued ? "{} has queued {} behind {}, which waits"
                                              : "{} never entered {}: it waits in {}"),
                    describe_(first.rank), path.front()->call->name, first.call->name);
    for (std::size_t i = 1; i < path.size(); ++i) {
      const Hold& hold = path[i]->next->hold;
      if (i < kShownAtEachEnd || i + kShownAtEachEnd >= path.size()) {
        text += fmt::format(" for {}, which waits in {}", describe_(hold.rank), hold.call->name);
      } else if (i == kShownAtEachEnd) {
        text += fmt::format(" and, through {} more waits,", path.size() - (2 * kShownAtEachEnd));
      }
    }
    return text;
  }

  [[nodiscard]] Ending cycle_through(const Node& start) const {
    std::set<GlobalRank> ranks;
    const Node* node = &start;
    do {
      ranks.insert(node->next->hold.rank);
      node = node->next->to;
    } while (node != &start);
    const std::vector<GlobalRank> members(ranks.begin(), ranks.end());
    const std::string finding =
        describe_all(members, describe_) + " wait for one another in a cycle";
    return {.cause = Verdict::Cause::kCycle,
            .culprits = first_culprits(members),
            .finding = finding,
            .after_wait = ". That is a deadlock: " + finding};
  }

  const DescribeRank& describe_;
  std::map<std::tuple<std::string, GlobalRank, std::int64_t>, Node> nodes_;
};

}  // namespace

Verdicts analyse(const JobStatus& job, const DescribeRank& describe) {
  WaitGraph graph(job, describe);
  Verdicts verdicts;
  for (const auto& [rank, status] : job.ranks) {
    for (const OpenCall& call : status.calls) verdicts[rank][call.id] = graph.verdict(rank, call);
  }
  return verdicts;
}

}  // namespace rankmesh::detail
