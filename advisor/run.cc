#include "rankmesh/advisor/run.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "rankmesh/advisor/megatron_flags.h"
#include "rankmesh/advisor/model_readers.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/reader/json.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::advisor {
namespace {

class RunReader {
 public:
  explicit RunReader(const Settings& fields)
      : fields_(fields),
        extra_(fields.section("extra")),
        flags_(extra_.section("flags")),
        has_flags_(extra_.find("flags").has_value()) {}

  Run read() && {
    run_.source = fields_.text("source").value_or("");
    run_.name = fields_.text("run").value_or("");
    run_.model_name = fields_.text("model").value_or("");
    read_gpu();
    read_framework();
    read_model();
    read_layout();
    read_batch();
    run_.pipeline = read_megatron_pipeline(flags_, workload_.model, layout_);
    if (!run_.pipeline) run_.pipeline = Pipeline::of(workload_, layout_.pp, layout_.vpp);
    read_recompute();
    read_outcome();
    return std::move(run_);
  }

 private:
  template <typename T>
  T or_assume(const std::optional<T>& given, const std::string& field, const T& value) {
    if (!given) run_.assumed[field] = fmt::to_string(value);
    return given.value_or(value);
  }
  int size_or_assume(const std::string& field, int value) {
    return or_assume(fields_.integer(field), field, value);
  }
  int essential_size(const std::string& field, int value) {
    run_.lacks_sizes |= !fields_.find(field);
    return size_or_assume(field, value);
  }

  void read_gpu() {
    Gpu& gpu = workload_.gpu;
    const Setting name = fields_.require("gpu");
    try {
      gpu = load_gpu(name.text);
    } catch (const ArgumentError&) {
      name.refuse("which rankmesh does not know",
                  detail::suggest(name.text, gpu_names()) + ", or a YAML file of your own");
    }
    // NVLink is the same in every such node. So a benchmark that falls short of it shows time that
    // is lost in each call, and not a slower link.
    constexpr double kHealthy = 0.965;
    if (const auto in_node = extra_.positive("all_reduce_in_node_gb_s"))
      gpu.has_slow_calls = *in_node < kHealthy * gpu.nvlink_gb_s;
  }

  void read_framework() {
    const std::string name = detail::normalize(fields_.require("framework").text);
    const auto mentions = [&](const char* word) { return name.find(word) != std::string::npos; };
    Framework& framework = workload_.framework;
    const auto named = std::ranges::find_if(
        frameworks(), [&](const Framework& each) { return mentions(each.name.c_str()); });
    is_tuned_ = mentions("bridge") || mentions("nemo") || named == frameworks().end();
    framework = is_tuned_ ? bridge_profile() : *named;
    if (named == frameworks().end()) run_.assumed["framework"] = framework.name;

    Recipe& recipe = framework.recipe;
    if (has_flags_) {
      recipe = read_megatron_recipe(flags_);
    } else if (name.ends_with("megatron_lm 2022")) {
      recipe = {.fused_attention = false,
                .attention_dropout = true,
                .hidden_dropout = true,
                .bytes_per_logit = 6,
                .selection = {.attention = true}};
    } else if (workload_.runs_on(Framework::Kind::kMegatron)) {
      recipe.bytes_per_logit = 2;
      recipe.overlap_dp = is_tuned_;
    }
    if (const auto type = extra_.choice("cp_type", {"a2a", "p2p", "all_gather"}))
      recipe.cp_all_to_all = type == 0;
    recipe.dispatch_by_domain |=
        detail::normalize(extra_.text("dispatcher").value_or("")) == "deepep";
    recipe.sequence_parallel =
        or_assume(fields_.boolean("sequence_parallel"), "sequence_parallel", true);
    recipe.precision = read_precision();
  }

