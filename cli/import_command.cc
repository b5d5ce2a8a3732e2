#include "rankmesh/cli/import_command.h"

#include <array>
#include <set>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include "rankmesh/cli/foreign_config.h"
#include "rankmesh/topology/plan.h"
#include "rankmesh/topology/spec/field.h"
#include "rankmesh/topology/spec/overrides.h"
#include "rankmesh/topology/spec/spelling.h"

namespace rankmesh::cli {
namespace {

using Argument = ForeignConfig::Argument;

/// Arguments that change the groups in ways that a spec cannot, and the value that does no harm.
constexpr std::array<std::pair<const char*, const char*>, 6> kUnsupported = {{
    {"encoder_tensor_model_parallel_size", "0"},
    {"encoder_pipeline_model_parallel_size", "0"},
    {"pipeline_model_parallel_split_rank", "0"},
    {"pipeline_model_parallel_layout", "null"},
    {"gtp_remat_num_sequence_shards", "1"},
    {"moe_extended_tp", "false"},
}};

bool is_null(const Argument& argument) {
  const std::string word = detail::normalize(argument.text);
  return word == "null" || word == "none";
}

class Importer {
 public:
  explicit Importer(const std::filesystem::path& file) : config_(file) {}

  /// Empty if the file says nothing of a layout.
  [[nodiscard]] std::string mesh_section() const {
    refuse_unsupported();
    std::string lines;
    const auto add = [&](const char* key, const auto& value) {
      if (value) lines += fmt::format("  {}: {}\n", key, *value);
    };
    const auto tp = size("tensor_model_parallel_size");
    const auto etp = optional_size("expert_tensor_parallel_size");
    add("tp", tp);
    add("gtp", weight_shards("", "tp", tp.value_or(1)));
    add("cp", size("context_parallel_size"));
    add("hcp", levels());
    add("pp", size("pipeline_model_parallel_size"));
    add("vpp", virtual_stages());
    add("ep", size("expert_model_parallel_size"));
    add("etp", etp);
    add("egtp", weight_shards("expert_", "etp", etp.value_or(tp.value_or(1))));
    add("optimizer_instances", size("num_distributed_optimizer_instances"));
    add("expert_optimizer_instances", optional_size("expert_num_distributed_optimizer_instances"));
    // Its name before Megatron-Core 0.21.
    if (flag("dynamic_context_parallel") || flag("hybrid_context_parallel")) {
      lines += "  dynamic_cp: true\n";
      add("min_dynamic_cp", optional_size("min_dynamic_context_parallel_size"));
    }
    if (flag("use_tp_pp_dp_mapping")) lines += "  order: tp-cp-ep-pp-dp\n";
    return lines;
  }

  /// For an argument that Megatron lets be null.
  [[nodiscard]] std::optional<int> optional_size(const std::string& name) const {
    return given(name) ? size(name) : std::nullopt;
  }

 private:
  /// So that it is read as a spec's own value would be.
  [[nodiscard]] detail::Field field(const Argument& argument) const {
    const auto& [file, line, column] = argument.where;
    const detail::Node node{detail::Node::Kind::kScalar, line, column, argument.text};
    return {std::make_shared<detail::Node>(node), file, unused_, argument.key};
  }

  [[nodiscard]] std::optional<Argument> given(const std::string& name) const {
    const auto argument = config_.find(name);
    return argument && !is_null(*argument) ? argument : std::nullopt;
  }

  [[nodiscard]] std::optional<int> size(const std::string& name) const {
    const auto argument = config_.find(name);
    return argument ? std::optional(field(*argument).integer(1)) : std::nullopt;
  }

  [[nodiscard]] bool flag(const std::string& name) const {
    // A flag with dashes and no value may well mean "on".
    auto argument = config_.find(name);
    if (argument && !argument->key.starts_with('-')) argument = given(name);
    const std::string word = argument ? detail::normalize(argument->text) : "false";
    if (word != "true" && word != "false")
      argument->refuse("is " + detail::quote(argument->text), "write true or false");
    return word == "true";
  }

