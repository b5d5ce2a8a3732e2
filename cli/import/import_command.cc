#include "rankmesh/cli/import/import_command.h"

#include <set>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include "rankmesh/cli/import/importers.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/plan.h"
#include "rankmesh/topology/presets/preset.h"
#include "rankmesh/topology/reader/overrides.h"

namespace rankmesh::cli {
namespace {

/// Writes the top two levels of keys one to a line, and anything deeper in brackets.
void emit(YAML::Emitter& out, const detail::Node& node, int depth = 0) {
  using Kind = detail::Node::Kind;
  if (node.kind == Kind::kNull) return void(out << YAML::Null);
  if (node.kind == Kind::kScalar) return void(out << node.text);
  if (node.kind == Kind::kList || depth >= 2) out << YAML::Flow;
  out << (node.kind == Kind::kList ? YAML::BeginSeq : YAML::BeginMap);
  for (const auto& item : node.items) emit(out, *item, 2);
  std::set<std::string> keys;
  for (const auto& [key, value, source] : node.entries) {
    if (keys.insert(detail::normalize(key->text)).second) emit(out << key->text, *value, depth + 1);
  }
  out << (node.kind == Kind::kList ? YAML::EndSeq : YAML::EndMap);
}

/// The preset that `--set mesh.preset=NAME` names.
std::optional<std::string> wanted_preset(const Overrides& overrides) {
  const auto document = detail::with_overrides(std::make_shared<detail::Node>(), overrides);
  Spec unused;
  const std::string origin = "--set";
  const auto mesh = detail::Field(document, origin, unused).find("mesh");
  const auto preset = mesh ? mesh->find("preset") : std::nullopt;
  if (!preset) return std::nullopt;
  const std::vector<std::string> names = detail::preset_names();
  return names[preset->choice(names)];
}

}  // namespace

Imported import_spec(const ForeignConfig& config, const ImportOptions& options) {
  const ForeignModel model(config, options.model);
  std::optional<ImportedSections> preset = import_preset(model, wanted_preset(options.overrides));
  auto [mesh, runtime, notes] = preset ? std::move(*preset) : import_megatron(model);
  if (mesh.empty()) {
    throw SpecError(config.where(),
                    "found no parallel size, such as tensor_model_parallel_size or torchtitan's "
                    "parallelism.tensor_parallel_degree",
                    "give a YAML or TOML file that has them, or the flags: rankmesh import -- "
                    "--tensor-model-parallel-size 4 ...");
  }
  if (const auto others = model.others(); !others.empty()) {
    constexpr std::size_t kLongestNote = 800;
    notes.push_back(detail::excerpt(
        fmt::format("ignored the sizes of other models; --model chooses a section: {}",
                    fmt::join(others, ", ")),
        kLongestNote));
  }
  if (const auto missing = config.missing_presets().find(model.section());
      missing != config.missing_presets().end()) {
    notes.push_back(fmt::format("Primus's preset {} was not found, so only the overrides were read",
                                detail::quote(missing->second.text)));
  }
  std::string text = "version: 1\n";
  if (options.world_size) text += fmt::format("world_size: {}\n", *options.world_size);
  text += fmt::format("mesh:\n  {}\n", fmt::join(mesh, "\n  "));
  if (!runtime.empty()) text += fmt::format("runtime:\n  {}\n", fmt::join(runtime, "\n  "));

  const std::string name = "<imported from " + config.where().file + ">";
  std::ignore = Plan(parse_spec(text, name, options.overrides));
  const auto document =
      detail::with_overrides(detail::parse_document(text, name), options.overrides);
  YAML::Emitter out;
  emit(out, *document);
  return {std::string(out.c_str()) + "\n", std::move(notes)};
}

}  // namespace rankmesh::cli
