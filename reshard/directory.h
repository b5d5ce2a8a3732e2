#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "rankmesh/comm/ops/tensor_meta.h"
#include "rankmesh/reshard/planner.h"

// A box is encoded as the pair of its corners.

template <>
struct msgpack::adaptor::pack<rankmesh::detail::reshard::Box> {
  auto& operator()(auto& out, const rankmesh::detail::reshard::Box& box) const {
    return out.pack(std::pair(at::IntArrayRef(box.begin).vec(), at::IntArrayRef(box.end).vec()));
  }
};

template <>
struct msgpack::adaptor::convert<rankmesh::detail::reshard::Box> {
  const auto& operator()(const msgpack::object& in, rankmesh::detail::reshard::Box& box) const {
    const auto [begin, end] = in.as<std::pair<rankmesh::Shape, rankmesh::Shape>>();
    box = {{begin.begin(), begin.end()}, {end.begin(), end.end()}};
    return in;
  }
};

/// Each tensor has a *directory*, which is the member that its name hashes to. The members register
/// their shards of the tensor with it, so it alone learns who holds which boxes.
namespace rankmesh::detail::reshard {

/// Returns the rank within the group of the directory for this name.
int directory_of(std::string_view name, const GroupInfo& group);

/// The shards of one tensor that have been registered with its directory.
class DirectoryEntry {
 public:
  /// Records a shard that `member` holds. The cell tree will list `owner` as the owner of its box.
  void add(const ShardMeta& shard, int member, int owner);

  [[nodiscard]] const Shape& shape() const { return members_by_type_.begin()->first.first; }
  [[nodiscard]] at::ScalarType dtype() const { return members_by_type_.begin()->first.second; }
  /// Cuts the tensor into cells by who owns them. If the shards disagree on the shape or dtype, or
  /// make too many cells, it adds the reason to `problems` and returns nothing. `role` is what that
  /// message calls the shards, such as "sources".
  [[nodiscard]] std::optional<CellTree> cut_into_cells(const GroupInfo& group,
                                                       const std::string& name,
                                                       std::string_view role,
                                                       Problems& problems) const;

 private:
  std::map<std::pair<Shape, at::ScalarType>, std::vector<int>> members_by_type_;
  std::vector<CellTree::Owned> boxes_;
};

/// Returns the error text for a tensor that exceeds CellTree::kMostEntries.
std::string describe_too_many_cells();

}  // namespace rankmesh::detail::reshard
