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

inline constexpr std::size_t kMaxSpecBytes = std::size_t{1} << 20;
inline constexpr int kMaxWorldSize = 1 << 24;
/// The most axes, and levels of `hcp` or of a split; and the most entries of `groups`.
inline constexpr std::size_t kMaxLevels = 24;
inline constexpr std::size_t kMaxGroups = 256;
inline constexpr std::size_t kMaxMeshes = 64;

struct AxisSpec {
  std::string name;
  std::optional<int> size;  ///< unset for the rest of the world

  bool operator==(const AxisSpec&) const = default;
};

/// Another framework's layout.
struct PresetSpec {
  static constexpr int kAuto = -1;

  std::string name;
  /// By the keys' short names, such as "tp". A flag is 0 or 1.
  std::map<std::string, int> values;

  bool operator==(const PresetSpec&) const = default;
};

/// The `mesh` section: Megatron's sizes, or else `axes`, or else `preset`. Of Megatron's, an unset
/// one is 1, except that `dp` takes the rest, and the experts' `etp` and
/// `expert_optimizer_instances` follow `tp` and `optimizer_instances`.
struct MeshSpec {
  std::optional<int> tp;
  std::optional<int> cp;
  std::optional<int> pp;
  std::optional<int> dp;
  std::optional<int> ep;
  std::optional<int> etp;
  std::optional<int> vpp;
  std::optional<int> optimizer_instances;
  std::vector<int> hcp;            ///< levels of cp, innermost first
  std::vector<std::string> order;  ///< fastest axis first; empty for tp-cp-ep-dp-pp
  std::optional<std::vector<int>> embedding_stages;
  std::optional<std::vector<int>> position_embedding_stages;
  std::optional<int> expert_optimizer_instances;
  std::optional<int> gtp;   ///< the shards of each tp shard of a weight
  std::optional<int> egtp;  ///< the same for the experts
  std::optional<bool> dynamic_cp;
  std::optional<int> min_dynamic_cp;

  std::vector<AxisSpec> axes;  ///< fastest first
  std::optional<PresetSpec> preset;

  bool operator==(const MeshSpec&) const = default;
};

/// An entry of `meshes`: a mesh over `size` ranks, from rank `offset` on.
struct NamedMeshSpec {
  std::string name;
  std::optional<int> size;  ///< unset for what a given dp implies, or else the rest of the world
  int offset = 0;
  MeshSpec mesh;
};

/// What is unset keeps NCCL's default.
struct NcclOptions {
  /// In the order of NCCL's numbers.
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

/// What a group may have to stay inside. A domain is the GPUs that NVLink joins.
enum class Boundary : std::uint8_t { kNode, kDomain };

inline constexpr std::array kBoundaries = {Boundary::kNode, Boundary::kDomain};

/// "node" or "domain"
const char* name_of(Boundary boundary);

struct GroupOptions {
  std::optional<bool> within_node;  ///< false allows a crossing that would be warned of
  std::optional<Duration> timeout;  ///< unset for `runtime.timeout`
  NcclOptions nccl;
  std::optional<Boundary> within;  ///< not beside `within_node`

  /// What either of the two asks for.
  [[nodiscard]] std::optional<Boundary> boundary() const {
    return within_node.value_or(false) ? Boundary::kNode : within;
  }
  bool operator==(const GroupOptions&) const = default;
};

/// An entry of `groups`: options for a built-in group, or a new group with exactly one of `axes`,
/// `split`, `ranks`, `pair` and `union`.
struct GroupSpec {
  std::string name;
  std::optional<std::vector<std::string>> axes;
  std::optional<std::string> split;
  std::vector<std::optional<int>> sizes;  ///< the levels of `split`; an unset one takes the rest
  std::optional<std::vector<std::vector<int>>> ranks;
  std::optional<std::vector<std::string>> pair;      ///< of meshes
  std::optional<std::vector<std::string>> union_of;  ///< of meshes
  GroupOptions options;
};

struct ClusterSpec {
  /// A rank's number is the launcher's, or is chosen so that every `within` holds.
  enum class Placing : std::uint8_t { kLauncher, kPack };

  std::optional<int> ranks_per_node;
  std::optional<int> ranks_per_domain;
  Placing placement = Placing::kLauncher;
};

struct RuntimeSpec {
  enum class Device : std::uint8_t { kAuto, kCpu, kCuda };
  /// kAuto is shared memory for a group within a node, and otherwise Gloo.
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
  std::optional<std::string> backend;  ///< one that is registered with torch, in place of NCCL
  bool share_communicators = false;
  std::optional<Duration> warn_after;  ///< a call that waits this long has its verdict logged
  /// Processes beyond the world, each of which waits to take a lost rank's place. Any number, 0
  /// too, tells launchers that the job can survive a loss.
  std::optional<int> spares;
};

/// As a spec spells it.
const char* name_of(RuntimeSpec::CpuBackend backend);

/// A mesh spec as it was written. Plan checks that it describes a possible job.
struct Spec {
  std::optional<int> world_size;
  MeshSpec mesh;
  std::vector<NamedMeshSpec> meshes;  ///< in place of `mesh`
  std::vector<GroupSpec> groups;
  ClusterSpec cluster;
  RuntimeSpec runtime;

  /// Where each value stands, by a path such as "mesh.tp". The document's own path is "".
  std::map<std::string, SourceLocation, std::less<>> locations;

  /// Where `path` was written, or else the nearest section around it.
  [[nodiscard]] SourceLocation where(std::string_view path) const;
};

/// Assignments such as "mesh.tp=4", which replace the text's values. The last has the final say.
using Overrides = std::vector<std::string>;

/// Reads a YAML or JSON spec. Throws SpecError. If the file is $RANKMESH_SPEC, the `--set` options
/// of the command that started this process apply first.
Spec load_spec(const std::filesystem::path& file, const Overrides& overrides = {});

/// The same from text. `file` is the name that errors give it.
Spec parse_spec(std::string_view text, const std::string& file = "<spec>",
                const Overrides& overrides = {});

}  // namespace rankmesh
