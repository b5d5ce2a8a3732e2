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

/// How one member, a tensor's *home*, learns who holds which boxes of it.
namespace rankmesh::detail::reshard {

/// The member that the name hashes to.
int directory_of(std::string_view name, const GroupInfo& group);

/// What a home has been offered of one tensor.
class DirectoryEntry {
 public:
  /// The partition will know the box by `owner`.
  void add(const ShardMeta& shard, int member, int owner);

  [[nodiscard]] const Shape& shape() const { return members_by_type_.begin()->first.first; }
  [[nodiscard]] at::ScalarType dtype() const { return members_by_type_.begin()->first.second; }
  /// If there can be none, it adds the reason to `problems`. `role` is what the holdings are to the
  /// user, such as "sources".
  [[nodiscard]] std::optional<CellTree> cut_into_cells(const GroupInfo& group,
                                                       const std::string& name,
                                                       std::string_view role,
                                                       Problems& problems) const;

 private:
  std::map<std::pair<Shape, at::ScalarType>, std::vector<int>> members_by_type_;
  std::vector<CellTree::Owned> boxes_;
};

/// What to say of a tensor that is past CellTree's limit.
std::string describe_too_many_cells();

}  // namespace rankmesh::detail::reshard