  Precision read_precision() {
    const Gpu& gpu = workload_.gpu;
    const std::string name = detail::normalize(or_assume<std::string>(
        fields_.text("precision"), "precision", is_tuned_ && gpu.fp8_speedup > 0 ? "fp8" : "bf16"));
    if (name == "bf16" || name == "fp16") return Precision::kBf16;
    const bool is_fp8 = name.find("fp8") != std::string::npos;
    if (!is_fp8 && name.find("fp4") == std::string::npos)
      fields_.require("precision")
          .refuse("which rankmesh does not know", "use bf16, fp16, fp8 or fp4");
    if ((is_fp8 ? gpu.fp8_speedup : gpu.fp4_speedup) == 0)
      fields_.require("precision")
          .refuse("which the " + gpu.name + " lacks", "correct one of the two");
    return is_fp8 ? Precision::kFp8 : Precision::kFp4;
  }

  /// Megatron's default tokenizer is GPT-2's. Most others now have about 2^17 tokens.
  [[nodiscard]] int likely_vocab() const {
    const auto tokenizer = flags_.text("tokenizer_type");
    if (has_flags_ && !tokenizer) return 50257;
    return tokenizer == "Llama2Tokenizer" ? 32000 : 131072;
  }

  void read_model() {
    Model model{
        .layers = read_layers(fields_, "layers"),
        .hidden = fields_.size("hidden"),
        .heads = fields_.size("heads"),
        .head_dim = extra_.integer("head_dim").value_or(0),
        .vocab = essential_size("vocab", likely_vocab()),
        .gated_mlp = or_assume(fields_.boolean("gated_mlp"), "gated_mlp", true),
        .tied_embeddings = or_assume(fields_.boolean("tied_embeddings"), "tied_embeddings", false)};
    model.ffn = size_or_assume("ffn", megatron_default_ffn(model));
    model.kv_heads = size_or_assume("kv_heads", model.heads);
    if (const auto count = fields_.integer("experts", 0); count > 0)
      model.experts = {*count, size_or_assume("top_k", 2), size_or_assume("expert_ffn", model.ffn)};
    read_megatron_variants(flags_, model);
    if (extra_.text("attention") == "mla") {
      model.latent = {extra_.integer("q_lora_rank", 0).value_or(0), extra_.size("kv_lora_rank"),
                      extra_.size("qk_head_dim"), extra_.size("qk_pos_emb_head_dim"),
                      extra_.size("v_head_dim")};
    }
    if (auto& experts = model.experts) {
      experts->shared_ffn = extra_.integer("shared_expert_ffn", 0).value_or(experts->shared_ffn);
      const int dense = std::min(model.layers, extra_.integer("dense_layers", 0).value_or(0));
      std::fill_n(experts->in_layer.begin(), dense, false);
    }
    // A model whose heads do not divide its hidden size states their width, which a line may lack.
    if (model.head_dim == 0 && model.hidden % model.heads != 0)
      model.head_dim = or_assume({}, "extra.head_dim", std::max(1, model.hidden / model.heads));
    workload_.model = completed(std::move(model), fields_.where());
  }

  void read_layout() {
    layout_ = {.tp = size_or_assume("tp", 1),
               .pp = size_or_assume("pp", 1),
               .vpp = size_or_assume("vpp", 1),
               .cp = size_or_assume("cp", 1),
               .ep = size_or_assume("ep", 1),
               .replicas = flags_.integer("num_distributed_optimizer_instances").value_or(1)};
    if (workload_.model.experts) {
      const auto etp = fields_.integer("etp");
      layout_.etp = or_assume(etp ? etp : flags_.integer("expert_tensor_parallel_size"), "etp",
                              has_flags_ ? layout_.tp : 1);
    }
    const auto sharding =
        fields_.choice("sharding", {kShardingNames.begin(), kShardingNames.end()});
    layout_.sharding =
        sharding ? static_cast<Sharding>(*sharding) : workload_.framework.shardings.front();
    if (!sharding) run_.assumed["sharding"] = name_of(layout_.sharding);
    if (layout_.pp == 1) layout_.vpp = 1;
    constexpr double kMostChunks = 1 << 14;
    if (1.0 * layout_.pp * layout_.vpp > kMostChunks)
      throw SpecError(fields_.where(), "pp x vpp is too large for any model", "correct the sizes");
    read_dp();
  }

