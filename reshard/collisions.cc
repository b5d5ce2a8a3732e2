#include "rankmesh/reshard/collisions.h"

#include <algorithm>
#include <tuple>

#include <fmt/format.h>

#include "rankmesh/reshard/geometry/strided_memory.h"

namespace rankmesh::detail::reshard {
namespace {

struct PlacedShard {
  const ShardMeta* meta;
  const at::Tensor* tensor;
  StridedMemory memory;
  bool is_target;
  int shard;
};

void add_shards(std::vector<PlacedShard>& all, const ShardList& shards, bool is_target) {
  for (std::size_t shard = 0; shard < shards.tensors.size(); ++shard) {
    const at::Tensor& tensor = shards.tensors[shard];
    if (tensor.numel() == 0) continue;
    StridedMemory memory{reinterpret_cast<std::intptr_t>(tensor.const_data_ptr()),
                         tensor.element_size(), c10::DimVector(tensor.sizes())};
    for (const std::int64_t stride : tensor.strides())
      memory.strides.push_back(stride * memory.width);
    all.push_back(
        {&shards.metas[shard], &tensor, std::move(memory), is_target, static_cast<int>(shard)});
  }
}

/// Returns whether `inner` is exactly the view of `outer` that covers `inner`'s box.
bool is_part_of(const PlacedShard& inner, const PlacedShard& outer) {
  const auto meaning = [](const PlacedShard& of) {
    return std::tuple(of.meta->shape, of.meta->dtype, of.tensor->is_conj(), of.tensor->is_neg());
  };
  const Box& box = inner.meta->box;
  if (meaning(inner) != meaning(outer) || !outer.meta->box.contains(box)) return false;
  std::int64_t start = outer.memory.start;
  for (int dim = 0; dim < box.dims(); ++dim) {
    const std::int64_t stride = outer.memory.strides[dim];
    if (inner.memory.sizes[dim] > 1 && inner.memory.strides[dim] != stride) return false;
    start += (box.begin[dim] - outer.meta->box.begin[dim]) * stride;
  }
  return start == inner.memory.start;
}

bool is_harmless(const PlacedShard& target, const PlacedShard& other,
                 const std::vector<PlacedShard>& all) {
  if (other.is_target) return is_part_of(target, other) || is_part_of(other, target);
  // A rank takes values from its own sources where it can, so the part of a target in which such a
  // source already lies is never written.
  const auto keeps_it = [&](const PlacedShard& source) {
    return !source.is_target && source.meta->name == target.meta->name &&
           (is_part_of(target, source) ||
            (is_part_of(source, target) && is_part_of(other, source)));
  };
  return keeps_it(other) || std::ranges::any_of(all, keeps_it);
}

void add_ties(Ties& all, const PlacedShard& one, const PlacedShard& other) {
  if (one.is_target != other.is_target || one.meta->name == other.meta->name) return;
  std::vector<Tie>& ties = one.is_target ? all.targets : all.sources;
  if (is_part_of(one, other)) ties.push_back({one.shard, other.shard});
  if (is_part_of(other, one)) ties.push_back({other.shard, one.shard});
}

}  // namespace

SharedMemory find_shared_memory(const ShardList& sources, const ShardList& targets) {
  std::vector<PlacedShard> all;
  add_shards(all, sources, /*is_target=*/false);
  add_shards(all, targets, /*is_target=*/true);
  std::ranges::stable_sort(all, {}, [](const PlacedShard& each) { return each.memory.start; });

  SharedMemory shared;
  for (auto first = all.begin(); first != all.end(); ++first) {
    const std::int64_t end = first->memory.end();
    for (auto second = first + 1; second != all.end() && second->memory.start < end; ++second) {
      const PlacedShard& target = first->is_target ? *first : *second;
      const PlacedShard& other = first->is_target ? *second : *first;
      if (target.tensor->device() != other.tensor->device()) continue;
      add_ties(shared.ties, target, other);
      if (!target.is_target || !may_intersect(target.memory, other.memory) ||
          is_harmless(target, other, all))
        continue;
      shared.collisions.emplace_back(
          target.meta->name,
          fmt::format("filling the target could overwrite the {} {}, whose memory it shares",
                      other.is_target ? "target" : "source", quote_name(other.meta->name)));
      break;
    }
  }
  std::ranges::sort(shared.collisions);
  std::ranges::sort(shared.ties.sources);
  std::ranges::sort(shared.ties.targets);
  return shared;
}

}  // namespace rankmesh::detail::reshard
