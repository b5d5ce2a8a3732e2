#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "rankmesh/control/encoding.h"
#include "rankmesh/reshard/planner.h"

MSGPACK_ADD_ENUM(c10::ScalarType);

/// How one member, a tensor's *home*, learns who holds which boxes of it.
namespace rankmesh::detail::reshard {

/// The member that the name hashes to.
int directory_member_of(std::string_view name, const GroupInfo& group);

/// A holding as it travels.
struct Offer {
  std::string name;
  Shape shape;
  at::ScalarType dtype;
  Shape begin;
  Shape end;

  static Offer of(const ShardMeta& meta);

  auto fields() { return std::tie(name, shape, dtype, begin, end); }
};

inline Box box_between(const Shape& begin, const Shape& end) {
  return {{begin.begin(), begin.end()}, {end.begin(), end.end()}};
}

/// What a home has been offered of one tensor.
class DirectoryEntry {
 public:
  /// The partition will know the box by `owner`.
  void add(const Offer& offer, int member, int owner);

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
