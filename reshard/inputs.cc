#include "rankmesh/reshard/inputs.h"

#include <algorithm>
#include <optional>

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/safe_numerics.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/reshard/collisions.h"

namespace rankmesh::detail::reshard {
namespace {

/// Returns `sizes`, with `filler` inserted at the front until there are `dims` entries.
c10::DimVector extended(at::IntArrayRef sizes, std::size_t dims, std::int64_t filler) {
  c10::DimVector all(dims - sizes.size(), filler);
  all.append(sizes.begin(), sizes.end());
  return all;
}

std::optional<std::string> problem_with_position(const Shard& shard) {
  const auto& [tensor, shape, offset, padded] = shard;
  constexpr std::uint64_t kMostElements = std::uint64_t{1} << 56;
  if (shape.size() > Pieces::kMostDims)
    return fmt::format("it has more than {} dimensions", Pieces::kMostDims);
  std::uint64_t numel = 0;
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }) ||
      c10::safe_multiplies_u64(shape, &numel) || numel > kMostElements)
    return fmt::format("the global shape {} has a negative size, or more than 2^56 elements",
                       shape);

  bool fits = offset.size() == shape.size() && tensor.dim() <= std::ssize(shape);
  if (fits && tensor.numel() > 0) {
    const c10::DimVector sizes = extended(tensor.sizes(), shape.size(), 1);
    for (std::size_t dim = 0; dim < shape.size(); ++dim)
      fits &= offset[dim] >= 0 && offset[dim] <= shape[dim] - sizes[dim];
  }
  if (fits) return std::nullopt;
  return fmt::format("a shard of {} at the offset {} does not fit the global shape {}",
                     tensor.sizes(), offset, shape);
}

void add(ShardList& shards, const NamedShard& named) {
  const auto& [tensor, shape, offset, padded] = named.shard;
  const c10::DimVector sizes = extended(tensor.sizes(), shape.size(), 1);
  // An empty shard's offset means nothing, and frameworks differ on it.
  Box box = Box::whole(sizes);
  for (int dim = 0; dim < box.dims() && tensor.numel() > 0; ++dim)
    box.end[dim] += box.begin[dim] = offset[dim];
  shards.metas.push_back({named.name, shape, tensor.scalar_type(), std::move(box), padded});
  shards.tensors.push_back(tensor.as_strided(sizes, extended(tensor.strides(), shape.size(), 0)));
}

}  // namespace

std::int64_t ShardList::offset_of(int shard, const Box& box) const {
  std::int64_t offset = 0;
  for (int dim = 0; dim < box.dims(); ++dim)
    offset += (box.begin[dim] - metas[shard].box.begin[dim]) * tensors[shard].stride(dim);
  return offset;
}

at::Tensor ShardList::view(int shard, const Box& box) const {
  const at::Tensor& tensor = tensors[shard];
  if (box == metas[shard].box) return tensor;
  return tensor.as_strided(box.sizes(), tensor.strides(),
                           tensor.storage_offset() + offset_of(shard, box));
}

bool CheckedInputs::any_tensor(bool on_device) const {
  const auto is_there = [&](const at::Tensor& tensor) {
    return tensor.numel() > 0 && tensor.is_cpu() != on_device;
  };
  return std::ranges::any_of(sources.tensors, is_there) ||
         std::ranges::any_of(targets.tensors, is_there);
}

void CheckedInputs::release_memory() {
  // Asking to write gives a copy-on-write target memory of its own.
  for (const at::Tensor& target : targets.tensors) std::ignore = target.storage().mutable_data();
  for (Tensors* tensors : {&sources.tensors, &targets.tensors})
    std::ranges::transform(*tensors, tensors->begin(), torch_private::unowned_alias);
}

Fingerprint fingerprint_of(const Inputs& inputs) {
  Fingerprint fingerprint;
  if (!inputs.unusable.empty()) fingerprint.invalidate();
  for (const std::vector<NamedShard>* side : {&inputs.sources, &inputs.targets}) {
    fingerprint.add(std::ssize(*side));
    for (const auto& [name, shard] : *side) {
      fingerprint.add(std::string_view(name));
      fingerprint.add(shard.tensor);
      fingerprint.add(shard.global_shape);
      fingerprint.add(shard.offset);
      fingerprint.add(shard.padded ? 1 : 0);
    }
  }
  return fingerprint;
}

std::shared_ptr<const std::vector<c10::Storage>> storages_of(const Inputs& inputs) {
  auto storages = std::make_shared<std::vector<c10::Storage>>();
  for (const std::vector<NamedShard>* side : {&inputs.sources, &inputs.targets}) {
    for (const auto& [_, shard] : *side) {
      if (torch_private::storage_of(shard.tensor) != nullptr &&
          !shard.tensor.key_set().has(c10::DispatchKey::Python))
        storages->push_back(shard.tensor.storage());
    }
  }
  return storages;
}

CheckedInputs check(const GroupInfo& group, const Inputs& inputs) {
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  CheckedInputs checked{.sources_are_module = inputs.sources_are_module,
                        .targets_are_module = inputs.targets_are_module};
  for (const auto& [name, why] : inputs.unusable) checked.problems.add(name, why, {group.rank});
  for (const bool is_target : {false, true}) {
    for (const NamedShard& each : is_target ? inputs.targets : inputs.sources) {
      auto problem = ops::problem_with_argument(group, each.shard.tensor, is_target);
      if (!problem) problem = problem_with_position(each.shard);
      if (problem) {
        checked.problems.add(each.name, *problem, {group.rank});
      } else {
        add(is_target ? checked.targets : checked.sources, each);
      }
    }
  }
  SharedMemory shared = find_shared_memory(checked.sources, checked.targets);
  for (const auto& [name, text] : shared.collisions) checked.problems.add(name, text, {group.rank});
  checked.ties = std::move(shared.ties);
  return checked;
}

}  // namespace rankmesh::detail::reshard
