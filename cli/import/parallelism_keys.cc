#include "rankmesh/cli/import/parallelism_keys.h"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {
namespace {

using detail::Node;
using Names = std::initializer_list<std::string_view>;

bool is_one_of(std::string_view name, Names names) {
  return std::ranges::count(names, name) > 0;
}

bool has_any(std::string_view text, Names parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

/// Removes the first of `suffixes` that `name` ends with, and an underscore before it.
bool strip(std::string_view& name, Names suffixes) {
  const auto* suffix =
      std::ranges::find_if(suffixes, [&](std::string_view each) { return name.ends_with(each); });
  if (suffix == suffixes.end()) return false;
  name.remove_suffix(suffix->size());
  if (name.ends_with('_')) name.remove_suffix(1);
  return true;
}

bool holds_size_flag(const Node& value) {
  return has_any(detail::normalize(value.text), {"parallel_size", "parallel_degree"}) ||
         std::ranges::any_of(value.items, [](const auto& item) { return holds_size_flag(*item); });
}

}  // namespace

const std::string& first_text(const Node& value) {
  return value.items.empty() ? value.text : value.items.front()->text;
}

bool is_parallel_size(std::string_view name, const Node& value) {
  if (value.kind == Node::Kind::kMap ||
      is_one_of(detail::normalize(first_text(value).substr(0, 6)), {"true", "false"}))
    return name.ends_with("parallel_size") || name.ends_with("parallel_degree");
  if (has_any(name, {"parallel_size", "parallel_degree", "_num_weight_shards", "gtp_remat_size",
                     "weight_remat_size", "optimizer_instances", "ulysses_degree"}) ||
      is_one_of(name, {"zero_hpz_partition_size", "mics_shard_size", "fully_shard_degree"}))
    return true;

  const bool says_size = strip(name, {"size", "sizes", "degree", "dim"});
  const bool is_number = first_text(value).find_first_of("0123456789$") == 0;
  strip(name, {"shard", "replicate", "group", "world"});
  if (strip(name, {"parallel", "parallelism"})) {
    return says_size || (is_number && strip(name, {"tensor", "pipeline", "pipe", "model", "data",
                                                   "context", "expert", "sequence", "fsdp"}));
  }
  const std::string_view last_word = name.substr(name.rfind('_') + 1);
  if (is_one_of(last_word, {"tp", "pp", "dp", "cp", "ep", "sp", "etp", "vpp", "dcp", "pcp"}))
    return says_size || is_number;
  return says_size && is_one_of(last_word, {"mp", "edp", "fsdp", "autotp", "ulysses", "ring"});
}

bool is_parallelism_option(std::string_view name, const Node& value) {
  if (value.kind == Node::Kind::kMap) return false;
  if (name.ends_with("order")) return has_word(detail::normalize(first_text(value)), "dp");
  if (has_any(name, {"args", "flags", "options", "command", "cmd"})) return holds_size_flag(value);
  return is_one_of(
      name, {// FlagScale, MindSpeed and other forks of Megatron
             "enable_hetero", "hetero_mode", "hetero_process_meshes", "use_dualpipev", "tp_2d",
             "dist_train",
             // Megatron
             "use_tp_pp_dp_mapping", "pipeline_model_parallel_layout",
             "pipeline_model_parallel_split_rank", "moe_extended_tp",
             "num_layers_per_virtual_pipeline_stage", "num_virtual_stages_per_pipeline_rank",
             "dynamic_context_parallel", "hybrid_context_parallel",
             // vLLM, SGLang, TensorRT-LLM and xDiT
             "enable_expert_parallel", "enable_dp_attention", "enable_attention_dp",
             "enable_ep_moe", "enable_deepep_moe", "moe_a2a_backend",
             "enable_nsa_prefill_context_parallel", "use_cfg_parallel"});
}

bool is_derived_size(std::string_view section, std::string_view name, const Node& value) {
  if (name != "model_parallel_size") return name == "transformer_pipeline_model_parallel_size";
  return has_word(section, "checkpoint") || has_any(value.text, {"_parallel_size"});
}

bool is_for_another_engine(std::string_view name) {
  const Names prefixes = {"rl_inference_", "inference_", "vllm_",          "sglang_",
                          "rollout_",      "draft_",     "disaggregation_"};
  return std::ranges::any_of(prefixes,
                             [&](std::string_view each) { return name.starts_with(each); });
}

bool has_word(std::string_view path, std::string_view word) {
  std::string words = "_" + std::string(path) + "_";
  std::ranges::replace(words, '.', '_');
  return words.find("_" + std::string(word) + "_") != std::string::npos;
}

}  // namespace rankmesh::cli
