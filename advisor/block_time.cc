#include "rankmesh/advisor/block_time.h"

#include "rankmesh/advisor/activations.h"
#include "rankmesh/advisor/kernels.h"
#include "rankmesh/advisor/network.h"
#include "rankmesh/advisor/parameters.h"

namespace rankmesh::advisor {
namespace {

class BlockTimer {
 public:
  BlockTimer(const Workload& workload, const Layout& layout)
      : workload_(workload),
        model_(workload.model),
        recipe_(workload.framework.recipe),
        overheads_(workload.framework.overheads),
        layout_(layout),
        kernels_(workload),
        weights_(workload, layout),
        tokens_(workload.tokens(layout)),
        own_tokens_(workload.own_tokens(layout)),
        tp_gather_(links(layout.tp, 1).all_gather(2 * tokens_ * model_.hidden)),
        core_(kernels_.attention(tokens_ * model_.heads / layout.tp)),
        qkv_(qkv_projection()),
        projections_(qkv_ +
                     linear(tokens_, model_.heads * model_.v_dim() / layout.tp, model_.hidden)) {}

  [[nodiscard]] BlockTime layer(bool has_experts) const {
    const double width = has_experts ? model_.experts->shared_ffn : model_.ffn;
    const Passes own_mlp = mlp(tokens_, width / layout_.tp);
    Passes compute = projections_ + core_ + own_mlp + norms_and_rotation();
    if (has_experts) compute = compute + routed_experts();
    const int parallel_blocks = width > 0 ? 2 : 1;
    const Passes tp = tp_time(parallel_blocks, projections_ + own_mlp,
                              qkv_ + mlp_expansion(tokens_, width / layout_.tp));
    const Passes cp = cp_time();
    const Passes ep = has_experts ? ep_time(compute) : Passes{};

    const double again = recomputed_share();
    const auto total = [&](const Passes& passes) {
      return passes.both() + (again * passes.forward);
    };
    const double launch_us = overheads_.layer_launch_us + (parallel_blocks * tp_launch_us()) +
                             (has_experts ? overheads_.experts_launch_us : 0);
    BlockTime time{total(compute), total(tp), total(cp), total(ep),
                   1e-6 * launch_us * (1 + (again / 2))};
    time.stall = 1e-6 * (has_experts ? (1 + again) * overheads_.routing_stall_us : 0);
    if (layout_.recompute == Recompute::kSelective) add_selection(time, has_experts, own_mlp, cp);
    return time;
  }

  [[nodiscard]] BlockTime embedding() const {
    // Its gradient is written whole in bf16, and then added to the fp32 one.
    return {.compute = kernels_.traffic((12 * weights_.embedding) + (8 * tokens_ * model_.hidden)),
            .tp = 2 * tp_gather_,
            .launch = 1e-6 * tp_launch_us() / 2};
  }

  [[nodiscard]] BlockTime head() const {
    const Passes product =
        kernels_.linear(tokens_, model_.hidden, weights_.vocab, Precision::kBf16);
    // Each copy of the logits is written once and read about three times.
    const double loss = overheads_.loss_traffic *
                        kernels_.traffic(4 * tokens_ * weights_.vocab * recipe_.bytes_per_logit);
    // The input is gathered for both passes, and its gradient is scattered. The loss has three
    // small all-reduces, each of which goes around the ring twice.
    return {.compute = product.both() + loss,
            .tp = (3 * tp_gather_) + (6 * tp_latency()),
            .launch = 1e-6 * ((overheads_.layer_launch_us / 2) + tp_launch_us())};
  }

 private:
  [[nodiscard]] GroupLinks links(int size, int stride) const {
    return {workload_, layout_.gpus(), size, stride};
  }

  [[nodiscard]] Passes linear(double tokens, double inputs, double outputs,
                              double count = 1) const {
    return kernels_.linear(tokens, inputs, outputs, recipe_.precision, count);
  }

  [[nodiscard]] Passes qkv_projection() const {
    const auto& latent = model_.latent;
    if (!latent) return linear(tokens_, model_.hidden, model_.qkv_width() / layout_.tp);
    const double heads = static_cast<double>(model_.heads) / layout_.tp;
    // Joining the rotary parts to the others copies the queries, keys and values.
    const double joined = 4 * tokens_ * model_.qkv_width() / layout_.tp;
    return linear(own_tokens_, model_.hidden, latent->q_rank) +
           linear(own_tokens_, model_.hidden, latent->kv_rank + latent->rope_dim) +
           linear(tokens_, latent->q_rank > 0 ? latent->q_rank : model_.hidden,
                  heads * model_.qk_dim()) +
           linear(tokens_, latent->kv_rank, heads * (latent->qk_dim + latent->v_dim)) +
           kernels_.elementwise(joined, joined);
  }

  [[nodiscard]] Passes activation_function(double units) const {
    return model_.gated_mlp ? kernels_.elementwise(6 * units, 10 * units)
                            : kernels_.elementwise(4 * units, 6 * units);
  }

  [[nodiscard]] Passes mlp_expansion(double tokens, double width, double count = 1) const {
    return linear(tokens, model_.hidden, (model_.gated_mlp ? 2 : 1) * width, count);
  }

  [[nodiscard]] Passes mlp(double tokens, double width, double count = 1) const {
    return mlp_expansion(tokens, width, count) + activation_function(count * tokens * width) +
           linear(tokens, width, model_.hidden, count);
  }

