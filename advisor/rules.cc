#include "rankmesh/advisor/rules.h"

#include <algorithm>
#include <cstdint>

#include <fmt/format.h>

namespace rankmesh::advisor {
namespace {

/// One number that must divide another. Each is named by the words before it.
struct Division {
  const char* divisor_is;
  std::int64_t divisor;
  const char* number_is;
  std::int64_t number;
};

template <auto DivisionOf>
Rule must_divide(const char* name, bool concerns_batch = false) {
  return {name,
          [](const Workload& workload, const Layout& layout) {
            const Division division = DivisionOf(workload, layout);
            return division.number % division.divisor != 0;
          },
          [](const Workload& workload, const Layout& layout) {
            const auto [divisor_is, divisor, number_is, number] = DivisionOf(workload, layout);
            return fmt::format("{} = {} does not divide {}, {}", divisor_is, divisor, number_is,
                               number);
          },
          concerns_batch};
}

Division heads_by_tp(const Workload& workload, const Layout& layout) {
  return {"tp", layout.tp, "the number of attention heads", workload.model.heads};
}

Division kv_heads_by_tp(const Workload& workload, const Layout& layout) {
  const Model& model = workload.model;
  return {"tp", layout.tp, "the number of key-value heads", model.latent ? 0 : model.kv_heads};
}

Division ffn_by_tp(const Workload& workload, const Layout& layout) {
  return {"tp", layout.tp, "the MLP's width", workload.model.ffn};
}

Division vocab_by_tp(const Workload& workload, const Layout& layout) {
  return {"tp", layout.tp, "the vocabulary's size", workload.model.vocab};
}

Division shared_ffn_by_tp(const Workload& workload, const Layout& layout) {
  const auto& experts = workload.model.experts;
  return {"tp", layout.tp, "the shared experts' width", experts ? experts->shared_ffn : 0};
}

Division expert_ffn_by_etp(const Workload& workload, const Layout& layout) {
  const auto& experts = workload.model.experts;
  return {"etp", layout.etp, "an expert's width", experts ? experts->ffn : 0};
}

Division experts_by_ep(const Workload& workload, const Layout& layout) {
  const auto& experts = workload.model.experts;
  return {"ep", layout.ep, "the number of experts", experts ? experts->count : 1};
}

Division stage_by_experts(const Workload& /*workload*/, const Layout& layout) {
  return {"etp x ep", std::int64_t{layout.etp} * layout.ep, "the number of GPUs in a stage",
          layout.gpus() / layout.pp};
}

/// Context parallelism gives each rank two pieces of the sequence, to even out causal attention.
Division sequence_by_ranks(const Workload& workload, const Layout& layout) {
  const bool has_pieces = layout.cp > 1 || workload.runs_on(Framework::Kind::kTorchtitan);
  return {has_pieces ? "tp x 2 x cp" : "tp",
          std::int64_t{layout.tp} * layout.cp * (has_pieces ? 2 : 1), "the sequence length",
          workload.seq_length};
}

Division batch_by_ranks(const Workload& workload, const Layout& layout) {
  return {"dp x micro-batch", std::int64_t{layout.dp} * layout.micro_batch, "the global batch",
          workload.global_batch};
}

Division layers_by_chunks(const Workload& workload, const Layout& layout) {
  return {layout.vpp > 1 ? "pp x vpp" : "pp", std::int64_t{layout.pp} * layout.vpp,
          "the number of layers", workload.model.layers};
}

Division micro_batches_by_pp(const Workload& workload, const Layout& layout) {
  return {"with interleaving, pp", layout.vpp > 1 ? layout.pp : 1, "the number of micro-batches",
          workload.micro_batches(layout)};
}

/// Returns how many layers an even split of the model would have too many.
std::int64_t missing_layers(const Workload& workload, const Layout& layout) {
  const std::int64_t chunks = std::int64_t{layout.pp} * layout.vpp;
  return (chunks - (workload.model.layers % chunks)) % chunks;
}

/// The fewest micro-batches that the 1F1B schedules of torch and of nanotron accept.
int fewest_micro_batches(const Workload& workload, const Layout& layout) {
  if (workload.runs_on(Framework::Kind::kMegatron)) return 1;
  return layout.pp - (workload.runs_on(Framework::Kind::kNanotron) ? 1 : 0);
}

std::vector<Rule> common_rules() {
  return {must_divide<heads_by_tp>("heads"),
          must_divide<kv_heads_by_tp>("kv_heads"),
          must_divide<ffn_by_tp>("ffn"),
          must_divide<shared_ffn_by_tp>("shared_ffn"),
          must_divide<expert_ffn_by_etp>("expert_ffn"),
          must_divide<experts_by_ep>("experts"),
          must_divide<stage_by_experts>("expert_grid"),
          must_divide<sequence_by_ranks>("sequence", /*concerns_batch=*/true),
          must_divide<batch_by_ranks>("batch", /*concerns_batch=*/true),
          {"vpp",
           [](const Workload&, const Layout& layout) { return layout.vpp > 1 && layout.pp == 1; },
           [](const Workload&, const Layout& layout) {
             return fmt::format("vpp = {} needs a pipeline, and pp is 1", layout.vpp);
           }},
          {"stages",
           [](const Workload& workload, const Layout& layout) {
             return std::int64_t{layout.pp} * layout.vpp > workload.model.layers;
           },
           [](const Workload& workload, const Layout& layout) {
             return fmt::format("pp x vpp = {} is more than the number of layers, {}",
                                std::int64_t{layout.pp} * layout.vpp, workload.model.layers);
           }},
          {"sharding",
           [](const Workload& workload, const Layout& layout) {
             return std::ranges::count(workload.framework.shardings, layout.sharding) == 0;
           },
           [](const Workload& workload, const Layout& layout) {
             return fmt::format("the profile of {} does not have the sharding `{}`",
                                workload.framework.name, name_of(layout.sharding));
           }}};
}

std::vector<Rule> megatron_rules(bool uneven_stages) {
  const Rule nearly_even = {
      "layers",
      [](const Workload& workload, const Layout& layout) {
        return missing_layers(workload, layout) > 3;
      },
      [](const Workload& workload, const Layout& layout) {
        return fmt::format(
            "pp x vpp = {} does not divide the number of layers, {}, even if the "
            "embedding and the head count as 3 more",
            layout.pp * layout.vpp, workload.model.layers);
      }};
  return {uneven_stages ? nearly_even : must_divide<layers_by_chunks>("layers"),
          {"fsdp",
           [](const Workload&, const Layout& layout) {
             return layout.sharding == Sharding::kFsdp && layout.pp > 1;
           },
           [](const Workload&, const Layout& layout) {
             return fmt::format(
                 "rankmesh offers Megatron's FSDP only without a pipeline, and pp is {}",
                 layout.pp);
           }}};
}

std::vector<Rule> torchtitan_rules() {
  return {{"etp",
           [](const Workload& workload, const Layout& layout) {
             return workload.model.experts && layout.etp != layout.tp &&
                    (layout.etp != 1 || layout.ep == 1);
           },
           [](const Workload&, const Layout& layout) {
             return fmt::format(
                 "torchtitan needs etp = {} to equal tp = {}, or to be 1 with ep above 1",
                 layout.etp, layout.tp);
           }},
          {"layers",
           [](const Workload& workload, const Layout& layout) {
             const int each = layers_per_torchtitan_stage(workload.model, layout);
             const int chunks = (workload.model.layers + 2 + each - 1) / each;
             return layout.vpp > 1 && chunks != layout.pp * layout.vpp;
           },
           [](const Workload& workload, const Layout& layout) {
             return fmt::format(
                 "no number of layers for each stage cuts {} layers into pp x vpp = {}",
                 workload.model.layers, layout.pp * layout.vpp);
           }},
          {"tied_embeddings",
           [](const Workload& workload, const Layout& layout) {
             return workload.model.tied_embeddings && layout.pp > 1;
           },
           [](const Workload&, const Layout&) {
             return std::string("torchtitan cannot tie the embeddings across a pipeline");
           }}};
}

std::vector<Rule> nanotron_rules() {
  return {
      must_divide<vocab_by_tp>("vocab"),
      {"features",
       [](const Workload&, const Layout& layout) {
         return layout.cp > 1 || layout.vpp > 1 || layout.recompute == Recompute::kSelective;
       },
       [](const Workload&, const Layout&) {
         return std::string("the profile of nanotron has no cp, vpp or selective recomputation");
       }}};
}

std::vector<Rule> own_rules(const Framework& framework, bool uneven_stages) {
  if (framework.kind == Framework::Kind::kMegatron) return megatron_rules(uneven_stages);
  return framework.kind == Framework::Kind::kTorchtitan ? torchtitan_rules() : nanotron_rules();
}

}  // namespace

int layers_per_torchtitan_stage(const Model& model, const Layout& layout) {
  const std::int64_t chunks = std::int64_t{layout.pp} * layout.vpp;
  return static_cast<int>((model.layers + 2 + chunks - 1) / chunks);
}

std::vector<Rule> rules_of(const Framework& framework, bool uneven_stages) {
  std::vector<Rule> rules = common_rules();
  for (const Rule& rule : own_rules(framework, uneven_stages)) rules.push_back(rule);
  rules.push_back(must_divide<micro_batches_by_pp>("interleaving", /*concerns_batch=*/true));
  rules.push_back({"micro_batches",
                   [](const Workload& workload, const Layout& layout) {
                     return workload.micro_batches(layout) < fewest_micro_batches(workload, layout);
                   },
                   [](const Workload& workload, const Layout& layout) {
                     return fmt::format("pp = {} needs {} micro-batches, and there are {}",
                                        layout.pp, fewest_micro_batches(workload, layout),
                                        workload.micro_batches(layout));
                   },
                   /*concerns_batch=*/true});
  return rules;
}

}  // namespace rankmesh::advisor