  void read_dp() {
    const double replica = 1.0 * layout_.tp * layout_.cp * layout_.pp;
    const double experts = 1.0 * layout_.etp * layout_.ep * layout_.pp;
    const auto dp = fields_.integer("dp");
    if (std::max(replica * dp.value_or(1), experts) > kMaxWorldSize)
      throw SpecError(fields_.where(), "the layout has too many GPUs", "correct its sizes");
    const int smallest = static_cast<int>(replica * std::ceil(experts / replica));
    const int gpus = dp ? fields_.integer("gpus").value_or(static_cast<int>(replica) * *dp)
                        : essential_size("gpus", smallest);
    layout_.dp = dp.value_or(gpus / static_cast<int>(replica));
    if (layout_.gpus() != gpus) {
      fields_.require("gpus").refuse(
          dp ? fmt::format("but tp x pp x cp x dp is {}", layout_.gpus())
             : fmt::format("which is not a multiple of tp x pp x cp = {}", replica),
          "correct the sizes");
    }
  }

  void read_batch() {
    workload_.seq_length = fields_.size("seq_len");
    layout_.micro_batch = essential_size("micro_batch", 1);
    const double round = 1.0 * layout_.micro_batch * layout_.dp;
    workload_.global_batch = essential_size(
        "global_batch", static_cast<int>(std::min<double>(round * layout_.pp, kMaxWorldSize)));
    if (std::fmod(workload_.global_batch, round) != 0) {
      run_.assumed["micro_batches"] = fmt::to_string(workload_.micro_batches(layout_));
    }
  }

  /// Someone who tuned a run will have recomputed no more than was needed.
  void read_recompute() {
    const auto given =
        fields_.choice("recompute", {kRecomputeNames.begin(), kRecomputeNames.end()});
    layout_.recompute = static_cast<Recompute>(given.value_or(0));
    if (given) return;
    for (const Recompute more : {Recompute::kSelective, Recompute::kFull}) {
      if (is_tuned_ && !estimate(run_).fits) layout_.recompute = more;
    }
    run_.assumed["recompute"] = name_of(layout_.recompute);
  }

  void read_outcome() {
    Outcome& outcome = run_.outcome;
    if (const auto status = fields_.choice("status", {"ok", "oom", "error"}))
      outcome.status = static_cast<Outcome::Status>(*status);
    if (const auto rank = fields_.choice("memory_rank", {"first", "last", "max"}))
      outcome.memory_rank = static_cast<Outcome::MemoryRank>(*rank);
    // Some programs log 0 for what they did not measure.
    const auto measured = [&](const char* name) {
      const auto value = fields_.number(name);
      return value > 0 ? value : std::nullopt;
    };
    outcome.peak_allocated_gib = measured("peak_allocated_gib");
    outcome.step_s = measured("step_s");
    if (const auto rate = measured("tokens_per_s_per_gpu"); rate && !outcome.step_s)
      outcome.step_s = 1.0 * workload_.global_batch * workload_.seq_length / *rate / layout_.gpus();
  }

  const Settings& fields_;
  Settings extra_;
  Settings flags_;
  bool has_flags_;
  bool is_tuned_ = false;
  Run run_;
  Workload& workload_ = run_.workload;
  Layout& layout_ = run_.layout;
};

}  // namespace

Run read_run(const Settings& fields) {
  return RunReader(fields).read();
}

Run read_run(const std::string& line, const SourceLocation& where) {
  if (!detail::is_json(line)) {
    throw SpecError(where, "this line is not valid JSON in UTF-8",
                    "write each run as one JSON object on a line of its own");
  }
  return read_run(Settings::parse(line, where));
}

}  // namespace rankmesh::advisor