  /// Two norms and two residual additions, and the rotary embedding.
  [[nodiscard]] Passes norms_and_rotation() const {
    const double hidden = own_tokens_ * model_.hidden;
    const double common = (4 * tokens_ * model_.qkv_width() / layout_.tp) +
                          (recipe_.hidden_dropout ? 10 * hidden : 0);
    return kernels_.elementwise((20 * hidden) + common, (24 * hidden) + common);
  }

  [[nodiscard]] double tokens_per_expert() const {
    return own_tokens_ * model_.experts->top_k * layout_.etp / weights_.local_experts;
  }

  [[nodiscard]] Passes routed_experts() const {
    const Experts& experts = *model_.experts;
    // The tokens are sorted by rank and then by expert, and back again.
    const double sorting =
        overheads_.routing_traffic * kernels_.traffic(8 * dispatched_bytes(workload_, layout_));
    return kernels_.linear(own_tokens_, model_.hidden, experts.count, Precision::kBf16) +
           mlp(tokens_per_expert(), static_cast<double>(experts.ffn) / layout_.etp,
               weights_.local_experts) +
           Passes{sorting, sorting};
  }

  /// Each block gathers its input and scatters its output. In the backward pass, the collectives
  /// of its first product run beside that product. `first_products` are those of all the blocks.
  [[nodiscard]] Passes tp_time(int blocks, const Passes& products,
                               const Passes& first_products) const {
    const double pair = 2 * blocks * tp_gather_;
    const double regather = recipe_.sequence_parallel ? pair / 2 : 0;
    if (recipe_.overlap_tp) {
      return {exposed(workload_, pair, products.forward),
              exposed(workload_, pair + regather, products.backward)};
    }
    return {pair, regather + exposed(workload_, pair, first_products.backward)};
  }

  [[nodiscard]] double tp_latency() const { return links(layout_.tp, 1).all_gather(0); }

  /// The host's time for the collectives of one tensor-parallel block.
  [[nodiscard]] double tp_launch_us() const {
    if (layout_.tp == 1) return 0;
    // A slow call also holds the host up until it has been around the ring.
    const double slow = slow_call_us(workload_, layout_.gpus(), layout_.tp) +
                        (workload_.gpu.has_slow_calls ? 1e6 * tp_latency() : 0);
    return (recipe_.sequence_parallel ? 5 : 2) * (overheads_.call_launch_us + slow);
  }

  [[nodiscard]] Passes cp_time() const {
    if (layout_.cp == 1) return {};
    const GroupLinks group = links(layout_.cp, layout_.tp);
    const double bytes = 2 * tokens_ / layout_.tp;
    if (recipe_.cp_all_to_all) {
      const double moved = bytes * (model_.qkv_width() + (model_.heads * model_.v_dim()));
      // The tensors are reordered before and after each exchange.
      const double exchange = group.all_to_all(moved) + kernels_.elementwise(4 * moved, 0).forward;
      return {exchange, exchange};
    }
    const double queries = bytes * model_.heads * model_.qk_dim();
    const double ring = (layout_.cp - 1) * group.send((bytes * model_.qkv_width()) - queries);
    // Each step's partial result is merged into the output, and its gradients likewise.
    const double merged = (layout_.cp - 1) * 3 * queries;
    return Passes{exposed(workload_, ring, core_.forward),
                  exposed(workload_, 2 * ring, core_.backward)} +
           kernels_.elementwise(merged, merged);
  }

  [[nodiscard]] Passes ep_time(const Passes& compute) const {
    const int copies = recipe_.dispatch_by_domain ? model_.experts->top_k : 1;
    const double bytes = dispatched_bytes(workload_, layout_);
    const double one_way = links(layout_.ep, layout_.etp).all_to_all(bytes, copies) +
                           links(layout_.etp, 1).all_gather(bytes * layout_.etp);
    if (!recipe_.overlap_ep) return {2 * one_way, 2 * one_way};
    return {exposed(workload_, 2 * one_way, compute.forward),
            exposed(workload_, 2 * one_way, compute.backward)};
  }

  /// Returns the fraction of the layers whose whole forward pass runs twice.
  [[nodiscard]] double recomputed_share() const {
    if (layout_.recompute == Recompute::kFull) return 1;
    const bool halves =
        layout_.recompute == Recompute::kSelective && recipe_.selection.every_second_layer;
    return halves ? 0.5 : 0;
  }

  void add_selection(BlockTime& time, bool has_experts, const Passes& own_mlp,
                     const Passes& cp) const {
    const Recipe::Selection& selection = recipe_.selection;
    if (selection.attention) time.add({.compute = core_.forward, .cp = cp.forward}, 1);
    if (selection.latent_projection && model_.latent) time.compute += qkv_.forward;
    if (selection.dense_mlp && !has_experts)
      time.add({.compute = own_mlp.forward, .tp = 2 * tp_gather_}, 1);
    if (selection.expert_activation && has_experts) {
      time.compute +=
          activation_function(own_tokens_ * model_.experts->top_k * model_.experts->ffn).forward;
    }
  }

  const Workload& workload_;
  const Model& model_;
  const Recipe& recipe_;
  const Overheads& overheads_;
  const Layout& layout_;
  Kernels kernels_;
  LocalWeights weights_;
  double tokens_;
  double own_tokens_;
  double tp_gather_;  // one all-gather of a layer's input
  Passes core_;
  Passes qkv_;
  Passes projections_;  // qkv_ and the output's
};

}  // namespace

BlockTimes predict_block_times(const Workload& workload, const Layout& layout) {
  const BlockTimer timer(workload, layout);
  return {timer.layer(false), workload.model.experts ? timer.layer(true) : BlockTime{},
          timer.embedding(), timer.head()};
}

}  // namespace rankmesh::advisor
