#include "rankmesh/cli/import/megatron.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/cli/import/stages.h"
#include "rankmesh/topology/spec/spelling.h"

namespace rankmesh::cli {
namespace {

/// Arguments that change the groups in ways that a spec cannot, and the value that does no harm.
constexpr std::array<std::pair<const char*, const char*>, 5> kUnsupported = {{
    {"encoder_tensor_model_parallel_size", "0"},
    {"encoder_pipeline_model_parallel_size", "0"},
    {"pipeline_model_parallel_split_rank", "0"},
    {"gtp_remat_num_sequence_shards", "1"},
    {"moe_extended_tp", "false"},
}};

/// Sizes with these are of another engine, or follow from the rest.
constexpr std::array kHarmlessPrefixes = {"rl_inference_", "inference_", "vllm_", "sglang_",
                                          "transformer_pipeline_"};

class Importer {
 public:
  using Argument = ForeignModel::Argument;

  explicit Importer(const ForeignModel& model) : model_(model) {
    refuse_unsupported();
    const int tp = add_size("tp", required("tensor_model_parallel_size"));
    add_weight_shards("gtp", "", "tp", tp);
    add_size("cp", required("context_parallel_size"));
    add_levels();
    const int pp = add_size("pp", required("pipeline_model_parallel_size"));
    understood_.insert("virtual_pipeline_model_parallel_size");
    if (const auto vpp = virtual_stages(model, pp)) add("vpp", vpp->value, vpp->from);
    add_size("dp", optional("data_parallel_size"));
    add_size("ep", required("expert_model_parallel_size"));
    add_weight_shards("egtp", "expert_", "etp", add_expert_tp(tp));
    add_size("optimizer_instances", required("num_distributed_optimizer_instances"));
    add_size("expert_optimizer_instances", optional("expert_num_distributed_optimizer_instances"));
    add_dynamic_cp();
    if (const auto mapping = model.switched("use_tp_pp_dp_mapping"))
      add("order", "tp-cp-ep-pp-dp", *mapping);
    if (const auto stages = embedding_stages(model, pp))
      add("embedding_stages", stages->value, stages->from);
    refuse_unknown_sizes();
    if (const auto minutes =
            layout.mesh.empty() ? std::nullopt : optional("distributed_timeout_minutes")) {
      layout.add(layout.runtime, fmt::format("timeout: {}m", model.field(*minutes).integer(1)),
                 *minutes);
    }
  }

  ImportedLayout layout;

 private:
  /// Megatron does not let it be null.
  std::optional<Argument> required(const std::string& name) {
    return model_.find(*understood_.insert(name).first);
  }
  std::optional<Argument> optional(const std::string& name) {
    return model_.given(*understood_.insert(name).first);
  }

  void add(const char* key, const auto& value, const Argument& from) {
    layout.add(layout.mesh, fmt::format("{}: {}", key, value), from);
  }

  int add_size(const char* key, const std::optional<Argument>& argument, int otherwise = 1) {
    if (!argument) return otherwise;
    const int size = model_.field(*argument).integer(1);
    add(key, size, *argument);
    return size;
  }

  void add_levels() {
    const auto argument = optional("hierarchical_context_parallel_sizes");
    if (!argument || argument->text.empty()) return;
    std::vector<int> sizes;
    for (const detail::Field& level : model_.field(*argument).list())
      sizes.push_back(level.integer(1));
    if (!sizes.empty()) add("hcp", sizes, *argument);
  }

  int add_expert_tp(int tp) {
    const auto argument = optional("expert_tensor_parallel_size");
    if (argument || tp == 1 || !model_.is_of_ms_swift()) return add_size("etp", argument, tp);
    layout.notes.push_back(layout.mesh.emplace_back("etp: 1") +
                           ", which is the default in ms-swift");
    return 1;
  }

  /// Of each tp shard. Megatron's flag counts all of a weight's, and has the last word.
  void add_weight_shards(const char* key, const std::string& prefix, const std::string& axis,
                         int tp) {
    const auto all = optional(prefix + "tensor_parallel_num_weight_shards");
    const auto own = all ? all : optional(prefix + "gtp_weight_remat_size");
    const int shards = own ? model_.field(*own).quotient(axis, all ? tp : 1) : 1;
    if (shards > 1) add(key, shards, *own);
  }

  void add_dynamic_cp() {
    const auto least = optional("min_dynamic_context_parallel_size");
    auto on = model_.switched("dynamic_context_parallel");
    if (!on) on = model_.switched("hybrid_context_parallel");  // its name before Megatron-Core 0.21
    if (!on) return;
    add("dynamic_cp", true, *on);
    add_size("min_dynamic_cp", least);
  }

  void refuse_unsupported() {
    if (const auto file = optional("yaml_cfg"))
      file->refuse("names a file that replaces the flags", "import that file");
    for (const auto& [name, harmless] : kUnsupported) {
      if (const auto argument = optional(name);
          argument && detail::normalize(argument->text) != harmless)
        argument->refuse("asks for a parallel feature that a mesh cannot express",
                         "remove it, or write the spec by hand");
    }
    const auto sequence_shards = optional("tensor_parallel_num_sequence_shards");
    if (!sequence_shards) return;
    const auto tp = model_.switched("sequence_parallel") ? required("tensor_model_parallel_size")
                                                         : std::nullopt;
    if (model_.field(*sequence_shards).integer(1) != (tp ? model_.field(*tp).integer(1) : 1))
      sequence_shards->refuse("shards sequences within GTP's groups, which a mesh cannot express",
                              "remove it, or run the program with `python -m rankmesh.megatron`");
  }

  void refuse_unknown_sizes() const {
    for (const std::string& name : model_.names()) {
      const bool is_size = name.ends_with("parallel_size") || name.ends_with("parallel_sizes") ||
                           name.ends_with("parallel_degree");
      const auto begins_it = [&](const char* prefix) { return name.starts_with(prefix); };
      if (!is_size || understood_.contains(name) ||
          std::ranges::any_of(kHarmlessPrefixes, begins_it))
        continue;
      if (const auto argument = model_.given(name); argument && argument->text != "1")
        argument->refuse("is no size of Megatron's that rankmesh knows",
                         "check its spelling, or write the spec by hand");
    }
  }

  const ForeignModel& model_;
  std::set<std::string> understood_;
};

}  // namespace

ImportedLayout import_megatron(const ForeignModel& model) {
  ImportedLayout layout = Importer(model).layout;
  if (!model.others().empty()) {
    layout.notes.push_back(fmt::format("passed over other models, which --model chooses: {}",
                                       fmt::join(model.others(), ", ")));
  }
  return layout;
}

}  // namespace rankmesh::cli
