#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/topology/duration.h"
#include "rankmesh/topology/error.h"

namespace rankmesh {

/// The limits on the size of a spec's text, and on the number of ranks in a job.
inline constexpr std::size_t kMaxSpecBytes = std::size_t{1} << 20;
inline constexpr int kMaxWorldSize = 1 << 24;
/// The limit on a mesh's axes, and on the levels of `hcp` or of a split.
inline constexpr std::size_t kMaxLevels = 24;
/// The limits on the entries of `groups` and of `meshes`.
inline constexpr std::size_t kMaxGroups = 256;
inline constexpr std::size_t kMaxMeshes = 64;

/// One entry of `mesh.axes`.
struct AxisSpec {
  std::string name;
  std::optional<int> size;  ///< If unset, the axis takes the ranks that the others leave.

  bool operator==(const AxisSpec&) const = default;
};

/// The value of `mesh.preset`, which names another framework, and the sizes given for it.
struct PresetSpec {
  /// The value of a size that is written as `auto`.
  static constexpr int kAuto = -1;

  std::string name;
  /// The values, by the short names of their keys, such as "tp". A flag's value is 0 or 1.
  std::map<std::string, int> values;

  bool operator==(const PresetSpec&) const = default;
};

/// The `mesh` section. It holds one of three things: Megatron's sizes, `axes`, or a `preset`.
///
/// A Megatron size that is unset is 1, with three exceptions: `dp` takes the remaining ranks, `etp`
/// equals `tp`, and `expert_optimizer_instances` equals `optimizer_instances`.
struct MeshSpec {
  std::optional<int> tp;
  std::optional<int> cp;
  std::optional<int> pp;
  std::optional<int> dp;
  std::optional<int> ep;
  std::optional<int> etp;
  std::optional<int> vpp;
  std::optional<int> optimizer_instances;
  std::vector<int> hcp;            ///< the sizes of cp's levels, innermost first
  std::vector<std::string> order;  ///< fastest axis first; empty means tp-cp-ep-dp-pp
  std::optional<std::vector<int>> embedding_stages;
  std::optional<std::vector<int>> position_embedding_stages;
  std::optional<int> expert_optimizer_instances;
  std::optional<int> gtp;   ///< how many parts each tp shard of a weight is split into
  std::optional<int> egtp;  ///< the same as gtp, for the experts' weights
  std::optional<bool> dynamic_cp;
  std::optional<int> min_dynamic_cp;

  std::vector<AxisSpec> axes;  ///< the fastest-varying axis first
  std::optional<PresetSpec> preset;

  bool operator==(const MeshSpec&) const = default;
};

/// An entry of `meshes`: a mesh of `size` consecutive ranks, the first of which is `offset`.
struct NamedMeshSpec {
  std::string name;
  /// If unset, the size follows from `dp` where that is given. Otherwise the mesh extends to the
  /// end of the world.
  std::optional<int> size;
  int offset = 0;
  MeshSpec mesh;
};

/// Options for a group's NCCL communicator. An option that is unset keeps NCCL's default.
struct NcclOptions {
  /// The enumerators have the same values as NCCL's constants.
  enum class CtaPolicy : std::uint8_t { kDefault, kEfficiency, kZero };

  std::optional<bool> is_high_priority_stream;
  std::optional<int> min_ctas;
  std::optional<int> max_ctas;
  std::optional<int> cga_cluster_size;
  std::optional<std::string> net_name;
  std::optional<CtaPolicy> cta_policy;
  std::optional<int> nvls_ctas;
  std::optional<int> traffic_class;
  std::optional<bool> sharp;

  bool operator==(const NcclOptions&) const = default;
};

/// A unit of hardware that a group can be required to stay inside. A domain is a set of GPUs that
/// NVLink connects.
enum class Boundary : std::uint8_t { kNode, kDomain };

inline constexpr std::array kBoundaries = {Boundary::kNode, Boundary::kDomain};

/// Returns "node" or "domain".
const char* name_of(Boundary boundary);

/// The options that any group can have, whether it is built in or defined by the user.
struct GroupOptions {
  /// True requires the group to stay inside a node. False allows it to cross nodes without a
  /// warning.
  std::optional<bool> within_node;
  std::optional<Duration> timeout;  ///< If unset, `runtime.timeout` applies.
  NcclOptions nccl;
  std::optional<Boundary> within;  ///< It cannot be set together with `within_node`.

