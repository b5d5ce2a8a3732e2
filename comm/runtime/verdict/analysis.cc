// The calls in flight are the nodes of a graph, a collective being one node for all its members. An
// edge leads from a call, through a rank that has not come to it, to a call that holds that rank.
// A rank that waits elsewhere is a node too, between the calls that miss it and those that it
// awaits. So the edges, and all the work here, grow no faster than the calls and their members.

#include "rankmesh/comm/runtime/verdict/analysis.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <tuple>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/runtime/verdict/obstacles.h"

namespace rankmesh::detail {
namespace {

using OpenCall = RankStatus::OpenCall;

struct Node;

struct Edge {
  std::optional<Hold> hold;  ///< none on an edge to a rank's node, whose own edges have them
  Node* to;
};

/// The waits from a call to its cause, or once round the cycle that they lead to.
struct Path {
  std::size_t length = 0;
  const Node* last_shown = nullptr;  ///< the first of its last kShownAtEachEnd waits
  std::shared_ptr<const Ending> ending;
};

struct Node {
  GlobalRank rank;               ///< one that is in the call
  const OpenCall* call;          ///< null in a rank's node
  std::int64_t present = 0;      ///< how many ranks have the call open
  std::optional<Ending> ending;  ///< a cause among its own members
  std::vector<Edge> edges;
  std::vector<std::pair<Node*, const Edge*>> waiters;

  bool settled = false;
  const Edge* next = nullptr;  ///< once settled: towards the cause, unless that is `ending`
  std::size_t unsettled_edges = 0;

  std::optional<Path> path;
  bool visited = false;

  /// The wait that leads on from a call to the next call.
  [[nodiscard]] const Edge& step() const { return next->hold ? *next : *next->to->next; }
};

constexpr std::size_t kShownAtEachEnd = 4;

class WaitGraph {
 public:
  WaitGraph(const JobStatus& job, const DescribeRank& describe)
      : job_(job), index_(job), describe_(describe) {
    for (const auto& [rank, status] : job.ranks) {
      for (const OpenCall& call : status.calls) ++node(rank, call).present;
    }
    add_edges();
    for (Node& from : nodes_) {
      for (const Edge& edge : from.edges) edge.to->waiters.emplace_back(&from, &edge);
      from.unsettled_edges = from.edges.size();
    }
    settle_lasting_causes();
    settle_late_ranks();
    settle_cycles();
  }

  Verdict verdict(GlobalRank rank, const OpenCall& call) {
    Node& start = node(rank, call);
    const Path& path = path_from(start);
    const Ending& ending = *path.ending;
    return {ending.cause, ending.culprits,
            path.length == 0 ? ending.alone : describe_path(start, path) + ending.after_wait,
            ending.finding};
  }

 private:
  Node& node(GlobalRank rank, const OpenCall& call) {
    const GlobalRank owner = call.kind == OpenCall::Kind::kCollective ? call.others[0] : rank;
    Node*& found = calls_[{call.stream, owner, call.sequence}];
    if (found == nullptr) found = &nodes_.emplace_back(Node{rank, &call});
    return *found;
  }

  Node& node_of_waiting(GlobalRank rank) {
    Node*& found = waiting_ranks_[rank];
    if (found != nullptr) return *found;
    found = &nodes_.emplace_back(Node{rank, nullptr});
    for (const OpenCall& call : job_.ranks.at(rank).calls) {
      if (call.awaited) found->edges.push_back({Hold{rank, &call, false}, &node(rank, call)});
    }
    return *found;
  }

  /// To examine a call costs a look at every member. A few ranks that run far ahead in a large
  /// group would multiply that, so of a group's collectives that so few are in, only the earliest
  /// are examined. The later ones wait for the last of those.
  void add_edges() {
    constexpr std::int64_t kMembersPerPresent = 64;
    constexpr std::size_t kMostExamined = 8;
    std::map<std::pair<std::string_view, GlobalRank>, std::vector<Node*>> examined;
    for (const auto& [key, from] : calls_) {
      const OpenCall& call = *from->call;
      if (call.kind == OpenCall::Kind::kCollective &&
          call.others.size() > kMembersPerPresent * from->present) {
        std::vector<Node*>& earlier = examined[{call.stream, call.others[0]}];
        if (earlier.size() == kMostExamined) {
          Node* last = earlier.back();
          const bool queued = index_.find(last->rank, call.stream, call.sequence) != nullptr;
          from->edges.push_back({Hold{last->rank, last->call, queued}, last});
          continue;
        }
        earlier.push_back(from);
      }
      Obstacles obstacles = find_obstacles(job_, index_, from->rank, call, describe_);
      from->ending = std::move(obstacles.ending);
      for (const GlobalRank rank : obstacles.waiting_elsewhere)
        from->edges.push_back({std::nullopt, &node_of_waiting(rank)});
      for (const Hold& hold : obstacles.queued)
        from->edges.push_back({hold, &node(hold.rank, *hold.call)});
    }
  }

