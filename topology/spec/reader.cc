// The keys of a spec: their names, Megatron's spellings of them, and the form of their values.

#include <cerrno>
#include <iterator>
#include <system_error>

#include <fmt/format.h>

#include "rankmesh/topology/builtin_groups.h"
#include "rankmesh/topology/meshes.h"
#include "rankmesh/topology/spec.h"
#include "rankmesh/topology/spec/environment.h"
#include "rankmesh/topology/spec/field.h"
#include "rankmesh/topology/spec/overrides.h"
#include "rankmesh/topology/spec/pasted.h"
#include "rankmesh/topology/spec/spelling.h"

namespace rankmesh {
namespace {

using detail::Field;

constexpr int kSpecVersion = 1;

auto size_into(std::optional<int>& size) {
  return [&size](const Field& field) { size = field.integer(1); };
}

std::optional<int> size_or_auto(const Field& field) {
  return field.is_auto() ? std::nullopt : std::optional(field.integer(1));
}

std::vector<int> integers(const Field& field, int least) {
  std::vector<int> values;
  for (const Field& item : field.list()) values.push_back(item.integer(least));
  return values;
}

std::vector<std::string> axis_names(const Field& field) {
  std::vector<std::string> names;
  for (const Field& item : field.list("-")) names.push_back(detail::normalize(item.text()));
  return names;
}

void read_order(const Field& field, MeshSpec& mesh) {
  if (field.spelling() == "order") {
    mesh.order = axis_names(field);
    std::ranges::replace(mesh.order, "gtp_remat", "gtp");
  } else if (field.boolean()) {
    mesh.order = {"tp", "cp", "ep", "pp", "dp"};
  }
}

/// Megatron's flags count all the shards of a weight, tp x gtp, so they are read after tp.
struct WeightShards {
  std::optional<Field> dense;
  std::optional<Field> expert;
};

auto gtp_into(std::optional<int>& size, std::optional<Field>& all_shards) {
  return [&](const Field& field) {
    if (field.spelling().ends_with("num_weight_shards")) {
      all_shards = field;
    } else {
      size = field.integer(1);
    }
  };
}

std::vector<Field::Key> mesh_keys(MeshSpec& mesh, WeightShards& shards) {
  return {
      {"tp", size_into(mesh.tp), {"tensor_model_parallel_size"}},
      {"cp", size_into(mesh.cp), {"context_parallel_size"}},
      {"pp", size_into(mesh.pp), {"pipeline_model_parallel_size"}},
      {"dp", [&](const Field& f) { mesh.dp = size_or_auto(f); }, {"data_parallel_size"}},
      {"ep", size_into(mesh.ep), {"expert_model_parallel_size"}},
      {"etp", size_into(mesh.etp), {"expert_tensor_parallel_size"}},
      {"vpp", size_into(mesh.vpp), {"virtual_pipeline_model_parallel_size"}},
      {"hcp",
       [&](const Field& f) { mesh.hcp = integers(f, 1); },
       {"hierarchical_context_parallel_sizes"}},
      {"optimizer_instances",
       size_into(mesh.optimizer_instances),
       {"num_distributed_optimizer_instances"}},
      {"expert_optimizer_instances",
       size_into(mesh.expert_optimizer_instances),
       {"expert_num_distributed_optimizer_instances"}},
      {"gtp",
       gtp_into(mesh.gtp, shards.dense),
       {"gtp_remat_size", "gtp_weight_remat_size", "tensor_parallel_num_weight_shards"}},
      {"egtp",
       gtp_into(mesh.egtp, shards.expert),
       {"expert_gtp_remat_size", "expert_gtp_weight_remat_size",
        "expert_tensor_parallel_num_weight_shards"}},
      {"dynamic_cp",
       [&](const Field& f) { mesh.dynamic_cp = f.boolean(); },
       {"dynamic_context_parallel"}},
      {"min_dynamic_cp", size_into(mesh.min_dynamic_cp), {"min_dynamic_context_parallel_size"}},
      {"order", [&](const Field& f) { read_order(f, mesh); }, {"use_tp_pp_dp_mapping"}},
      {"embedding_stages", [&](const Field& f) { mesh.embedding_stages = integers(f, 0); }},
      {"position_embedding_stages",
       [&](const Field& f) { mesh.position_embedding_stages = integers(f, 0); }},
  };
}

void read_mesh(const Field& section, MeshSpec& mesh, std::vector<Field::Key> keys = {}) {
  WeightShards shards;
  std::ranges::move(mesh_keys(mesh, shards), std::inserter(keys, keys.begin()));
  section.read_keys(keys);
  if (shards.dense) {
    mesh.tp = mesh.tp.value_or(1);
    mesh.gtp = shards.dense->quotient("tp", *mesh.tp);
  }
  if (shards.expert) {
    mesh.etp = mesh.etp.value_or(mesh.tp.value_or(1));
    mesh.egtp = shards.expert->quotient("etp", *mesh.etp);
  }
}

void read_nccl(const Field& section, NcclOptions& nccl) {
  section.read_keys({
      {"is_high_priority_stream",
       [&](const Field& f) { nccl.is_high_priority_stream = f.boolean(); }},
      {"min_ctas", size_into(nccl.min_ctas)},
      {"max_ctas", size_into(nccl.max_ctas)},
      {"cga_cluster_size", [&](const Field& f) { nccl.cga_cluster_size = f.integer(0); }},
      {"net_name", [&](const Field& f) { nccl.net_name = f.text(); }},
      {"cta_policy",
       [&](const Field& f) {
         nccl.cta_policy =
             static_cast<NcclOptions::CtaPolicy>(f.choice({"default", "efficiency", "zero"}));
       }},
      {"nvls_ctas", size_into(nccl.nvls_ctas)},
      {"traffic_class", [&](const Field& f) { nccl.traffic_class = f.integer(0); }},
      {"sharp", [&](const Field& f) { nccl.sharp = f.boolean(); }},
  });
}

std::vector<std::vector<int>> rank_lists(const Field& field) {
  std::vector<std::vector<int>> lists;
  for (const Field& list : field.list()) {
    // `[0, 1]` could mean one group of two or two groups of one.
    if (!list.is_list())
      list.fail("`ranks` must be a list of lists", "for one group, write [[0, 1]]");
    lists.push_back(integers(list, 0));
  }
  return lists;
}

/// A built-in's name may be written in any case. The user's own names are kept as they are.
std::string group_name(const std::string& written) {
  const std::string list = detail::without_level(written);
  const std::size_t start = list.find('.') + 1;  // after the mesh, if one is named
  const bool builtin = detail::is_builtin_group(detail::normalize(list.substr(start)));
  return builtin ? written.substr(0, start) + detail::normalize(written.substr(start)) : written;
}

std::vector<std::string> mesh_names(const Field& field) {
  std::vector<std::string> names;
  for (const Field& item : field.list()) names.push_back(item.text());
  return names;
}

void read_meshes(const Field& section, std::vector<NamedMeshSpec>& meshes) {
  const auto read = [&](const std::string& name, const Field& entry) {
    NamedMeshSpec& named = meshes.emplace_back(NamedMeshSpec{.name = name});
    read_mesh(entry, named.mesh,
              {{"size", [&](const Field& f) { named.size = size_or_auto(f); }},
               {"offset", [&](const Field& f) { named.offset = f.integer(0); }}});
  };
  section.read_entries([](const detail::Node& key) { return key.text; }, read);
}

void read_group(const Field& section, GroupSpec& group) {
  const auto read_sizes = [&](const Field& sizes) {
    for (const Field& size : sizes.list()) group.sizes.push_back(size_or_auto(size));
  };
  section.read_keys({
      {"axes", [&](const Field& f) { group.axes = axis_names(f); }},
      {"split", [&](const Field& f) { group.split = group_name(f.text()); }},
      {"sizes", read_sizes},
      {"ranks", [&](const Field& f) { group.ranks = rank_lists(f); }},
      {"pair", [&](const Field& f) { group.pair = mesh_names(f); }},
      {"union", [&](const Field& f) { group.union_of = mesh_names(f); }},
      {"within_node", [&](const Field& f) { group.options.within_node = f.boolean(); }},
      {"timeout", [&](const Field& f) { group.options.timeout = f.duration(); }},
      {"nccl", [&](const Field& f) { read_nccl(f, group.options.nccl); }},
  });
}

void read_groups(const Field& section, std::vector<GroupSpec>& groups) {
  section.read_entries([](const detail::Node& key) { return group_name(key.text); },
                       [&](const std::string& name, const Field& entry) {
                         read_group(entry, groups.emplace_back(GroupSpec{.name = name}));
                       });
}

void read_runtime(const Field& section, RuntimeSpec& runtime) {
  const auto read_timeout = [&](const Field& field) {
    runtime.timeout =
        field.spelling() == "timeout" ? field.duration() : field.duration(std::chrono::minutes(1));
  };
  const auto read_checks = [&](const Field& checks) {
    for (const Field& check : checks.list()) {
      (check.choice({"mismatch", "nan"}) == 0 ? runtime.checks.mismatch : runtime.checks.nan) =
          true;
    }
  };
  // The words are in the order of the enumerators.
  const auto choice_into = []<typename Enum>(Enum& value, const std::vector<std::string>& words) {
    return [&value, words](const Field& field) { value = static_cast<Enum>(field.choice(words)); };
  };
  section.read_keys({
      {"device", choice_into(runtime.device, {"auto", "cpu", "cuda"})},
      {"backend", [&](const Field& f) { runtime.backend = f.text(); }},
      {"cpu_backend", choice_into(runtime.cpu_backend, {"gloo", "mpi"})},
      {"timeout", read_timeout, {"distributed_timeout_minutes"}},
      {"warn_after", [&](const Field& f) { runtime.warn_after = f.duration(); }},
      {"connect", choice_into(runtime.connect, {"lazy", "eager"})},
      {"interface", [&](const Field& f) { runtime.interface = f.text(); }},
      {"checks", read_checks},
      {"share_communicators", [&](const Field& f) { runtime.share_communicators = f.boolean(); }},
  });
}

void check_version(const Field& field) {
  if (const int version = field.integer(1); version != kSpecVersion) {
    field.fail(fmt::format("this spec is version {}, and this rankmesh reads version {}", version,
                           kSpecVersion),
               "upgrade rankmesh");
  }
}

Spec read_spec(std::string_view text, const std::string& file, const Overrides& overrides) {
  detail::Node::Ptr document = detail::parse_document(text, file);
  for (const std::string& assignment : overrides)
    document = detail::with_override(document, assignment);

  Spec spec;
  const auto read_cluster = [&](const Field& section) {
    section.read_keys({{"ranks_per_node", size_into(spec.cluster.ranks_per_node)}});
  };
  const auto misplaced = [&](const std::string& key) -> std::optional<std::string> {
    const auto is_key = [&](const Field::Key& known) { return known.is_spelled(key); };
    WeightShards unused;
    if (std::ranges::none_of(mesh_keys(spec.mesh, unused), is_key)) return std::nullopt;
    return "it belongs under `mesh`: put `mesh:` above it, and indent it";
  };
  Field(document, file, spec)
      .read_keys(
          {
              {"version", check_version},
              {"world_size", [&](const Field& f) { spec.world_size = size_or_auto(f); }},
              {"mesh", [&](const Field& f) { read_mesh(f, spec.mesh); }},
              {"meshes", [&](const Field& f) { read_meshes(f, spec.meshes); }},
              {"groups", [&](const Field& f) { read_groups(f, spec.groups); }},
              {"cluster", read_cluster},
              {"runtime", [&](const Field& f) { read_runtime(f, spec.runtime); }},
          },
          misplaced);
  return spec;
}

}  // namespace

Spec parse_spec(std::string_view text, const std::string& file, const Overrides& overrides) {
  Spec spec;
  detail::explaining_pasted(text, file, [&] { spec = read_spec(text, file, overrides); });
  return spec;
}

Spec load_spec(const std::filesystem::path& file, const Overrides& overrides) {
  Overrides all = detail::process_environment("RANKMESH_SPEC") ? detail::inherited_overrides(file)
                                                               : Overrides();
  all.insert(all.end(), overrides.begin(), overrides.end());
  return parse_spec(detail::read_document(file), file.string(), all);
}

}  // namespace rankmesh
