#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "rankmesh/control/errors.h"
#include "rankmesh/topology/plan.h"

/// A *process* keeps one number for its whole life: the ranks of generation 0 come first, and then
/// the spares. A rank's *origin* is the number that the rank had in generation 0. It differs from
/// the rank's current number only after a shrink, which renumbers the ranks that are left.
namespace rankmesh::detail {

/// Says which process is which rank, as the job has decided. It stores only the changes since
/// generation 0, so it stays small in a large job.
struct RankAssignment {
  /// Returns the assignment of generation 0.
  static RankAssignment first(int world_size, int process_count,
                              std::optional<int> store_host = {});

  /// These return the origin, and the process, of each rank.
  [[nodiscard]] std::vector<int> origins() const;
  [[nodiscard]] std::vector<int> processes() const;
  [[nodiscard]] int world_size() const { return first_size - static_cast<int>(dropped.size()); }
  [[nodiscard]] std::optional<GlobalRank> rank_of(int process) const;
  /// Returns the processes that decide on the next assignment, which are the ranks and the spares.
  [[nodiscard]] std::set<int> acceptors() const;
  [[nodiscard]] bool has_same_store(const RankAssignment& other) const {
    return store_host == other.store_host && store_port == other.store_port;
  }

  int serial = 0;  ///< Counts the decisions, including refusals, which start no generation.
  int generation = 0;
  int last_shrink = 0;          ///< The generation in which the current collection was made.
  int first_size = 1;           ///< The world size of generation 0.
  std::map<int, int> replaced;  ///< The process that now has each replaced rank, by origin.
  std::set<int> dropped;        ///< The origins of the ranks that shrinking has removed.
  std::vector<int> spares;
  std::vector<int> lost;           ///< The lost ranks, as the generation before numbered them.
  std::optional<int> store_host;   ///< Unset if the store is the launcher's or the user's.
  std::uint16_t store_port = 0;    ///< Zero unless the store has moved.
  std::optional<Verdict> refusal;  ///< If set, why this decision changed nothing else.

  auto fields() {
    return std::tie(serial, generation, last_shrink, first_size, replaced, dropped, spares, lost,
                    store_host, store_port, refusal);
  }
  /// Throws MalformedMessage if a decoded assignment is impossible.
  void validate() const;
};

/// What all processes have known since the rendezvous. It never changes.
struct JobConfig {
  /// Returns the plan of the assignment's generation. Throws SpecError if the ranks were not placed
  /// as the spec asks.
  [[nodiscard]] Plan plan_of(const RankAssignment& assignment) const;
  /// Returns where the assignment's ranks really run. The plan differs in that it gives a spare the
  /// place of the rank that it replaced.
  [[nodiscard]] Placement placement_of(const RankAssignment& assignment) const;

  Spec spec;
  Placement sites;  ///< Where each process runs.
  RankAssignment first;
};

}  // namespace rankmesh::detail
