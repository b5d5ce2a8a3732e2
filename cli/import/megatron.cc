#include <array>
#include <set>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/cli/import/importers.h"
#include "rankmesh/cli/import/parallelism_keys.h"
#include "rankmesh/cli/import/stages.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/presets/preset.h"

namespace rankmesh::cli {
namespace {

/// Arguments that change the groups in ways that a spec cannot express, each with the value that
/// turns it off.
constexpr std::array<std::pair<const char*, const char*>, 5> kUnsupported = {{
    {"encoder_tensor_model_parallel_size", "0"},
    {"encoder_pipeline_model_parallel_size", "0"},
    {"pipeline_model_parallel_split_rank", "0"},
    {"gtp_remat_num_sequence_shards", "1"},
    {"moe_extended_tp", "false"},
}};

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
    refuse_other_programs();
    // Which stages hold the embedding matters only in a pipeline.
    model.refuse_unread_keys("Megatron sizes", [&](const std::string& name) {
      return pp > 1 && name == "untie_embeddings_and_output_weights";
    });
    if (model.is_inference_engine()) refuse_unknown_program();
    refuse_missing_presets();
    if (const auto minutes =
            imported.mesh.empty() ? std::nullopt : optional("distributed_timeout_minutes")) {
      imported.add(imported.runtime, fmt::format("timeout: {}m", model.field(*minutes).integer(1)),
                   *minutes);
    }
  }

  ImportedSections imported;

 private:
  /// Reads an argument that Megatron does not allow to be null.
  std::optional<Argument> required(const std::string& name) {
    return model_.find(*understood_.insert(name).first);
  }
  std::optional<Argument> optional(const std::string& name) {
    return model_.given(*understood_.insert(name).first);
  }

  void add(const char* key, const auto& value, const Argument& from) {
    imported.add(imported.mesh, fmt::format("{}: {}", key, value), from);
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
    imported.notes.push_back(imported.mesh.emplace_back("etp: 1") +
                             ", which is the default in ms-swift");
    return 1;
  }

  /// Adds the number of parts of each tp shard. Megatron's `num_weight_shards` flag counts all the
  /// shards of a weight, and takes precedence over the other two.
  void add_weight_shards(const char* key, const std::string& prefix, const std::string& axis,
                         int tp) {
    const auto all = optional(prefix + "tensor_parallel_num_weight_shards");
    auto own = optional(prefix + "gtp_remat_size");
    for (const auto& stronger : {optional(prefix + "gtp_weight_remat_size"), all}) {
      if (stronger) own = stronger;
    }
    const int shards = own ? model_.field(*own).quotient(axis, all ? tp : 1) : 1;
    if (shards > 1) add(key, shards, *own);
  }

  void add_dynamic_cp() {
    const auto least = optional("min_dynamic_context_parallel_size");
    auto on = model_.switched("hybrid_context_parallel");  // its name before Megatron-Core 0.21
    if (const auto dynamic = model_.switched("dynamic_context_parallel")) on = dynamic;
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

  /// Many programs have a data_parallel_size or a context_parallel_size, so neither shows that a
  /// config is Megatron's.
  void refuse_other_programs() const {
    if (model_.has_megatron_size() || has_word(model_.section(), "megatron")) return;
    for (const std::string& name : model_.sizes()) {
      const bool is_megatrons = understood_.contains(name) || name.starts_with("virtual_pipeline");
      if (!is_megatrons || name == "data_parallel_size" || !model_.section().empty())
        refuse_unknown_program();
    }
  }

  [[noreturn]] void refuse_unknown_program() const {
    throw SpecError(model_.config().where(),
                    fmt::format("cannot tell which program has the sizes {}, and programs lay out "
                                "their ranks differently",
                                detail::excerpt(fmt::to_string(fmt::join(model_.sizes(), ", ")))),
                    fmt::format("if it is one of {}, name it, as with --set mesh.preset=vllm. "
                                "Otherwise check the spelling, or write the spec by hand",
                                fmt::join(detail::preset_names(), ", ")));
  }

  /// A Primus preset may give a model experts that the experiment's own file does not mention.
  void refuse_missing_presets() const {
    const auto& presets = model_.config().missing_presets();
    const auto missing = presets.find(model_.section());
    if (missing == presets.end() || model_.has("expert_model_parallel_size")) return;
    missing->second.refuse(
        "names a Primus preset that was not found, and that may set expert_model_parallel_size",
        "import the file from inside Primus's checkout, or add that key to its overrides");
  }

  const ForeignModel& model_;
  std::set<std::string> understood_;
};

}  // namespace

ImportedSections import_megatron(const ForeignModel& model) {
  return Importer(model).imported;
}

}  // namespace rankmesh::cli