  [[nodiscard]] std::optional<std::vector<int>> levels() const {
    const auto argument = given("hierarchical_context_parallel_sizes");
    std::vector<int> sizes;
    if (!argument || argument->text.empty()) return std::nullopt;
    for (const detail::Field& level : field(*argument).list()) sizes.push_back(level.integer(1));
    return sizes.empty() ? std::nullopt : std::optional(sizes);
  }

  /// Of each tp shard. Megatron's flag counts all of a weight's, and has the last word.
  [[nodiscard]] std::optional<int> weight_shards(const std::string& prefix, const std::string& axis,
                                                 int tp) const {
    const auto all = given(prefix + "tensor_parallel_num_weight_shards");
    const int own = all ? field(*all).quotient(axis, tp)
                        : optional_size(prefix + "gtp_weight_remat_size").value_or(1);
    return own > 1 ? std::optional(own) : std::nullopt;
  }

  [[nodiscard]] std::optional<int> virtual_stages() const {
    for (const char* name :
         {"virtual_pipeline_model_parallel_size", "num_virtual_stages_per_pipeline_rank"}) {
      if (given(name)) return size(name);
    }
    const auto per_stage = given("num_layers_per_virtual_pipeline_stage");
    if (!per_stage) return std::nullopt;
    if (!given("num_layers"))
      per_stage->refuse("gives vpp only together with num_layers", "add num_layers");
    const int layers = size("num_layers").value() +
                       static_cast<int>(flag("account_for_embedding_in_pipeline_split")) +
                       static_cast<int>(flag("account_for_loss_in_pipeline_split"));
    const std::int64_t round = std::int64_t{field(*per_stage).integer(1)} *
                               size("pipeline_model_parallel_size").value_or(1);
    if (layers % round != 0)
      per_stage->refuse(
          fmt::format("times pp is {}, which does not divide the {} layers", round, layers),
          "change one of the three");
    return static_cast<int>(layers / round);
  }

  void refuse_unsupported() const {
    for (const auto& [name, harmless] : kUnsupported) {
      if (const auto argument = given(name);
          argument && detail::normalize(argument->text) != harmless)
        argument->refuse("asks for a parallel feature that a mesh cannot express",
                         "remove it, or write the spec by hand");
    }
    const auto sequence_shards = given("tensor_parallel_num_sequence_shards");
    const int by_tp = sequence_shards && flag("sequence_parallel")
                          ? size("tensor_model_parallel_size").value_or(1)
                          : 1;
    if (sequence_shards && field(*sequence_shards).integer(1) != by_tp)
      sequence_shards->refuse("shards sequences within GTP's groups, which a mesh cannot express",
                              "remove it, or run the program with `python -m rankmesh.megatron`");
  }

  ForeignConfig config_;
  mutable Spec unused_;
};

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

std::string import_spec(const std::filesystem::path& file, std::optional<int> world_size,
                        const Overrides& overrides) {
  const Importer importer(file);
  const std::string mesh = importer.mesh_section();
  if (mesh.empty()) {
    throw SpecError(
        {file.string(), 1, 1}, "found no parallel size, such as tensor_model_parallel_size",
        "give a file that has them under MODEL_ARGS, model or trainer.strategy, or at the top");
  }
  std::string text = "version: 1\n";
  if (world_size) text += fmt::format("world_size: {}\n", *world_size);
  text += "mesh:\n" + mesh;
  if (const auto minutes = importer.optional_size("distributed_timeout_minutes"))
    text += fmt::format("runtime:\n  timeout: {}m\n", *minutes);

  const std::string name = "<imported from " + file.string() + ">";
  std::ignore = Plan(parse_spec(text, name, overrides));
  detail::Node::Ptr document = detail::parse_document(text, name);
  for (const std::string& assignment : overrides)
    document = detail::with_override(document, assignment);
  YAML::Emitter out;
  emit(out, *document);
  return std::string(out.c_str()) + "\n";
}

}  // namespace rankmesh::cli
