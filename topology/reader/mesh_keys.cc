#include "rankmesh/topology/reader/mesh_keys.h"

#include <algorithm>
#include <memory>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/presets/registry.h"

namespace rankmesh::detail {
namespace {

using Order = std::vector<std::string>;

constexpr const char* kAxesExample = "write, for example, `axes: {tp: 2, dp: auto}`";

/// Megatron's flags count all the shards of a weight, which is tp x gtp. They are therefore
/// converted after tp has been read.
struct WeightShards {
  std::optional<Field> dense;
  std::optional<Field> expert;

  void apply(MeshSpec& mesh) const {
    if (dense) {
      mesh.tp = mesh.tp.value_or(1);
      mesh.gtp = dense->quotient("tp", *mesh.tp);
    }
    if (expert) {
      mesh.etp = mesh.etp.value_or(mesh.tp.value_or(1));
      mesh.egtp = expert->quotient("etp", *mesh.etp);
    }
  }
};

Keys megatron_keys(MeshSpec& mesh, WeightShards& shards) {
  const Parser<int> size = as_integer(1);
  const Parser<Field> later{size.type, std::identity()};
  const auto with_gtp = [](Order order) {
    std::ranges::replace(order, "gtp_remat", "gtp");
    return order;
  };
  const auto by_mapping = [](bool on) {
    return on ? Order{"tp", "cp", "ep", "pp", "dp"} : Order();
  };
  return {
      {"tp", into(mesh.tp, size), {"tensor_model_parallel_size"}},
      {"cp", into(mesh.cp, size), {"context_parallel_size"}},
      {"pp", into(mesh.pp, size), {"pipeline_model_parallel_size"}},
      {"dp", into(mesh.dp, as_size_or_auto()), {"data_parallel_size"}},
      {"ep", into(mesh.ep, size), {"expert_model_parallel_size"}},
      {"etp", into(mesh.etp, size), {"expert_tensor_parallel_size"}},
      {"vpp", into(mesh.vpp, size), {"virtual_pipeline_model_parallel_size"}},
      {"hcp", into(mesh.hcp, as_list(size)), {"hierarchical_context_parallel_sizes"}},
      {"optimizer_instances",
       into(mesh.optimizer_instances, size),
       {"num_distributed_optimizer_instances"}},
      {"expert_optimizer_instances",
       into(mesh.expert_optimizer_instances, size),
       {"expert_num_distributed_optimizer_instances"}},
      {"gtp", into(mesh.gtp, size), {"gtp_remat_size", "gtp_weight_remat_size"}},
      {"tensor_parallel_num_weight_shards", into(shards.dense, later), {}, "gtp"},
      {"egtp", into(mesh.egtp, size), {"expert_gtp_remat_size", "expert_gtp_weight_remat_size"}},
      {"expert_tensor_parallel_num_weight_shards", into(shards.expert, later), {}, "egtp"},
      {"dynamic_cp", into(mesh.dynamic_cp, as_boolean()), {"dynamic_context_parallel"}},
      {"min_dynamic_cp", into(mesh.min_dynamic_cp, size), {"min_dynamic_context_parallel_size"}},
      {"order", into(mesh.order, as_axis_names().then(with_gtp))},
      {"use_tp_pp_dp_mapping", into(mesh.order, as_boolean().then(by_mapping)), {}, "order"},
      {"embedding_stages", into(mesh.embedding_stages, as_list(as_integer(0)))},
      {"position_embedding_stages", into(mesh.position_embedding_stages, as_list(as_integer(0)))},
  };
}

/// `axes` is a map in which order matters. A list of maps is accepted too, for programs that sort a
/// map's keys when they write it.
Key axes_key(std::vector<AxisSpec>& axes) {
  const ValueReader map = entries(
      axes, [](AxisSpec& axis) { return into(axis.size, as_size_or_auto()); }, std::identity());
  const ValueType list{.kind = ValueType::Kind::kBracketedList, .parts = {map.type}};
  const auto read = [map, &axes](const Field& field) {
    if (field.is_merged())
      field.fail("`<<` leaves the order of the axes undefined", "write them out, fastest first");
    for (const Field& each : field.is_list() ? field.list() : std::vector{field}) {
      if (!each.is_map()) each.fail("each axis needs a size", kAxesExample);
      map.read(each);
    }
    if (axes.empty()) field.fail("`axes` is empty", kAxesExample);
  };
  return {.name = "axes",
          .value = {{.kind = ValueType::Kind::kAnyOf, .parts = {map.type, list}}, read},
          .is_required = true};
}

Parser<int> as_value_of(Preset::Key::Kind kind) {
  if (kind == Preset::Key::Kind::kSize) return as_integer(1);
  if (kind == Preset::Key::Kind::kFlag)
    return as_boolean().then([](bool on) { return on ? 1 : 0; });
  return as_size_or_auto().then(
      [](std::optional<int> size) { return size.value_or(PresetSpec::kAuto); });
}

/// `given` must hold a value by the time that these keys are read.
Keys preset_keys(const Preset& preset, std::optional<PresetSpec>& given) {
  Keys keys = {{.name = "preset",
                .value = {as_choice<int>({preset.name}).type, [](const Field&) {}},
                .is_required = true}};
  for (const Preset::Key& key : preset.keys) {
    const Parser<int> parser = as_value_of(key.kind);
    const auto read = [&given, &key, parser](const Field& field) {
      given.value().values[key.name] = parser.parse(field);
    };
    keys.push_back({key.name, {parser.type, read}, key.synonyms});
  }
  return keys;
}

std::string in_some_preset(const std::string& spelling, const std::string& usual) {
  std::vector<std::string> names;
  for (const Preset& preset : presets()) {
    for (const Preset::Key& key : preset.keys) {
      if (key.name == spelling || std::ranges::count(key.synonyms, spelling) > 0)
        names.push_back(preset.name);
    }
  }
  if (names.empty()) return usual;
  return fmt::format("{}. Or set `preset` to one that has this key: {}", usual,
                     fmt::join(names, ", "));
}

}  // namespace

ValueReader mesh_section(MeshSpec& mesh, const Keys& more) {
  const auto variant = [&more](Keys keys, UnknownKeyAdvice advice = {}) {
    keys.insert(keys.end(), more.begin(), more.end());
    // Any kind of mesh may have the keys `axes` and `preset` with a null value, which selects
    // nothing.
    for (const char* name : {"axes", "preset"}) {
      const auto refuse = [](const Field& field) {
        field.fail("a mesh has `axes` or a `preset`, not both", "keep one of the two");
      };
      if (std::ranges::count(keys, name, &Key::name) == 0)
        keys.push_back({name, {{ValueType::Kind::kAnyOf}, refuse}, {}, name});
    }
    return section(std::move(keys), std::move(advice));
  };
  const auto shards = std::make_shared<WeightShards>();
  const ValueReader megatron = variant(megatron_keys(mesh, *shards), in_some_preset);
  const ValueReader axes =
      variant({axes_key(mesh.axes)}, [](const std::string&, const std::string&) {
        return "with `axes`, every size is one of the axes; move this one into `axes`";
      });
  ValueType type{.kind = ValueType::Kind::kAnyOf, .parts = {megatron.type, axes.type}};
  std::vector<ValueReader> by_preset;
  for (const Preset& preset : presets()) {
    const auto advise = [&preset](const std::string& key, const std::string& usual) {
      return preset.advice.contains(key) ? preset.advice.at(key) : usual;
    };
    by_preset.push_back(variant(preset_keys(preset, mesh.preset), advise));
    type.parts.push_back(by_preset.back().type);
  }

  return {type, [=, &mesh](const Field& field) {
            if (const auto preset = field.find("preset")) {
              const int chosen = preset->choice(preset_names());
              mesh.preset = {presets()[chosen].name};
              by_preset[chosen].read(field);
            } else if (field.find("axes")) {
              axes.read(field);
            } else {
              megatron.read(field);
              shards->apply(mesh);
            }
          }};
}

bool is_mesh_key(const std::string& spelling) {
  MeshSpec mesh;
  WeightShards shards;
  return spelling == "axes" || spelling == "preset" ||
         std::ranges::any_of(megatron_keys(mesh, shards),
                             [&](const Key& key) { return key.is_spelled(spelling); });
}

Parser<std::vector<std::string>> as_axis_names() {
  return as_list(as_text().then(normalize), "-");
}

}  // namespace rankmesh::detail
