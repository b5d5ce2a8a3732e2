#include "rankmesh/advisor/launch_config.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/advisor/pipeline.h"
#include "rankmesh/advisor/rules.h"

namespace rankmesh::advisor {
namespace {

using Words = std::vector<std::string>;

template <typename... Values>
void append(Words& words, const Values&... values) {
  (words.push_back(fmt::format("{}", values)), ...);
}

nlohmann::ordered_json mesh_of(const Workload& workload, const Layout& layout) {
  const Model& model = workload.model;
  nlohmann::ordered_json mesh;
  const bool is_torchtitan = workload.runs_on(Framework::Kind::kTorchtitan);
  if (is_torchtitan) mesh["preset"] = "torchtitan";
  mesh["tp"] = layout.tp;
  mesh["cp"] = layout.cp;
  mesh[is_torchtitan ? "dp_shard" : "dp"] = layout.dp;
  mesh["pp"] = layout.pp;
  if (layout.vpp > 1 && !is_torchtitan) mesh["vpp"] = layout.vpp;
  if (model.experts) mesh["ep"] = layout.ep;
  if (model.experts && (!is_torchtitan || layout.ep > 1)) mesh["etp"] = layout.etp;
  if (!is_torchtitan && layout.pp > 1 && !model.tied_embeddings && model.mtp_layers == 0)
    mesh["embedding_stages"] = {0};
  return mesh;
}

nlohmann::ordered_json cluster_of(const Gpu& gpu, int gpus) {
  nlohmann::ordered_json cluster = {{"ranks_per_node", std::min(gpus, gpu.gpus_per_node)}};
  // The job takes equal parts of the domains, as large as they can be.
  for (int size = gpu.gpus_per_domain; size > gpu.gpus_per_node; size -= gpu.gpus_per_node) {
    if (gpus % size != 0) continue;
    cluster["ranks_per_domain"] = size;
    break;
  }
  return cluster;
}

/// Returns Megatron's notation for the chunks, such as Et*3|t*4|t*2mL.
std::string describe_chunks(const std::vector<int>& layers, int mtp_layers) {
  std::string text = "E";
  for (auto run = layers.begin(); run != layers.end();) {
    const std::string chunk = *run == 0 ? "" : fmt::format("t*{}", *run);
    if (run + 1 == layers.end()) return text + chunk + std::string(mtp_layers, 'm') + "L";
    const auto end = std::find_if(run, layers.end() - 1, [&](int each) { return each != *run; });
    text += end - run == 1 ? chunk + "|" : fmt::format("({}|)*{}", chunk, end - run);
    run = end;
  }
  return text;
}

void append_megatron_stages(Words& words, const Workload& workload, const Layout& layout) {
  const Model& model = workload.model;
  if (model.layers % (layout.pp * layout.vpp) != 0) {
    append(
        words, "--pipeline-model-parallel-layout",
        describe_chunks(Pipeline::of(workload, layout.pp, layout.vpp).layers(), model.mtp_layers));
  } else if (layout.vpp > 1) {
    append(words, "--num-virtual-stages-per-pipeline-rank", layout.vpp);
  }
}

void append_megatron_recompute(Words& words, const Model& model, Recompute recompute) {
  if (recompute == Recompute::kNone) return;
  append(words, "--recompute-granularity", name_of(recompute));
  if (recompute == Recompute::kFull) {
    append(words, "--recompute-method", "uniform", "--recompute-num-layers", 1);
    return;
  }
  append(words, "--recompute-modules", "mlp");
  if (model.experts) append(words, "moe_act");
  if (model.latent) append(words, "mla_up_proj");
}

Words megatron_words(const Workload& workload, const Layout& layout) {
  Words words;
  append(words, "--tensor-model-parallel-size", layout.tp, "--pipeline-model-parallel-size",
         layout.pp, "--context-parallel-size", layout.cp);
  append_megatron_stages(words, workload, layout);
  if (workload.model.experts) {
    append(words, "--expert-model-parallel-size", layout.ep, "--expert-tensor-parallel-size",
           layout.etp, "--moe-token-dispatcher-type", "alltoall", "--moe-grouped-gemm");
  }
  if (layout.tp > 1) append(words, "--sequence-parallel");
  append(words, "--seq-length", workload.seq_length, "--micro-batch-size", layout.micro_batch,
         "--global-batch-size", workload.global_batch);
  append_megatron_recompute(words, workload.model, layout.recompute);
  if (layout.sharding != Sharding::kNone)
    append(words, "--use-distributed-optimizer", "--overlap-param-gather");
  if (layout.sharding == Sharding::kFsdp) {
    append(words, "--use-megatron-fsdp", "--data-parallel-sharding-strategy", "optim_grads_params",
           "--ckpt-format", "fsdp_dtensor");
  }
  append(words, "--overlap-grad-reduce", "--cross-entropy-loss-fusion", "--bf16");
  return words;
}

Words torchtitan_words(const Workload& workload, const Layout& layout) {
  Words words;
  append(words, "--parallelism.tensor_parallel_degree", layout.tp,
         "--parallelism.context_parallel_degree", layout.cp,
         "--parallelism.data_parallel_shard_degree", layout.dp,
         "--parallelism.data_parallel_replicate_degree", 1,
         "--parallelism.pipeline_parallel_degree", layout.pp);
  if (layout.pp > 1) {
    append(words, "--parallelism.pipeline_parallel_microbatch_size", layout.micro_batch,
           "--parallelism.pipeline_parallel_schedule", layout.vpp > 1 ? "Interleaved1F1B" : "1F1B");
  }
  if (layout.vpp > 1) {
    append(words, "--parallelism.pipeline_parallel_layers_per_stage",
           layers_per_torchtitan_stage(workload.model, layout));
  }
  if (workload.model.experts) {
    append(words, "--parallelism.expert_parallel_degree", layout.ep,
           "--parallelism.expert_tensor_parallel_degree", layout.ep > 1 ? layout.etp : 1);
  }
  // A pipeline cuts the local batch into micro-batches. Without one, gradients accumulate over
  // several local batches.
  append(words, "--training.seq_len", workload.seq_length, "--training.local_batch_size",
         layout.pp > 1 ? workload.global_batch / layout.dp : layout.micro_batch,
         "--training.global_batch_size", workload.global_batch, "--activation_checkpoint.mode",
         name_of(layout.recompute));
  if (layout.recompute == Recompute::kSelective)
    append(words, "--activation_checkpoint.selective_ac_option", 2);
  return words;
}

Words nanotron_words(const Workload& workload, const Layout& layout) {
  return {fmt::format("parallelism.tp={}", layout.tp),
          fmt::format("parallelism.pp={}", layout.pp),
          fmt::format("parallelism.dp={}", layout.dp),
          "parallelism.pp_engine=1f1b",
          "parallelism.tp_mode=REDUCE_SCATTER",
          "parallelism.tp_linear_async_communication=true",
          fmt::format("parallelism.recompute_layer={}", layout.recompute == Recompute::kFull),
          fmt::format("optimizer.zero_stage={}", layout.sharding == Sharding::kNone ? 0 : 1),
          "optimizer.accumulate_grad_in_fp32=true",
          fmt::format("tokens.sequence_length={}", workload.seq_length),
          fmt::format("tokens.micro_batch_size={}", layout.micro_batch),
          fmt::format("tokens.batch_accumulation_per_replica={}", workload.micro_batches(layout))};
}

}  // namespace

nlohmann::ordered_json spec_of(const Workload& workload, const Layout& layout) {
  return {{"version", 1},
          {"world_size", layout.gpus()},
          {"mesh", mesh_of(workload, layout)},
          {"cluster", cluster_of(workload.gpu, layout.gpus())}};
}

std::vector<std::string> flags_of(const Workload& workload, const Layout& layout) {
  if (workload.runs_on(Framework::Kind::kMegatron)) return megatron_words(workload, layout);
  return workload.runs_on(Framework::Kind::kTorchtitan) ? torchtitan_words(workload, layout)
                                                        : nanotron_words(workload, layout);
}

}  // namespace rankmesh::advisor
