#include "rankmesh/topology/mesh/megatron_sizes.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/spec/factor.h"

namespace rankmesh::detail {
namespace {

/// Leaves out gtp and egtp unless the spec gives them. Few meshes do, and the messages for all
/// others are clearer without them.
Product product(std::vector<Factor> factors) {
  std::erase_if(factors,
                [](const Factor& each) { return each.name.ends_with("gtp") && !each.given(); });
  return Product(std::move(factors));
}

class Resolver {
 public:
  Resolver(const Spec& spec, bool is_named)
      : spec_(spec),
        is_named_(is_named),
        tp_(factor("tp", spec.mesh.tp)),
        cp_(factor("cp", spec.mesh.cp)),
        pp_(factor("pp", spec.mesh.pp)),
        ep_(factor("ep", spec.mesh.ep)),
        etp_(spec.mesh.etp ? factor("etp", spec.mesh.etp)
                           : Factor{"etp", tp_.value, "defaulted to tp", "mesh.etp"}),
        gtp_(factor("gtp", spec.mesh.gtp)),
        egtp_(factor("egtp", spec.mesh.egtp)),
        vpp_(factor("vpp", spec.mesh.vpp)),
        instances_(factor("optimizer_instances", spec.mesh.optimizer_instances)),
        expert_instances_(
            spec.mesh.expert_optimizer_instances
                ? factor("expert_optimizer_instances", spec.mesh.expert_optimizer_instances)
                : instances_) {}

  [[nodiscard]] Mesh::Sizes resolve(std::optional<int> launched) const {
    const Factor world = world_size(launched);
    const Factor dp = remainder("dp", world, product({tp_, cp_, gtp_, pp_}));
    check_given_dp(world, dp);
    const Factor edp = remainder("edp", world, product({etp_, ep_, egtp_, pp_}));
    check_instances(product({dp, cp_}), edp);
    check_hcp();
    if (vpp_.value > 1 && pp_.value == 1) {
      fail(vpp_, fmt::format("{} needs a pipeline, but there is only {}", vpp_.text(), pp_.text()),
           "set pp to 2 or more, or leave vpp out");
    }
    return {.world = world.value,
            .tp = tp_.value,
            .cp = cp_.value,
            .pp = pp_.value,
            .dp = dp.value,
            .ep = ep_.value,
            .etp = etp_.value,
            .edp = edp.value,
            .vpp = vpp_.value,
            .optimizer_instances = instances_.value,
            .expert_optimizer_instances = expert_instances_.value,
            .gtp = gtp_.value,
            .egtp = egtp_.value};
  }

 private:
  [[noreturn]] void fail(const Factor& at, const std::string& problem,
                         const std::string& fix) const {
    throw SpecError(spec_.where(at.path), problem, fix);
  }

  [[nodiscard]] Factor factor(const std::string& name, std::optional<int> value) const {
    return factor_at(spec_, "mesh." + name, value);
  }

  [[nodiscard]] Factor world_size(std::optional<int> launched) const {
    if (const auto known = known_world(spec_, launched, is_named_)) return *known;

    // Without a number for dp either, the job is the smallest that the sizes allow.
    std::vector<Product> needs = {product({tp_, cp_, gtp_, pp_, factor("dp", spec_.mesh.dp)})};
    if (!spec_.mesh.dp) {
      needs.push_back(product({tp_, pp_, instances_}));
      needs.push_back(
          product({tp_, gtp_, pp_, factor("min_dynamic_cp", spec_.mesh.min_dynamic_cp)}));
      needs.push_back(product({etp_, ep_, egtp_, pp_, expert_instances_}));
    }
    std::int64_t world = 1;
    for (const Product& need : needs) {
      world = std::lcm<std::int64_t>(world, need.value());
      if (world > kMaxWorldSize) {
        fail(need.factor_to_blame(1),
             fmt::format("the mesh needs more than the limit of {} ranks: {}", kMaxWorldSize,
                         need.text()),
             "use smaller sizes");
      }
    }
    return {is_named_ ? "size" : "world_size", static_cast<int>(world),
            spec_.mesh.dp ? needs[0].names() : "the smallest that fits"};
  }