  /// A rank's node is no wait of its own, so it goes ahead of the calls in the queue.
  static void enqueue(std::deque<Node*>& queue, Node* node) {
    queue.insert(node->call == nullptr ? queue.begin() : queue.end(), node);
  }

  static Node* dequeue(std::deque<Node*>& queue) {
    Node* first = queue.front();
    queue.pop_front();
    return first;
  }

  /// Breadth first from the causes, so that each call gets its shortest way to one.
  void settle_lasting_causes() {
    std::deque<Node*> queue;
    for (const auto& [key, node] : calls_) {
      node->settled = node->ending && node->ending->lasting;
      if (node->settled) queue.push_back(node);
    }
    while (!queue.empty()) {
      for (const auto& [waiter, edge] : dequeue(queue)->waiters) {
        if (std::exchange(waiter->settled, true)) continue;
        waiter->next = edge;
        enqueue(queue, waiter);
      }
    }
  }

  /// Peels off the calls from which no cycle can be reached.
  void settle_late_ranks() {
    std::deque<Node*> queue;
    for (const auto& [key, node] : calls_) {
      if (!node->settled && node->edges.empty()) queue.push_back(node);
    }
    while (!queue.empty()) {
      Node* node = dequeue(queue);
      node->settled = true;
      for (const auto& [waiter, edge] : node->waiters) {
        if (waiter->settled || --waiter->unsettled_edges > 0) continue;
        if (!waiter->ending) waiter->next = edge;
        enqueue(queue, waiter);
      }
    }
  }

  void settle_cycles() {
    for (Node& node : nodes_) {
      if (node.settled) continue;
      node.next =
          &*std::ranges::find_if(node.edges, [](const Edge& edge) { return !edge.to->settled; });
    }
  }

  /// Also gives every call on the way its path, so that no wait is followed twice.
  const Path& path_from(Node& start) const {
    std::vector<Node*> way;
    Node* end = &start;
    for (; !end->path && end->next != nullptr && !std::exchange(end->visited, true);
         end = end->step().to)
      way.push_back(end);

    if (!end->path && end->next == nullptr) {
      end->path =
          Path{0, end, std::make_shared<Ending>(end->ending.value_or(all_entered(*end->call)))};
    } else if (!end->path) {
      const std::span cycle(std::ranges::find(way, end), way.end());
      const auto ending = std::make_shared<Ending>(cycle_through(*end));
      const std::size_t hidden = cycle.size() - std::min(cycle.size(), kShownAtEachEnd);
      for (std::size_t i = 0; i < cycle.size(); ++i)
        cycle[i]->path = Path{cycle.size(), cycle[(i + hidden) % cycle.size()], ending};
    }
    for (Node* node : std::views::reverse(way)) {
      if (node->path) continue;
      const auto& [length, last_shown, ending] = node->step().to->path.value();
      node->path = Path{length + 1, length < kShownAtEachEnd ? node : last_shown, ending};
    }
    return start.path.value();
  }

  /// "rank 5 never entered A: it waits in B for rank 7, which waits in C"
  [[nodiscard]] std::string describe_path(const Node& start, const Path& path) const {
    const Hold& first = start.step().hold.value();
    std::string text =
        fmt::format(fmt::runtime(first.queued ? "{} has queued {} behind {}, which waits"
                                              : "{} never entered {}: it waits in {}"),
                    describe_(first.rank), start.call->name, first.call->name);
    const std::size_t shown = std::min(path.length, 2 * kShownAtEachEnd);
    const Node* node = &start;
    for (std::size_t i = 1; i < shown; ++i) {
      node = node->step().to;
      if (i == kShownAtEachEnd && shown < path.length) {
        text += fmt::format(" and, through {} more waits,", path.length - shown);
        node = path.last_shown;
      }
      const Hold& hold = node->step().hold.value();
      text += fmt::format(" for {}, which waits in {}", describe_(hold.rank), hold.call->name);
    }
    return text;
  }

  [[nodiscard]] Ending cycle_through(const Node& start) const {
    std::set<GlobalRank> ranks;
    const Node* node = &start;
    do {
      ranks.insert(node->step().hold.value().rank);
      node = node->step().to;
    } while (node != &start);
    const std::vector<GlobalRank> members(ranks.begin(), ranks.end());
    const std::string finding =
        describe_all(members, describe_) + " wait for one another in a cycle";
    return {.cause = Verdict::Cause::kCycle,
            .culprits = first_culprits(members),
            .finding = finding,
            .after_wait = ". That is a deadlock: " + finding};
  }

  const JobStatus& job_;
  OpenCallIndex index_;
  const DescribeRank& describe_;
  std::deque<Node> nodes_;
  std::map<std::tuple<std::string_view, GlobalRank, std::int64_t>, Node*> calls_;
  std::map<GlobalRank, Node*> waiting_ranks_;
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
