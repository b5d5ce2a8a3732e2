
#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/placement/cluster.h"
#include "rankmesh/topology/placement/crossing.h"
#include "rankmesh/topology/placement/nested_packing.h"
#include "rankmesh/topology/spec/group_options.h"

namespace rankmesh::detail {
namespace {

/// A union-find structure over the ranks from 0 to `world_size - 1`. Each rank starts in a set of
/// its own.
class DisjointSets {
 public:
  explicit DisjointSets(int world_size) : parent_(world_size) {
    std::iota(parent_.begin(), parent_.end(), 0);
  }

  /// Merges the sets that hold these two ranks.
  void unite(int one, int other) {
    const auto [low, high] = std::minmax({lowest(one), lowest(other)});
    parent_[high] = low;
  }

  /// Returns the lowest rank of the set that holds `rank`, which identifies that set.
  [[nodiscard]] int lowest(int rank) const {
    while (parent_[rank] != rank) rank = parent_[rank] = parent_[parent_[rank]];
    return rank;
  }

  /// Returns every set, each in ascending order, and ordered by their lowest ranks.
  [[nodiscard]] Sets sets() const {
    Sets sets(parent_.size());
    for (int rank = 0; rank < std::ssize(parent_); ++rank) sets[lowest(rank)].push_back(rank);
    std::erase(sets, std::vector<int>());
    return sets;
  }

 private:
  // For each rank, a lower rank of the same set. The lowest rank of a set is its own parent.
  mutable std::vector<int> parent_;
};

/// One boundary, with its nodes or domains, and the sets of ranks that must share one of those.
struct Level {
  Boundary boundary;
  Partition parts;
  DisjointSets together;
  std::vector<std::string> group_names;  ///< the groups that have united any ranks

  void keep_together(const GroupRule& rule) {
    if (summarize(rule, parts.world_size()).largest <= 1) return;
    group_names.push_back(rule.name);
    for_each_group(rule, parts.world_size(), [&](const Ranks& members) {
      const int one = members[0].value();
      for (const GlobalRank other : members) together.unite(one, other.value());
    });
  }

  void keep_together(const Level& inner) {
    group_names.insert(group_names.end(), inner.group_names.begin(), inner.group_names.end());
    for (int rank = 0; rank < parts.world_size(); ++rank)
      together.unite(rank, inner.together.lowest(rank));
  }

  [[nodiscard]] bool matters() const { return !group_names.empty(); }

  [[nodiscard]] bool holds(const std::vector<int>& order) const {
    for (int rank = 0; rank < std::ssize(order); ++rank) {
      if (parts.of(GlobalRank(order[rank])) != parts.of(GlobalRank(order[together.lowest(rank)])))
        return false;
    }
    return true;
  }
};

/// Formats a count for each size, as in "3 nodes of 8, 1 node of 4".
std::string tally(const std::map<int, int, std::greater<>>& counts, const char* noun) {
  constexpr std::size_t kMostShown = 6;
  std::vector<std::string> terms;
  for (const auto& [size, count] : counts)
    terms.push_back(fmt::format("{} {}{} of {}", count, noun, count == 1 ? "" : "s", size));
  terms.resize(std::min(terms.size(), kMostShown));
  return fmt::format("{}{}", fmt::join(terms, ", "), counts.size() > kMostShown ? ", ..." : "");
}

class Packer {
 public:
  Packer(const Spec& spec, const std::vector<GroupRule>& rules, const Placement& launched)
      : spec_(spec), launched_(launched) {
    for (const Boundary boundary : {Boundary::kDomain, Boundary::kNode}) {
      const std::optional<Partition>& parts = launched.parts(boundary);
      if (!parts) continue;
      Level& level = levels_.emplace_back(boundary, *parts, DisjointSets(parts->world_size()));
      for (const GroupRule& rule : rules) {
        if (!rule.follows_placement && resolve_options(spec, rule.name).boundary() == boundary)
          level.keep_together(rule);
      }
    }
    // Nodes are the outer level if a host's GPUs form several domains.
    if (!inner().parts.nests_in(outer().parts)) std::ranges::reverse(levels_);
  }

  std::vector<int> order() {
    std::vector<int> launched = Ranks::range(0, outer().parts.world_size()).to_vector();
    std::vector<int> by_location = launched_.ranks_by_location();
    // If `cluster` gives sizes, each node and domain should hold consecutive ranks. A split of the
    // `domain` group relies on that.
    const bool prefers_location_order = spec_.cluster.ranks_per_node ||
                                        spec_.cluster.ranks_per_domain ||
                                        std::ranges::none_of(levels_, &Level::matters);
    if (prefers_location_order && holds(by_location)) return by_location;
    if (holds(launched)) return launched;
    return holds(by_location) ? by_location : search(by_location);
  }

 private:
  // If there is only one level, it is both the outer and the inner one.
  Level& outer() { return levels_.front(); }
  Level& inner() { return levels_.back(); }

  [[nodiscard]] bool holds(const std::vector<int>& order) const {
    return std::ranges::all_of(levels_, [&](const Level& level) { return level.holds(order); });
  }