  /// The size of the axis that takes what `others` leave of the world.
  [[nodiscard]] Factor remainder(const std::string& name, const Factor& world,
                                 const Product& others) const {
    if (world.value % others.value() == 0)
      return {name, world.value / others.value(), "what remains"};

    const bool expert = name == "edp";
    const Factor& blamed = others.factor_to_blame(world.value);
    const bool changes_etp =
        expert && !etp_.given() && others.largest_fitting_value(etp_, world.value);
    const Factor& changed = changes_etp ? etp_ : blamed;
    std::string fix = "choose sizes whose product divides the world size";
    if (const auto value = others.largest_fitting_value(changed, world.value)) {
      fix = fmt::format("set `{}: {}`", changed.name, *value);
    }
    if (others.value() <= kMaxWorldSize)
      fix += fmt::format(", or use a multiple of {} ranks", others.value());
    if (const auto nearest = nearest_sizes(spec_, world.value); !nearest.empty())
      fix += fmt::format("\n  the nearest sizes that fit {} ranks: {}", world.value,
                         fmt::join(nearest, " or "));
    fail(blamed,
         fmt::format("the {} grid does not fit: {}, which does not divide {}",
                     expert ? "expert" : "dense", others.text(), world.text()),
         fix);
  }

  void check_given_dp(const Factor& world, const Factor& remaining) const {
    if (spec_.mesh.dp.value_or(remaining.value) == remaining.value) return;
    const Factor dp = factor("dp", spec_.mesh.dp);
    fail(
        dp,
        fmt::format("{}, which is not {}", product({tp_, cp_, gtp_, pp_, dp}).text(), world.text()),
        fmt::format("set `dp: {}` or `dp: auto`", remaining.value));
  }

  void check_instances(const Product& dp_cp, const Factor& edp) const {
    const Factor& most = std::ranges::max(instances_, expert_instances_, {}, &Factor::value);
    const Factor& shards = std::ranges::max(gtp_, egtp_, {}, &Factor::value);
    if (most.value > 1 && shards.value > 1) {
      fail(most, fmt::format("Megatron cannot have both {} and {}", most.text(), shards.text()),
           "leave one of the two out");
    }
    if (dp_cp.value() % instances_.value == 0 && edp.value % expert_instances_.value == 0) return;
    const std::string experts =
        fmt::format("{} after {}", edp.text(), product({etp_, ep_, egtp_, pp_}).text());
    if (expert_instances_.name == instances_.name) {
      check_divides(instances_, std::gcd(dp_cp.value(), edp.value),
                    fmt::format("both {} and {}", dp_cp.text(), experts));
    } else {
      check_divides(instances_, dp_cp.value(), dp_cp.text());
      check_divides(expert_instances_, edp.value, experts);
    }
  }

  void check_divides(const Factor& part, int whole, const std::string& text) const {
    if (whole % part.value == 0) return;
    fail(part, fmt::format("{} must divide {}", part.text(), text),
         fmt::format("set {} to a divisor of {}", part.name, whole));
  }

  void check_hcp() const {
    if (spec_.mesh.hcp.empty()) return;
    if (spec_.mesh.hcp.size() > kMaxLevels) {
      throw SpecError(spec_.where("mesh.hcp"),
                      fmt::format("hcp has more than the limit of {} levels", kMaxLevels),
                      "leave out levels of size 1");
    }
    std::vector<Factor> factors;
    for (const int size : spec_.mesh.hcp)
      factors.push_back(factor(fmt::format("hcp.{}", factors.size()), size));
    const Product levels(factors);
    if (levels.value() == cp_.value) return;
    throw SpecError(
        spec_.where("mesh.hcp"),
        fmt::format("the hcp levels must multiply to {}, but {}", cp_.text(), levels.text()),
        fmt::format("set `cp: {}`, or change the levels", levels.value()));
  }

  const Spec& spec_;
  bool is_named_;
  Factor tp_, cp_, pp_, ep_, etp_, gtp_, egtp_, vpp_, instances_, expert_instances_;
};

}  // namespace

Mesh::Sizes resolve_sizes(const Spec& spec, std::optional<int> launched_world_size, bool is_named) {
  return Resolver(spec, is_named).resolve(launched_world_size);
}

std::vector<int> dynamic_cp_sizes(const Spec& spec, const Mesh::Sizes& sizes) {
  const int least = spec.mesh.min_dynamic_cp.value_or(1);
  const SourceLocation where = spec.where("mesh.min_dynamic_cp");
  if (!spec.mesh.dynamic_cp.value_or(false)) {
    if (least == 1) return {};
    throw SpecError(where, "min_dynamic_cp needs dynamic context parallelism",
                    "set `dynamic_cp: true`, or leave min_dynamic_cp out");
  }
  const int whole = sizes.dp * sizes.cp;
  std::vector<int> all;
  for (int size = 1; size < whole && whole % size == 0; size *= 2) all.push_back(size);
  all.push_back(whole);
  const auto first = std::ranges::find(all, least);
  if (first == all.end()) {
    throw SpecError(where,
                    fmt::format("min_dynamic_cp {} is neither dp {} x cp {} = {}, nor a power of "
                                "two that divides it",
                                least, sizes.dp, sizes.cp, whole),
                    fmt::format("use one of {}", fmt::join(all, ", ")));
  }
  return {first, all.end()};
}

}  // namespace rankmesh::detail
