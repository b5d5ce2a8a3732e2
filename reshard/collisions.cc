#include "rankmesh/reshard/collisions.h"

#include <algorithm>
#include <tuple>

#include <fmt/format.h>

#include "rankmesh/reshard/geometry/footprint.h"

namespace rankmesh::detail::reshard {
namespace {

struct InMemory {
  const Holding* holding;
  const at::Tensor* tensor;
  Footprint footprint;
  bool is_target;
  int shard;
};

void add_shards(std::vector<InMemory>& all, const Side& side, bool is_target) {
  for (std::size_t shard = 0; shard < side.tensors.size(); ++shard) {
    const at::Tensor& tensor = side.tensors[shard];
    if (tensor.numel() == 0) continue;
    Footprint footprint{reinterpret_cast<std::intptr_t>(tensor.const_data_ptr()),
                        tensor.element_size(), c10::DimVector(tensor.sizes())};
    for (const std::int64_t stride : tensor.strides())
      footprint.strides.push_back(stride * footprint.width);
    all.push_back(
        {&side.holdings[shard], &tensor, std::move(footprint), is_target, static_cast<int>(shard)});
  }
}

/// Whether `inner` is just the view of `outer` at its own box.
bool is_part_of(const InMemory& inner, const InMemory& outer) {
  const auto meaning = [](const InMemory& of) {
    return std::tuple(of.holding->shape, of.holding->dtype, of.tensor->is_conj(),
                      of.tensor->is_neg());
  };
  const Box& box = inner.holding->box;
  if (meaning(inner) != meaning(outer) || !outer.holding->box.contains(box)) return false;
  std::int64_t start = outer.footprint.start;
  for (int dim = 0; dim < box.dims(); ++dim) {
    const std::int64_t stride = outer.footprint.strides[dim];
    if (inner.footprint.sizes[dim] > 1 && inner.footprint.strides[dim] != stride) return false;
    start += (box.begin[dim] - outer.holding->box.begin[dim]) * stride;
  }
  return start == inner.footprint.start;
}

bool is_harmless(const InMemory& target, const InMemory& other, const std::vector<InMemory>& all) {
  if (other.is_target) return is_part_of(target, other) || is_part_of(other, target);
  // A rank prefers its own sources, so what one of them has in place is not written.
  const auto keeps_it = [&](const InMemory& source) {
    return !source.is_target && source.holding->name == target.holding->name &&
           (is_part_of(target, source) ||
            (is_part_of(source, target) && is_part_of(other, source)));
  };
  return keeps_it(other) || std::ranges::any_of(all, keeps_it);
}

void add_ties(Ties& all, const InMemory& one, const InMemory& other) {
  if (one.is_target != other.is_target || one.holding->name == other.holding->name) return;
  std::vector<Tie>& ties = one.is_target ? all.targets : all.sources;
  if (is_part_of(one, other)) ties.push_back({one.shard, other.shard});
  if (is_part_of(other, one)) ties.push_back({other.shard, one.shard});
}

}  // namespace

SharedMemory find_shared_memory(const Side& sources, const Side& targets) {
  std::vector<InMemory> all;
  add_shards(all, sources, /*is_target=*/false);
  add_shards(all, targets, /*is_target=*/true);
  std::ranges::stable_sort(all, {}, [](const InMemory& each) { return each.footprint.start; });

  SharedMemory shared;
  for (auto first = all.begin(); first != all.end(); ++first) {
    const std::int64_t end = first->footprint.end();
    for (auto second = first + 1; second != all.end() && second->footprint.start < end; ++second) {
      const InMemory& target = first->is_target ? *first : *second;
      const InMemory& other = first->is_target ? *second : *first;
      if (target.tensor->device() != other.tensor->device()) continue;
      add_ties(shared.ties, target, other);
      if (!target.is_target || !may_intersect(target.footprint, other.footprint) ||
          is_harmless(target, other, all))
        continue;
      shared.collisions.emplace_back(
          target.holding->name,
          fmt::format("filling the target could overwrite the {} {}, whose memory it shares",
                      other.is_target ? "target" : "source", quote_name(other.holding->name)));
      break;
    }
  }
  std::ranges::sort(shared.collisions);
  std::ranges::sort(shared.ties.sources);
  std::ranges::sort(shared.ties.targets);
  return shared;
}

}  // namespace rankmesh::detail::reshard