  std::vector<int> search(const std::vector<int>& by_location) {
    constexpr std::int64_t kMostSteps = 20'000'000;
    std::erase_if(levels_, [](const Level& level) { return !level.matters(); });
    if (!inner().parts.nests_in(outer().parts)) {
      refuse("the domains cut across the nodes, so it cannot respect both",
             "give all ranks of a host one domain");
    }
    if (levels_.size() > 1) outer().keep_together(inner());
    check_room(inner());
    if (levels_.size() > 1) check_room(outer());

    const auto part_of = [](const Level& level) {
      return [&level](int rank) { return level.parts.of(GlobalRank(rank)); };
    };
    const auto set_of = [](const Level& level) {
      return [&level](int rank) { return level.together.lowest(rank); };
    };
    SearchBudget budget{kMostSteps};
    auto order =
        pack_nested_sets(nested(Ranks::range(0, static_cast<int>(by_location.size())).to_vector(),
                                set_of(outer()), set_of(inner())),
                         nested(by_location, part_of(outer()), part_of(inner())), budget);
    if (order) return std::move(*order);
    std::vector<std::string> facts;
    for (const Level& level : levels_) facts.push_back(describe(level));
    refuse(fmt::format("{}: {}",
                       budget.is_spent() ? "the search gave up, as there are too many ways to try"
                                         : "no arrangement of the sets fills the machine exactly",
                       fmt::join(facts, "; ")),
           "use group sizes that divide one another and a node's size, or drop a `within`");
  }

  /// Groups `ranks` by two keys, each of which must be less than the number of ranks. Every set
  /// keeps the order of `ranks`.
  static NestedSets nested(const std::vector<int>& ranks, const auto& outer_key,
                           const auto& inner_key) {
    NestedSets all;
    std::vector<std::optional<std::size_t>> outer_index(ranks.size());
    std::vector<std::optional<std::size_t>> inner_index(ranks.size());
    const auto entry = [](auto& list, std::optional<std::size_t>& index) -> auto& {
      if (index) return list[*index];
      index = list.size();
      return list.emplace_back();
    };
    for (const int rank : ranks)
      entry(entry(all, outer_index[outer_key(rank)]), inner_index[inner_key(rank)]).push_back(rank);
    return all;
  }

  /// Throws if the sets obviously cannot fit. For each size of set, it counts how many units of
  /// that size the sets need and how many the parts can hold.
  void check_room(const Level& level) const {
    const Sets sets = level.together.sets();
    std::map<int, const std::vector<int>*, std::greater<>> examples;
    for (const std::vector<int>& set : sets) examples.emplace(set.size(), &set);
    for (const auto& [unit, example] : examples) {
      std::ptrdiff_t needed = 0;
      for (const std::vector<int>& set : sets) needed += std::ssize(set) / unit;
      std::ptrdiff_t room = 0;
      int uneven = 0;
      for (int part = level.parts.count(); part-- > 0;) {
        room += level.parts.members(part).size() / unit;
        if (level.parts.members(part).size() % unit != 0) uneven = part;
      }
      if (needed <= room) continue;
      refuse(fmt::format("{}, which have room for {} of the {} sets like {}; {} has {} ranks",
                         describe(level), room, needed, Ranks(*example).to_string(),
                         describe_part(launched_, level.boundary, uneven),
                         level.parts.members(uneven).size()),
             fmt::format(
                 "give each {} a multiple of {} ranks, make the groups smaller, or drop a `within`",
                 name_of(level.boundary), unit) +
                 unknown_domains_hint(launched_, level.boundary));
    }
  }

  static std::string describe(const Level& level) {
    std::map<int, int, std::greater<>> sets;
    std::map<int, int, std::greater<>> parts;
    for (const std::vector<int>& set : level.together.sets()) ++sets[static_cast<int>(set.size())];
    for (int part = 0; part < level.parts.count(); ++part)
      ++parts[level.parts.members(part).size()];
    return fmt::format("{} would need {} to lie in {}", fmt::join(level.group_names, " and "),
                       tally(sets, "set"), tally(parts, name_of(level.boundary)));
  }

  [[noreturn]] void refuse(const std::string& why, const std::string& fix) const {
    throw SpecError(spec_.where("cluster.placement"),
                    "`pack` finds no placement in which every `within` holds: " + why, fix);
  }

  const Spec& spec_;
  const Placement& launched_;
  std::vector<Level> levels_;  // the outer first
};

/// Returns whether each node and domain already holds consecutive ranks, and every `within` holds.
/// It does not have to visit every rank.
bool is_in_order(const Spec& spec, const std::vector<GroupRule>& rules,
                 const Placement& placement) {
  const auto is_consecutive = [&](Boundary boundary) {
    const std::optional<Partition>& parts = placement.parts(boundary);
    return !parts || parts->is_blocks();
  };
  const auto crosses = [&](const GroupRule& rule) {
    const std::optional<Boundary> boundary = resolve_options(spec, rule.name).boundary();
    return boundary && find_crossing(rule, placement, *boundary);
  };
  return std::ranges::all_of(kBoundaries, is_consecutive) && std::ranges::none_of(rules, crosses);
}

}  // namespace

Placement pack(const Spec& spec, const std::vector<GroupRule>& rules, const Placement& launched) {
  constexpr int kMostPacked = 1 << 20;
  if (spec.cluster.placement != ClusterSpec::Placing::kPack) return launched;
  const Placement found = with_planned_domains(spec, launched);
  if (is_in_order(spec, rules, found)) return launched;
  if ((found.nodes ? found.nodes : found.domains).value().world_size() > kMostPacked) {
    throw SpecError(spec.where("cluster.placement"),
                    fmt::format("`pack` must move ranks, but its limit is {} ranks", kMostPacked),
                    "leave it out, and order the mesh so that every `within` holds");
  }
  return launched.reordered(Ranks(Packer(spec, rules, found).order()));
}

}  // namespace rankmesh::detail