  /// Returns the boundary that `within` or `within_node` requires the group to stay inside, if any.
  [[nodiscard]] std::optional<Boundary> boundary() const {
    return within_node.value_or(false) ? Boundary::kNode : within;
  }
  bool operator==(const GroupOptions&) const = default;
};

/// An entry of `groups`. It either sets options for a built-in group, or defines a new group with
/// exactly one of `axes`, `split`, `ranks`, `pair` and `union`.
struct GroupSpec {
  std::string name;
  std::optional<std::vector<std::string>> axes;
  std::optional<std::string> split;
  /// The sizes of the levels of `split`. One may be unset, and then takes what the others leave.
  std::vector<std::optional<int>> sizes;
  std::optional<std::vector<std::vector<int>>> ranks;
  std::optional<std::vector<std::string>> pair;      ///< the names of meshes
  std::optional<std::vector<std::string>> union_of;  ///< the names of meshes
  GroupOptions options;
};

/// The `cluster` section, which describes the hardware that the job is planned for.
struct ClusterSpec {
  /// How ranks are numbered. kLauncher keeps the launcher's numbers, and kPack renumbers the ranks
  /// so that every `within` holds.
  enum class Placing : std::uint8_t { kLauncher, kPack };

  std::optional<int> ranks_per_node;
  std::optional<int> ranks_per_domain;
  Placing placement = Placing::kLauncher;
};

/// The `runtime` section, which affects how groups communicate, and not who their members are.
struct RuntimeSpec {
  enum class Device : std::uint8_t { kAuto, kCpu, kCuda };
  /// kAuto uses shared memory for a group that lies within one node, and Gloo for any other.
  enum class CpuBackend : std::uint8_t { kAuto, kGloo, kMpi };
  enum class Connect : std::uint8_t { kLazy, kEager };
  struct alignas(2) Checks {  // so that it fits an atomic
    bool mismatch = false;
    bool nan = false;

    bool operator==(const Checks&) const = default;
  };

  Device device = Device::kAuto;
  CpuBackend cpu_backend = CpuBackend::kAuto;
  Duration timeout = std::chrono::minutes(10);
  Connect connect = Connect::kLazy;
  std::optional<std::string> interface;
  Checks checks;
  /// The name of a backend that is registered with torch, to be used in place of NCCL.
  std::optional<std::string> backend;
  bool share_communicators = false;
  bool ipc = true;  ///< Whether ranks that share a GPU use CUDA IPC in place of NCCL.
  /// If a call waits this long, the verdict on what it is waiting for is logged.
  std::optional<Duration> warn_after;
  /// The number of extra processes, each of which waits to replace a lost rank. Setting it, even to
  /// 0, tells launchers that the job can survive the loss of a rank.
  std::optional<int> spares;
};

/// Returns the backend's name as a spec spells it.
const char* name_of(RuntimeSpec::CpuBackend backend);

/// A spec as it was written. It is not validated until a Plan is made from it.
struct Spec {
  std::optional<int> world_size;
  MeshSpec mesh;
  std::vector<NamedMeshSpec> meshes;  ///< an alternative to `mesh`
  std::vector<GroupSpec> groups;
  ClusterSpec cluster;
  RuntimeSpec runtime;

  /// The position of each value in the text, by its path, such as "mesh.tp". The path of the whole
  /// document is "".
  std::map<std::string, SourceLocation, std::less<>> locations;

  /// Returns where `path` was written. If it was not, returns the position of the nearest enclosing
  /// section.
  [[nodiscard]] SourceLocation where(std::string_view path) const;
};

/// Assignments such as "mesh.tp=4", which replace values in a spec's text. If several set the same
/// key, the last one wins.
using Overrides = std::vector<std::string>;

/// Reads a YAML or JSON spec from a file, and applies `overrides`. If the file is the one that
/// $RANKMESH_SPEC names, the `--set` options of the command that started this process are applied
/// first. Throws SpecError if the file cannot be read, or has an unknown key or a malformed value.
Spec load_spec(const std::filesystem::path& file, const Overrides& overrides = {});

/// Like load_spec(), but reads the spec from `text`. Errors refer to the text by the name `file`.
Spec parse_spec(std::string_view text, const std::string& file = "<spec>",
                const Overrides& overrides = {});

}  // namespace rankmesh
