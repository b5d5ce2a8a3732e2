#include "rankmesh/cli/import/import_command.h"

#include <set>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include "rankmesh/cli/import/megatron.h"
#include "rankmesh/cli/import/torchtitan.h"
#include "rankmesh/topology/plan.h"
#include "rankmesh/topology/spec/overrides.h"
#include "rankmesh/topology/spec/spelling.h"

namespace rankmesh::cli {
namespace {

/// Two levels of keys, one to a line, and whatever is deeper between brackets.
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

}  // namespace

Imported import_spec(const ForeignConfig& config, const ImportOptions& options) {
  std::optional<ImportedLayout> titans = options.model ? std::nullopt : import_torchtitan(config);
  auto [mesh, runtime, notes] =
      titans ? std::move(*titans) : import_megatron(ForeignModel(config, options.model));
  if (mesh.empty()) {
    throw SpecError(config.where(),
                    "found no parallel size, such as tensor_model_parallel_size or torchtitan's "
                    "parallelism.tensor_parallel_degree",
                    "give a YAML or TOML file that has them, or the flags: rankmesh import -- "
                    "--tensor-model-parallel-size 4 ...");
  }
  std::string text = "version: 1\n";
  if (options.world_size) text += fmt::format("world_size: {}\n", *options.world_size);
  text += fmt::format("mesh:\n  {}\n", fmt::join(mesh, "\n  "));
  if (!runtime.empty()) text += fmt::format("runtime:\n  {}\n", fmt::join(runtime, "\n  "));

  const std::string name = "<imported from " + config.where().file + ">";
  std::ignore = Plan(parse_spec(text, name, options.overrides));
  detail::Node::Ptr document = detail::parse_document(text, name);
  for (const std::string& assignment : options.overrides)
    document = detail::with_override(document, assignment);
  YAML::Emitter out;
  emit(out, *document);
  return {std::string(out.c_str()) + "\n", std::move(notes)};
}

}  // namespace rankmesh::cli
