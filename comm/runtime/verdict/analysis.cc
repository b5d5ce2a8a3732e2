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
  std::optional<BlockedMember>
      blocked;  ///< It is unset on an edge to a rank's node, whose own edges have it.
  Node* to;
};

/// The waits from a call to its cause, or once round the cycle that they lead to.
struct Path {
  std::size_t length = 0;
  const Node* last_shown = nullptr;  ///< The first of the path's last kShownAtEachEnd waits.
  std::shared_ptr<const RootCause> root_cause;
};

struct Node {
  GlobalRank rank;                      ///< One of the ranks that are in the call.
  const OpenCall* call;                 ///< It is null in a rank's node.
  std::int64_t present = 0;             ///< How many ranks have the call open.
  std::optional<RootCause> root_cause;  ///< A cause that lies with the call's own members.
  std::vector<Edge> edges;
  std::vector<std::pair<Node*, const Edge*>> waiters;

  bool settled = false;
  /// Once the node is settled, this leads towards the cause, unless the node has its own.
  const Edge* next = nullptr;
  std::size_t unsettled_edges = 0;

  std::optional<Path> path;
  bool visited = false;

  /// The wait that leads on from a call to the next call.
  [[nodiscard]] const Edge& step() const { return next->blocked ? *next : *next->to->next; }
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
    const RootCause& root_cause = *path.root_cause;
    return {
        root_cause.cause, root_cause.culprits,
        path.length == 0 ? root_cause.alone : describe_path(start, path) + root_cause.after_wait,
        root_cause.finding};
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
      if (call.awaited)
        found->edges.push_back({BlockedMember{rank, &call, false}, &node(rank, call)});
    }
    return *found;
  }

  /// Examining a call means looking at every member. A few ranks that run far ahead in a large
  /// group would multiply that cost. So where only a few ranks are in a group's collectives, only
  /// the earliest of those are examined. The later ones count as waiting for the last that was.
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
          from->edges.push_back({BlockedMember{last->rank, last->call, queued}, last});
          continue;
        }
        earlier.push_back(from);
      }
      Obstacles obstacles = find_obstacles(job_, index_, from->rank, call, describe_);
      from->root_cause = std::move(obstacles.root_cause);
      for (const GlobalRank rank : obstacles.waiting_elsewhere)
        from->edges.push_back({std::nullopt, &node_of_waiting(rank)});
      for (const BlockedMember& blocked : obstacles.queued)
        from->edges.push_back({blocked, &node(blocked.rank, *blocked.call)});
    }
  }

  /// Passing through a rank's node adds no wait to a path, so such a node goes to the queue's
  /// front.
  static void enqueue(std::deque<Node*>& queue, Node* node) {
    queue.insert(node->call == nullptr ? queue.begin() : queue.end(), node);
  }

  static Node* dequeue(std::deque<Node*>& queue) {
    Node* first = queue.front();
    queue.pop_front();
    return first;
  }

  /// Searches breadth first from the causes, so that each call gets its shortest path to one.
  void settle_lasting_causes() {
    std::deque<Node*> queue;
    for (const auto& [key, node] : calls_) {
      node->settled = node->root_cause && node->root_cause->lasting;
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

  /// Settles the calls from which no cycle can be reached, beginning with those that have no edge.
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
        if (!waiter->root_cause) waiter->next = edge;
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
      end->path = Path{
          0, end, std::make_shared<RootCause>(end->root_cause.value_or(all_entered(*end->call)))};
    } else if (!end->path) {
      const std::span cycle(std::ranges::find(way, end), way.end());
      const auto root_cause = std::make_shared<RootCause>(cycle_through(*end));
      const std::size_t hidden = cycle.size() - std::min(cycle.size(), kShownAtEachEnd);
      for (std::size_t i = 0; i < cycle.size(); ++i)
        cycle[i]->path = Path{cycle.size(), cycle[(i + hidden) % cycle.size()], root_cause};
    }
    for (Node* node : std::views::reverse(way)) {
      if (node->path) continue;
      const auto& [length, last_shown, root_cause] = node->step().to->path.value();
      node->path = Path{length + 1, length < kShownAtEachEnd ? node : last_shown, root_cause};
    }
    return start.path.value();
  }

  /// "rank 5 never entered A: it waits in B for rank 7, which waits in C"
  [[nodiscard]] std::string describe_path(const Node& start, const Path& path) const {
    const BlockedMember& first = start.step().blocked.value();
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
      const BlockedMember& blocked = node->step().blocked.value();
      text +=
          fmt::format(" for {}, which waits in {}", describe_(blocked.rank), blocked.call->name);
    }
    return text;
  }

  [[nodiscard]] RootCause cycle_through(const Node& start) const {
    std::set<GlobalRank> ranks;
    const Node* node = &start;
    do {
      ranks.insert(node->step().blocked.value().rank);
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
