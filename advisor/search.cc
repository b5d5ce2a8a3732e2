#include "rankmesh/advisor/search.h"

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/advisor/rules.h"

namespace rankmesh::advisor {
namespace {

constexpr int kShortestPiece = 2048;
constexpr int kLargestMicroBatch = 64;

/// Returns the fixed value if there is one, and otherwise the divisors of `number` up to `most`.
std::vector<int> choices(std::optional<int> fixed, int number, int most) {
  if (fixed) return {*fixed};
  std::vector<int> divisors = {1};
  for (int each = 2; each <= std::min(number, most); ++each) {
    if (number % each == 0) divisors.push_back(each);
  }
  return divisors;
}

/// Visits the layouts that a framework accepts, and records why it refuses the others.
class Enumerator {
 public:
  /// Returns false to end the enumeration.
  using Visit = std::function<bool(const Layout&, const Pipeline&)>;

  Enumerator(const Request& request, Visit visit)
      : workload_(request.workload),
        model_(request.workload.model),
        fixed_(request.fixed),
        gpus_(request.gpus),
        rules_(rules_of(workload_.framework, fixed_.uneven_stages)),
        rejections_(rules_.size()),
        visit_(std::move(visit)) {}

  /// Covers either the values of tp that fit into an NVLink domain, or the larger ones.
  void run(bool across_domains) {
    const bool has_cp = !workload_.runs_on(Framework::Kind::kNanotron);
    const int most_cp = has_cp ? workload_.seq_length / kShortestPiece : 1;
    for (const int tp : choices(fixed_.tp, gpus_, model_.heads)) {
      if ((tp > workload_.gpu.gpus_per_domain) != across_domains) continue;
      for (const int cp : choices(fixed_.cp, gpus_ / tp, most_cp)) {
        for (const int pp : choices(fixed_.pp, gpus_ / tp / cp, model_.layers)) {
          const int dp = gpus_ / tp / cp / pp;
          if (dp == 0 || tp * cp * pp * dp != gpus_ || fixed_.dp.value_or(dp) != dp) continue;
          has_grid_ = true;
          choose_chunks({.tp = tp, .pp = pp, .cp = cp, .dp = dp, .replicas = fixed_.replicas});
        }
      }
    }
  }

  [[nodiscard]] std::vector<Rejection> rejections() const {
    if (!has_grid_) {
      return {{.rule = "gpus",
               .reason =
                   fmt::format("no tp x cp x dp x pp with the fixed sizes makes {} GPUs", gpus_)}};
    }
    std::vector<Rejection> found = rejections_;
    std::erase_if(found, [](const Rejection& each) { return each.count == 0; });
    return found;
  }

 private:
  void choose_chunks(Layout layout) {
    const bool interleaves = layout.pp > 1 && !workload_.runs_on(Framework::Kind::kNanotron);
    const int most = fixed_.vpp.value_or(interleaves ? std::max(1, model_.layers / layout.pp) : 1);
    const std::vector<int> micro_batches =
        choices(fixed_.micro_batch, workload_.global_batch / layout.dp, kLargestMicroBatch);
    const int experts = model_.experts ? model_.experts->count : 1;
    const std::vector<int> eps = choices(fixed_.ep, experts, gpus_ / layout.pp);
    const std::vector<int> etps = choices(fixed_.etp, layout.tp, model_.experts ? layout.tp : 1);
    for (layout.vpp = fixed_.vpp.value_or(1); layout.vpp <= most; ++layout.vpp) {
      pipeline_.reset();
      for (const int ep : eps) {
        for (const int etp : etps) {
          for (const int micro_batch : micro_batches) {
            std::tie(layout.ep, layout.etp, layout.micro_batch) = std::tie(ep, etp, micro_batch);
            if (!has_ended_) choose_sharding(layout);
          }
        }
      }
    }
  }

  void choose_sharding(Layout layout) {
    if (fixed_.sharding) {
      layout.sharding = *fixed_.sharding;
      choose_recompute(layout);
      return;
    }
    for (const Sharding sharding : workload_.framework.shardings) {
      layout.sharding = sharding;
      choose_recompute(layout);
      // With nothing to share among, all kinds of sharding are the same.
      if (layout.dp * layout.cp == 1 && (!model_.experts || layout.edp() == 1)) return;
    }
  }

  void choose_recompute(Layout layout) {
    layout.recompute = fixed_.recompute.value_or(Recompute::kNone);
    if (!is_accepted(layout)) return;
    if (!pipeline_) pipeline_ = Pipeline::of(workload_, layout.pp, layout.vpp);
    for (const Recompute recompute : {Recompute::kNone, Recompute::kSelective, Recompute::kFull}) {
      const bool is_lacking =
          recompute == Recompute::kSelective && workload_.runs_on(Framework::Kind::kNanotron);
      if (fixed_.recompute.value_or(recompute) != recompute || is_lacking) continue;
      layout.recompute = recompute;
      has_ended_ = has_ended_ || !visit_(layout, *pipeline_);
    }
  }

  bool is_accepted(const Layout& layout) {
    for (std::size_t index = 0; index < rules_.size(); ++index) {
      const Rule& rule = rules_[index];
      if (!rule.is_broken(workload_, layout)) continue;
      if (Rejection& rejection = rejections_[index]; rejection.count++ == 0)
        rejection = {rule.name, 1, layout, rule.explain(workload_, layout)};
      return false;
    }
    return true;
  }

  const Workload& workload_;
  const Model& model_;
  const Fixed& fixed_;
  int gpus_;
  std::vector<Rule> rules_;
  std::vector<Rejection> rejections_;  // one for each rule
  Visit visit_;
  std::optional<Pipeline> pipeline_;  // for the present pp and vpp
  bool has_grid_ = false;
  bool has_ended_ = false;
};

/// Estimates are large, so this sorts their keys, and then moves each estimate once.
void rank(std::vector<Estimate>& estimates) {
  std::vector<std::tuple<bool, double, std::size_t>> keys;
  keys.reserve(estimates.size());
  for (const Estimate& each : estimates) {
    keys.emplace_back(!each.fits, each.fits ? each.time.total() : each.memory.fullest.total(),
                      keys.size());
  }
  std::ranges::sort(keys);
  for (std::size_t start = 0; start < keys.size(); ++start) {
    const Estimate first = estimates[start];
    std::size_t place = start;
    for (std::size_t from = 0; (from = std::exchange(std::get<2>(keys[place]), place)) != place;
         place = from)
      estimates[place] = from == start ? first : estimates[from];
  }
}

}  // namespace

Candidates search(const Request& request) {
  std::vector<Estimate> estimates;
  // Growing would take a third of a large search's time, and untouched pages cost nothing.
  estimates.reserve(1 << 19);
  int fitting = 0;
  Enumerator enumerator(request, [&](const Layout& layout, const Pipeline& pipeline) {
    fitting += estimates.emplace_back(estimate(request.workload, layout, pipeline)).fits ? 1 : 0;
    return true;
  });
  enumerator.run(/*across_domains=*/false);
  if (fitting == 0) enumerator.run(/*across_domains=*/true);
  rank(estimates);
  return {std::move(estimates), fitting, enumerator.rejections()};
}

bool any_fits(const Request& request) {
  bool found = false;
  Enumerator enumerator(request, [&](const Layout& layout, const Pipeline& pipeline) {
    found = fits(predict_memory(request.workload, layout, pipeline).fullest, request.workload.gpu);
    return !found;
  });
  for (const bool across_domains : {false, true}) enumerator.run(across_domains);
  return found;
}

}  // namespace rankmesh::advisor
