#include "rankmesh/advisor/step_time.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "rankmesh/advisor/block_time.h"
#include "rankmesh/advisor/kernels.h"
#include "rankmesh/advisor/network.h"
#include "rankmesh/advisor/parameters.h"

namespace rankmesh::advisor {
namespace {

/// The share of a micro-batch's time that its forward pass takes.
constexpr double kForwardShare = 1.0 / 3;
/// Adam reads and writes its three fp32 tensors, and the gradient is read for its norm, scaled,
/// read again and cleared.
constexpr double kOptimizerBytes = 46;

class StepTimer {
 public:
  StepTimer(const Workload& workload, const Layout& layout, const Pipeline& pipeline)
      : workload_(workload),
        layout_(layout),
        stages_(pipeline.stages()),
        times_(predict_block_times(workload, layout)),
        weights_(workload, layout),
        pp_links_(workload, layout.gpus(), layout.pp, layout.gpus() / layout.pp),
        micro_batches_(workload.micro_batches(layout)) {}

  [[nodiscard]] StepTime predict() const {
    const double transfers = pp_transfers();
    std::vector<double> periods;
    periods.reserve(stages_.size());
    Parameters heaviest;
    for (const Blocks& stage : stages_) {
      const BlockTime time = time_of(stage);
      periods.push_back(busy_time(time) + transfers);
      if (const Parameters held = weights_.of(stage); held.total() > heaviest.total())
        heaviest = held;
    }
    const auto [stage, bubble] = limiting_stage(periods);
    const BlockTime time = time_of(stages_[stage]);
    const double count = micro_batches_;
    const double updated =
        layout_.sharding == Sharding::kNone ? heaviest.total() : heaviest.shard(layout_);
    const Overheads& overheads = workload_.framework.overheads;
    return {.compute = count * time.compute,
            .host = (count * std::max(0.0, periods[stage] - transfers - time.on_gpu())) +
                    (1e-6 *
                     (overheads.step_us + slow_call_us(workload_, layout_.gpus(), layout_.gpus()))),
            .tp = count * time.tp,
            .cp = count * time.cp,
            .ep = count * time.ep,
            .pp = count * transfers,
            .dp = dp_time(heaviest, periods[stage]) + tied_embedding_time(),
            .bubble = bubble,
            .optimizer = overheads.optimizer_traffic *
                         Kernels(workload_).traffic(kOptimizerBytes * updated)};
  }

 private:
  [[nodiscard]] BlockTime time_of(const Blocks& blocks) const {
    BlockTime time;
    time.add(times_.dense_layer, blocks.dense_layers);
    time.add(times_.expert_layer, blocks.expert_layers);
    time.add(times_.embedding, blocks.embeddings);
    time.add(times_.head, blocks.heads);
    return time;
  }

  /// Returns how long a micro-batch takes, given that the host launches while the GPU computes.
  [[nodiscard]] double busy_time(const BlockTime& time) const {
    const Overheads& overheads = workload_.framework.overheads;
    const auto [shorter, longer] = std::minmax({time.on_gpu() + time.stall, time.launch});
    if (longer == 0) return 0;
    const double power = overheads.launch_sharpness;
    return longer * std::pow(1 + std::pow(shorter / longer, power), 1 / power);
  }

  /// Returns what a stage's transfers add to each micro-batch. Only an interleaved schedule runs
  /// them beside its computation.
  [[nodiscard]] double pp_transfers() const {
    const double both_ways =
        2 * pp_links_.send(2 * workload_.tokens(layout_) * workload_.model.hidden / layout_.tp);
    if (layout_.vpp == 1) return both_ways;
    return layout_.vpp * both_ways * workload_.framework.overheads.overlap_loss;
  }

  /// Returns the stage whose work and waiting take longest, and how long it waits. It waits for the
  /// earlier stages at both ends of the step. It also waits for the later ones, as far as the
  /// forward passes of its warm-up and the backward passes of its cool-down do not cover them.
  [[nodiscard]] std::pair<int, double> limiting_stage(const std::vector<double>& periods) const {
    double later = 0;
    for (const double period : periods) later += period;
    double earlier = 0;
    double longest = -1;
    std::pair<int, double> found;
    for (int stage = 0; stage < layout_.pp; ++stage) {
      const double period = periods[stage];
      later = std::max(0.0, later - period);
      const double cover = std::min(layout_.pp - stage - 1, micro_batches_ - 1) * period;
      const double uncovered = std::max(0.0, later - (kForwardShare * cover)) +
                               std::max(0.0, later - ((1 - kForwardShare) * cover));
      const double waiting = (earlier + std::min(later, uncovered)) / layout_.vpp;
      if (const double total = (micro_batches_ * period) + waiting; total > longest) {
        longest = total;
        found = {stage, waiting};
      }
      earlier += period;
    }
    return found;
  }

