#include "rankmesh/reshard/directory.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/control/hash.h"

namespace rankmesh::detail::reshard {

int directory_of(std::string_view name, const GroupInfo& group) {
  // FNV's low bits mix poorly.
  return static_cast<int>((fnv1a(name) >> 24) % group.size());
}

void DirectoryEntry::add(const ShardMeta& shard, int member, int owner) {
  members_by_type_[{shard.shape, shard.dtype}].push_back(member);
  boxes_.push_back({shard.box, owner});
}

std::optional<CellTree> DirectoryEntry::cut_into_cells(const GroupInfo& group,
                                                       const std::string& name,
                                                       std::string_view role,
                                                       Problems& problems) const {
  if (members_by_type_.size() == 1) {
    std::optional<CellTree> cells = CellTree::of(shape(), boxes_);
    if (!cells) problems.add(name, describe_too_many_cells());
    return cells;
  }
  constexpr std::size_t kMostShown = 4;
  std::vector<std::string> variants;
  for (const auto& [type, members] : members_by_type_) {
    if (variants.size() == kMostShown) break;
    variants.push_back(describe_tensor(type.second, type.first) + " on " +
                       describe_members(group, members));
  }
  problems.add(name, fmt::format("its {} disagree: it is {}", role, fmt::join(variants, ", but ")));
  return std::nullopt;
}

std::string describe_too_many_cells() {
  return fmt::format(
      "the boundaries of its shards cut it into more than {} parts, which is the limit",
      CellTree::kMostEntries);
}

}  // namespace rankmesh::detail::reshard
