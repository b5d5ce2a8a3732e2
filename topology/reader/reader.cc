// Implements load_spec() and parse_spec(), with the tables of a spec's keys. The keys of a mesh are
// in mesh_keys.cc.

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/topology/base/environment.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/reader/mesh_keys.h"
#include "rankmesh/topology/reader/overrides.h"
#include "rankmesh/topology/reader/pasted.h"
#include "rankmesh/topology/reader/value_type.h"
#include "rankmesh/topology/spec.h"
#include "rankmesh/topology/spec/group_names.h"

namespace rankmesh {
namespace detail {
namespace {

constexpr int kSpecVersion = 1;

Keys nccl_keys(NcclOptions& nccl) {
  return {
      {"is_high_priority_stream", into(nccl.is_high_priority_stream, as_boolean())},
      {"min_ctas", into(nccl.min_ctas, as_integer(1))},
      {"max_ctas", into(nccl.max_ctas, as_integer(1))},
      {"cga_cluster_size", into(nccl.cga_cluster_size, as_integer(0))},
      {"net_name", into(nccl.net_name, as_text())},
      {"cta_policy",
       into(nccl.cta_policy, as_choice<NcclOptions::CtaPolicy>({"default", "efficiency", "zero"}))},
      {"nvls_ctas", into(nccl.nvls_ctas, as_integer(1))},
      {"traffic_class", into(nccl.traffic_class, as_integer(0))},
      {"sharp", into(nccl.sharp, as_boolean())},
  };
}

Parser<std::vector<int>> as_rank_list() {
  const Parser<std::vector<int>> ranks = as_list(as_integer(0));
  return {{.kind = ValueType::Kind::kBracketedList, .parts = ranks.type.parts},
          [ranks](const Field& list) {
            // `[0, 1]` could mean one group of two or two groups of one.
            if (!list.is_list())
              list.fail("`ranks` must be a list of lists", "for one group, write [[0, 1]]");
            return ranks.parse(list);
          }};
}

/// A built-in group's name may be written in any case, and is normalized. A name that the user
/// chose is kept as written.
std::string group_name(const Spec& spec, const std::string& written) {
  const std::string list = without_level(written);
  const std::size_t start = list.find('.') + 1;  // after the mesh, if one is named
  const auto named =
      std::ranges::find(spec.meshes, list.substr(0, start - 1), &NamedMeshSpec::name);
  const MeshSpec& mesh = named == spec.meshes.end() ? spec.mesh : named->mesh;
  const bool builtin = is_builtin_group(normalize(list.substr(start))) &&
                       std::ranges::count(mesh.axes, list.substr(start), &AxisSpec::name) == 0;
  return builtin ? written.substr(0, start) + normalize(written.substr(start)) : written;
}

Keys group_keys(const Spec& spec, GroupSpec& group) {
  const auto own_name = [&spec](const std::string& name) { return group_name(spec, name); };
  return {
      {"axes", into(group.axes, as_axis_names())},
      {"split", into(group.split, as_text().then(own_name))},
      {"sizes", into(group.sizes, as_list(as_size_or_auto()))},
      {"ranks", into(group.ranks, as_list(as_rank_list()))},
      {"pair", into(group.pair, as_list(as_text()))},
      {"union", into(group.union_of, as_list(as_text()))},
      {"within", into(group.options.within, as_choice<Boundary>({"node", "domain"}))},
      {"within_node", into(group.options.within_node, as_boolean()), {}, "within"},
      {"timeout", into(group.options.timeout, as_duration())},
      {"nccl", section(nccl_keys(group.options.nccl))},
  };
}

ValueReader named_mesh(NamedMeshSpec& named) {
  return mesh_section(named.mesh, {{"size", into(named.size, as_size_or_auto())},
                                   {"offset", into(named.offset, as_integer(0))}});
}

Keys cluster_keys(ClusterSpec& cluster) {
  return {
      {"ranks_per_node", into(cluster.ranks_per_node, as_integer(1))},
      {"ranks_per_domain", into(cluster.ranks_per_domain, as_integer(1))},
      {"placement", into(cluster.placement, as_choice<ClusterSpec::Placing>({"launcher", "pack"}))},
  };
}

Keys runtime_keys(RuntimeSpec& runtime) {
  const auto as_checks =
      as_list(as_choice<int>({"mismatch", "nan"})).then([](const std::vector<int>& chosen) {
        return RuntimeSpec::Checks{std::ranges::count(chosen, 0) > 0,
                                   std::ranges::count(chosen, 1) > 0};
      });
  return {
      {"device", into(runtime.device, as_choice<RuntimeSpec::Device>({"auto", "cpu", "cuda"}))},
      {"backend", into(runtime.backend, as_text())},
      {"cpu_backend",
       into(runtime.cpu_backend, as_choice<RuntimeSpec::CpuBackend>({"auto", "gloo", "mpi"}))},
      {"timeout", into(runtime.timeout, as_duration())},
      {"distributed_timeout_minutes", into(runtime.timeout, as_minutes()), {}, "timeout"},
      {"warn_after", into(runtime.warn_after, as_duration())},
      {"connect", into(runtime.connect, as_choice<RuntimeSpec::Connect>({"lazy", "eager"}))},
      {"interface", into(runtime.interface, as_text())},
      {"checks", into(runtime.checks, as_checks)},
      {"share_communicators", into(runtime.share_communicators, as_boolean())},
      {"ipc", into(runtime.ipc, as_boolean())},
      {"spares", into(runtime.spares, as_integer(0))},
  };
}

void check_version(const Field& field) {
  if (const int version = field.integer(1); version != kSpecVersion) {
    field.fail(fmt::format("this spec is version {}, and this rankmesh reads version {}", version,
                           kSpecVersion),
               "upgrade rankmesh");
  }
}

ValueReader whole_spec(Spec& spec) {
  const ValueReader groups = entries(
      spec.groups, [&spec](GroupSpec& group) { return section(group_keys(spec, group)); },
      [&spec](const std::string& name) { return group_name(spec, name); });
  // The groups' names depend on the meshes' axes, so they are read last.
  const auto later = std::make_shared<std::optional<Field>>();
  const ValueReader rest = section(
      {
          {"version", {{.kind = ValueType::Kind::kConstant, .least = kSpecVersion}, check_version}},
          {"world_size", into(spec.world_size, as_size_or_auto())},
          {"mesh", mesh_section(spec.mesh)},
          {"meshes", entries(spec.meshes, named_mesh, std::identity())},
          {"groups", {groups.type, [later](const Field& field) { *later = field; }}},
          {"cluster", section(cluster_keys(spec.cluster))},
          {"runtime", section(runtime_keys(spec.runtime))},
      },
      [](const std::string& key, const std::string& usual) -> std::string {
        if (!is_mesh_key(key)) return usual;
        return "it belongs under `mesh`: put `mesh:` above it, and indent it";
      });
  return {rest.type, [=](const Field& document) {
            rest.read(document);
            if (*later) groups.read(**later);
          }};
}

}  // namespace

ValueType spec_value_type() {
  Spec unused;
  return whole_spec(unused).type;
}

}  // namespace detail

Spec parse_spec(std::string_view text, const std::string& file, const Overrides& overrides) {
  Spec spec;
  detail::explain_paste_errors(text, file, [&] {
    const auto document = detail::with_overrides(detail::parse_document(text, file), overrides);
    detail::whole_spec(spec).read(detail::Field(document, file, spec));
  });
  return spec;
}

Spec load_spec(const std::filesystem::path& file, const Overrides& overrides) {
  Overrides all = detail::process_environment("RANKMESH_SPEC") ? detail::inherited_overrides(file)
                                                               : Overrides();
  all.insert(all.end(), overrides.begin(), overrides.end());
  return parse_spec(detail::read_document(file), file.string(), all);
}

}  // namespace rankmesh
