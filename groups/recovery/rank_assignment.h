#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/control/errors.h"
#include "rankmesh/topology/plan.h"

/// A *process* is numbered once and for all: first the ranks of generation 0, and then the spares.
/// A rank's *origin* is its number in generation 0, which only a shrink changes.
namespace rankmesh::detail {

/// Which process is which rank, as the job has decided. Its size is that of the changes so far.
struct RankAssignment {
  /// Of generation 0.
  static RankAssignment first(int world_size, int process_count,
                              std::optional<int> store_host = {});

  /// Both by rank.
  [[nodiscard]] std::vector<int> origins() const;
  [[nodiscard]] std::vector<int> processes() const;
  [[nodiscard]] int world_size() const { return first_size - static_cast<int>(dropped.size()); }
  [[nodiscard]] std::optional<GlobalRank> rank_of(int process) const;
  /// Those who decide on the next assignment: the ranks and the spares.
  [[nodiscard]] std::set<int> acceptors() const;
  [[nodiscard]] bool has_same_store(const RankAssignment& other) const {
    return store_host == other.store_host && store_port == other.store_port;
  }

  int serial = 0;  ///< counts the decisions, of which a refusal starts no generation
  int generation = 0;
  int last_shrink = 0;  ///< the generation that it began, in which the present collection was made
  int first_size = 1;
  std::map<int, int> replaced;  ///< processes, by origin
  std::set<int> dropped;        ///< origins
  std::vector<int> spares;
  std::vector<int> lost;           ///< ranks of the generation before
  std::optional<int> store_host;   ///< unless the store is the launcher's or the user's
  std::uint16_t store_port = 0;    ///< if the store has moved
  std::optional<Verdict> refusal;  ///< why everything else is as it was

  auto fields() {
    return std::tie(serial, generation, last_shrink, first_size, replaced, dropped, spares, lost,
                    store_host, store_port, refusal);
  }
  void validate() const;
};

/// What all processes have known since they met.
struct JobConfig {
  /// Throws SpecError if the ranks were not placed as the spec asks.
  [[nodiscard]] Plan plan_of(const RankAssignment& assignment) const;
  /// Where its ranks really run. In the plan, a spare has the place of the rank that it replaced.
  [[nodiscard]] Placement placement_of(const RankAssignment& assignment) const;

  Spec spec;
  Placement sites;  ///< by process
  RankAssignment first;
};

}  // namespace rankmesh::detail
