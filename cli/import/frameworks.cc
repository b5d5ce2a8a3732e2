#include <algorithm>
#include <map>
#include <vector>

#include <fmt/format.h>

#include "rankmesh/cli/import/importers.h"
#include "rankmesh/cli/import/parallelism_keys.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/presets/registry.h"

namespace rankmesh::cli {
namespace {

using KeyKind = detail::Preset::Key::Kind;

/// The values that were found, by the preset's keys.
using Settings = std::map<std::string, Derived<int>>;

int size_in(const Settings& settings, const std::string& key) {
  return settings.contains(key) ? settings.at(key).value : 1;
}

/// vLLM has no size for its experts, but the programs that start it do.
void adjust_vllm(const ForeignModel& model, Settings& settings) {
  std::ignore = model.given("data_parallel_size_local");  // It places ranks, and changes no group.
  if (const auto flag = model.switched("ep")) settings["enable_expert_parallel"] = {1, *flag};
  const auto given = model.given("expert_parallel_size");
  const int ep = given ? model.field(*given).integer(1) : 1;
  if (ep == 1) return;
  const int tp = size_in(settings, "tp");
  if (model.section().ends_with("vllm_cfg"))  // NeMo RL works out dp from it.
    settings.try_emplace("dp", model.field(*given).quotient("tp", tp), *given);
  if (ep != std::int64_t{tp} * size_in(settings, "dp") || size_in(settings, "pcp") > 1)
    given->refuse("is not tp x dp, over which vLLM spreads its experts", "change one of the three");
  settings["enable_expert_parallel"] = {1, *given};
}

void adjust_sglang(const ForeignModel& model, Settings& settings) {
  // With this switch, dp cuts the ranks of tp and adds no replicas.
  if (model.switched("enable_dp_attention") && size_in(settings, "dp") != 1) {
    if (settings.contains("attn_dp"))
      settings.at("attn_dp").from.refuse("conflicts with enable_dp_attention", "keep one");
    settings["attn_dp"] = settings.extract("dp").mapped();
  }
  const auto backend = model.given("moe_a2a_backend");
  const std::vector<std::string> known = {"deepep", "deepep_v2", "mooncake", "ascend_fuseep"};
  if (backend && std::ranges::count(known, backend->text) == 0 &&
      size_in(settings, "moe_ep") != size_in(settings, "tp")) {
    backend->refuse("is " + detail::quote(backend->text) + ", which may change the size of ep",
                    "give an ep_size that equals tp_size, or write the spec by hand");
  }
  // Each of these spreads the experts over all of tp, whatever ep_size says.
  for (const auto& cause :
       {model.switched("enable_ep_moe"), model.switched("enable_deepep_moe"), backend}) {
    if (cause) settings["moe_ep"] = {size_in(settings, "tp"), *cause};
  }
}

/// axolotl shards over the rest of the world unless it is given more than one shard.
void adjust_axolotl(const ForeignModel& /*model*/, Settings& settings) {
  if (size_in(settings, "dp_shard") == 1) settings.erase("dp_shard");
}

struct Framework {
  std::string name;
  std::string preset;
  /// Keys that show that a config is for this framework.
  std::vector<std::string> identifying_keys;
  /// If not empty, the only subsections of a model that hold the framework's keys.
  std::vector<std::string> parts;
  /// The framework's names for the preset's keys, if they differ from the preset's own.
  std::map<std::string, std::vector<std::string>> names;
  void (*adjust)(const ForeignModel&, Settings&) = nullptr;
};

/// If a config has the identifying keys of several frameworks, the first of them is chosen.
const std::vector<Framework>& frameworks() {
  static const std::vector<Framework> kFrameworks = {
      {"xDiT",
       "xdit",
       {"pipefusion_parallel_degree", "use_cfg_parallel", "ulysses_degree", "ring_degree"},
       {""}},
      {"torchtitan",
       "torchtitan",
       {"tensor_parallel_degree", "context_parallel_degree", "data_parallel_shard_degree",
        "data_parallel_replicate_degree", "pipeline_parallel_degree", "expert_parallel_degree",
        "expert_tensor_parallel_degree"},
       {"parallelism", "training", "experimental"}},
      // Its DeviceMesh has torchtitan's axes, in the same order.
      {"Accelerate",
       "torchtitan",
       {"parallelism_config_tp_size", "parallelism_config_cp_size",
        "parallelism_config_dp_shard_size", "parallelism_config_dp_replicate_size"},
       {"", "parallelism_config"},
       {{"tp", {"parallelism_config_tp_size"}},
        {"cp", {"parallelism_config_cp_size"}},
        {"dp_shard", {"parallelism_config_dp_shard_size"}},
        {"dp_replicate", {"parallelism_config_dp_replicate_size"}}}},
      {"DeepSpeed", "deepspeed", {"autotp_size"}, {"", "tensor_parallel"}},
      {"GPT-NeoX",
       "deepspeed",
       {"pipe_parallel_size"},
       {""},
       {{"model", {"model_parallel_size"}}, {"pipe", {"pipe_parallel_size"}}}},
      {"SGLang",
       "sglang",
       {"enable_dp_attention", "mem_fraction_static", "chunked_prefill_size", "moe_a2a_backend",
        "max_running_requests", "disable_radix_cache", "dist_init_addr", "attn_cp_size",
        "attn_dp_size"},
       {},
       {},
       adjust_sglang},
      {"vLLM",
       "vllm",
       {"enable_expert_parallel", "gpu_memory_utilization", "max_model_len", "enforce_eager",
        "max_num_seqs", "max_num_batched_tokens", "distributed_executor_backend",
        "data_parallel_size_local", "prefill_context_parallel_size"},
       {},
       {},
       adjust_vllm},
      // It makes its DeviceMesh with Accelerate.
      {"axolotl",
       "torchtitan",
       {"base_model"},
       {""},
       {{"tp", {"tensor_parallel_size"}},
        {"cp", {"context_parallel_size", "sequence_parallel_degree"}},
        {"dp_shard", {"dp_shard_size"}},
        {"dp_replicate", {"dp_replicate_size"}}},
       adjust_axolotl}};
  return kFrameworks;
}

/// Returns whether the framework's name appears in the command, in the model's section, or as the
/// value of a key such as `engine` in or above that section.
bool is_named(const Framework& framework, const ForeignModel& model) {
  const std::string name = detail::normalize(framework.name);
  const auto is_program = [&](const std::string& word) {
    const std::string file = word.substr(word.rfind('/') + 1);
    return file == name || file.starts_with(name + ".");
  };
  if (has_word(model.section(), name) || std::ranges::any_of(model.config().command(), is_program))
    return true;
  for (std::string section = model.section();; section = split_path(section).first) {
    for (const char* key : {"name", "engine", "backend", "framework", "type"}) {
      const auto leaf = model.config().leaves().find(path_of(section, key));
      if (leaf != model.config().leaves().end() && leaf->second.value->text == name) return true;
    }
    if (section.empty()) return false;
  }
}

const Framework* framework_of(const ForeignModel& model, const std::optional<std::string>& preset) {
  // verl gives its rollout engine a size with Megatron's name.
  const bool is_megatron = model.has_megatron_size() && !model.is_inference_engine();
  if (is_megatron && !preset) return nullptr;
  const Framework* named = nullptr;
  const Framework* identified = nullptr;
  const Framework* owner_of_preset = nullptr;
  for (const Framework& each : frameworks()) {
    if (preset && each.preset != *preset) continue;
    if (preset == detail::normalize(each.name)) owner_of_preset = &each;
    const ForeignModel keys = model.only_in(each.parts);
    if (identified == nullptr && !model.is_inference_engine() &&
        std::ranges::any_of(each.identifying_keys,
                            [&](const std::string& key) { return keys.has(key); }))
      identified = &each;
    // Only inference engines are recognised by name. A launcher such as `accelerate` starts other
    // programs too.
    if ((each.preset != "vllm" && each.preset != "sglang") || !is_named(each, model)) continue;
    if (named != nullptr) {
      throw SpecError(model.config().where(),
                      "the config names both SGLang and vLLM, whose groups differ",
                      "choose one, as with --set mesh.preset=vllm");
    }
    named = &each;
  }
  if (named != nullptr) return named;
  return identified != nullptr ? identified : owner_of_preset;
}

int value_of(const ForeignModel& model, const ForeignModel::Argument& argument,
             const detail::Preset::Key& key) {
  const detail::Field field = model.field(argument);
  if (key.kind == KeyKind::kFlag) return field.boolean() ? 1 : 0;
  if (key.kind == KeyKind::kSizeOrAuto && field.is_auto()) return PresetSpec::kAuto;
  // DeepSpeed and GPT-NeoX switch these two off with 0.
  return std::max(1, field.integer(key.name == "model" || key.name == "pipe" ? 0 : 1));
}

std::vector<std::string> spellings_of(const detail::Preset::Key& key, const Framework& framework) {
  if (!framework.names.empty())
    return framework.names.contains(key.name) ? framework.names.at(key.name)
                                              : std::vector<std::string>();
  std::vector<std::string> names = key.synonyms;
  // The engines take `-tp` or `--tp`. Elsewhere a key such as `model` means something else.
  if (key.kind == KeyKind::kFlag || framework.preset == "vllm" || framework.preset == "sglang")
    names.push_back(key.name);
  return names;
}

Settings settings_of(const ForeignModel& model, const Framework& framework,
                     const detail::Preset& preset) {
  Settings settings;
  for (const detail::Preset::Key& key : preset.keys) {
    for (const std::string& name : spellings_of(key, framework)) {
      const auto argument = key.kind == KeyKind::kFlag ? model.find(name) : model.given(name);
      if (!argument) continue;
      const int value = value_of(model, *argument, key);
      const auto& first = settings.try_emplace(key.name, value, *argument).first->second;
      if (first.value != value)
        argument->refuse("disagrees with " + first.from.key, "keep one of the two");
    }
  }
  if (framework.adjust != nullptr) framework.adjust(model, settings);
  return settings;
}

}  // namespace

std::optional<ImportedSections> import_preset(const ForeignModel& whole,
                                              const std::optional<std::string>& wanted) {
  const Framework* framework = framework_of(whole, wanted);
  if (framework == nullptr) return std::nullopt;
  const ForeignModel model = whole.only_in(framework->parts);
  const detail::Preset& preset =
      *std::ranges::find(detail::presets(), framework->preset, &detail::Preset::name);
  const Settings settings = settings_of(model, *framework, preset);

  const bool has_degrees = framework->name == "torchtitan" || framework->name == "xDiT";
  if (has_degrees) {
    for (const ForeignModel::Argument& recipe : model.config().at("config")) {
      if (is_config_file(recipe.text)) continue;
      recipe.refuse("names Python code, which may set degrees and which rankmesh does not run",
                    "give every degree as a flag, and leave it out");
    }
  }
  model.refuse_unread_keys(
      fmt::format("{} {}", framework->name, has_degrees ? "degrees" : "sizes"),
      [&](const std::string& name) { return has_degrees && name.ends_with("_degree"); });

  ImportedSections imported;
  if (settings.empty()) return imported;
  imported.notes.push_back(fmt::format("{}, since the sizes are {}'s",
                                       imported.mesh.emplace_back("preset: " + preset.name),
                                       framework->name));
  for (const detail::Preset::Key& key : preset.keys) {
    if (!settings.contains(key.name)) continue;
    const auto& [value, from] = settings.at(key.name);
    std::string text = value == PresetSpec::kAuto ? "auto" : std::to_string(value);
    if (key.kind == KeyKind::kFlag) text = value == 0 ? "false" : "true";
    imported.add(imported.mesh, fmt::format("{}: {}", key.name, text), from);
  }
  return imported;
}

}  // namespace rankmesh::cli