  /// Returns the time of gathering `bytes` for each parameter from the ranks that share it, in so
  /// many `calls`.
  [[nodiscard]] double gather_time(const Parameters& parameters, double bytes, double calls) const {
    const int gpus = layout_.gpus();
    const GroupLinks dense(workload_, gpus, layout_.dp * layout_.cp, layout_.tp);
    double time = dense.all_gather(bytes * parameters.dense / calls);
    if (parameters.experts > 0) {
      const GroupLinks experts(workload_, gpus, layout_.edp(), layout_.etp * layout_.ep);
      time += experts.all_gather(bytes * parameters.experts / calls);
    }
    return calls * time;
  }

  [[nodiscard]] double dp_time(const Parameters& parameters, double period) const {
    if (layout_.sharding == Sharding::kFsdp) return fsdp_time(parameters, period);
    const bool is_sharded = layout_.sharding == Sharding::kOptimizer;
    const bool is_nanotron = workload_.runs_on(Framework::Kind::kNanotron);
    // Under ZeRO, nanotron all-reduces whole gradients, and only after the backward pass.
    const double reduce = (is_sharded && !is_nanotron ? 1 : 2) *
                          gather_time(parameters, workload_.framework.recipe.bytes_per_gradient, 1);
    const double gather = is_sharded ? gather_time(parameters, 2, 1) : 0;
    const double layers = 1.0 * workload_.model.layers / layout_.pp;
    if (is_nanotron && is_sharded) {
      return reduce + gather +
             (1e-6 * workload_.framework.overheads.slice_launch_us * layers * (layout_.dp - 1));
    }
    if (!workload_.framework.recipe.overlap_dp) return reduce + gather;
    // Each of a layer's four matrices fills a bucket of its own.
    const double launch = 1e-6 * 4 * layers * slow_call_us(workload_, layout_.gpus(), layout_.dp);
    // With interleaving, all chunks but one finish a whole round of micro-batches early.
    const double window = period * std::max(1.0, (layout_.vpp - 1.0) / layout_.vpp * layout_.pp);
    return exposed(workload_, std::max(reduce, launch), (1 - kForwardShare) * window) +
           exposed(workload_, gather, kForwardShare * window);
  }

  /// FSDP gathers each layer for both passes of every micro-batch, and reduces its gradients. In a
  /// pipeline, torchtitan gathers and reduces once in a step.
  [[nodiscard]] double fsdp_time(const Parameters& parameters, double period) const {
    const double layers = std::max(1, workload_.model.layers / layout_.pp);
    const double gather = gather_time(parameters, 2, layers);
    const double reduce =
        gather_time(parameters, workload_.framework.recipe.bytes_per_gradient, layers);
    const bool is_once = workload_.runs_on(Framework::Kind::kTorchtitan) && layout_.pp > 1;
    const double each =
        exposed(workload_, gather, kForwardShare * period) +
        exposed(workload_, (is_once ? 0 : gather) + reduce, (1 - kForwardShare) * period) +
        ((gather + reduce) / layers);
    return (is_once ? 1 : micro_batches_) * each;
  }

  [[nodiscard]] double tied_embedding_time() const {
    return workload_.model.tied_embeddings ? pp_links_.send(4 * weights_.embedding) : 0;
  }

  const Workload& workload_;
  const Layout& layout_;
  const std::vector<Blocks>& stages_;
  BlockTimes times_;
  LocalWeights weights_;
  GroupLinks pp_links_;
  int micro_batches_;
};

}  // namespace

StepTime predict_step_time(const Workload& workload, const Layout& layout,
                           const Pipeline& pipeline) {
  return StepTimer(workload, layout, pipeline).predict();
}

}  // namespace rankmesh::advisor
