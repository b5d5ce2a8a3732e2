#include "rankmesh/reshard/staleness.h"

#include <map>
#include <set>

namespace rankmesh::detail::reshard {
namespace {

const c10::StorageImpl* storage_of(const at::TensorBase& tensor) {
  return tensor.defined() && tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl()
                                                  : nullptr;
}

/// Visits each shard with whether it looks left behind, which one that was made so does too.
void inspect(const Given& given, c10::function_ref<void(const NamedShard&, bool)> visit) {
  std::map<const c10::StorageImpl*, std::set<const c10::TensorImpl*>> ours;
  for (const auto* side : {&given.sources, &given.targets}) {
    for (const NamedShard& each : *side) {
      const at::Tensor& tensor = each.shard.tensor;
      ours[storage_of(tensor)].insert(tensor.unsafeGetTensorImpl());
      if (tensor.defined() && tensor.is_view())
        ours[storage_of(tensor._base())].insert(tensor._base().unsafeGetTensorImpl());
    }
  }
  const auto looks_left = [&](const NamedShard& each) {
    const at::Tensor& tensor = each.shard.tensor;
    const c10::StorageImpl* storage = storage_of(tensor);
    if (storage == nullptr || tensor.numel() == 0) return false;
    if (tensor.is_view() && storage_of(tensor._base()) != storage) return true;
    // Python's object for a storage, once made, holds it for good.
    const std::size_t users =
        tensor.storage().use_count() - (storage->pyobj_slot()->load_pyobj() != nullptr ? 1 : 0);
    if (each.is_alias) return users <= ours[storage].size();
    // Tensors that were taken from one another share a version counter, whatever their storage.
    return users == 1 && !tensor.unsafeGetTensorImpl()->version_counter().unique();
  };
  for (const auto* side : {&given.sources, &given.targets}) {
    for (const NamedShard& each : *side) visit(each, looks_left(each));
  }
}

}  // namespace

StalenessWatch::StalenessWatch(const Given& given) {
  inspect(given, [&](const NamedShard& each, bool looks_left) {
    const at::Tensor& tensor = each.shard.tensor;
    const c10::Storage storage = storage_of(tensor) != nullptr ? tensor.storage() : c10::Storage();
    then_.push_back({storage.getWeakStorageImpl(), looks_left});
  });
}

std::vector<std::string> StalenessWatch::left_behind(const Given& given) const {
  std::vector<std::string> names;
  auto then = then_.begin();
  inspect(given, [&](const NamedShard& each, bool looks_left) {
    if (then == then_.end()) return;
    const auto& [storage, looked_left] = *then++;
    // One that has other storage itself has been followed.
    if (looks_left && !looked_left && storage._unsafe_get_target() == storage_of(each.shard.tensor))
      names.push_back(each.name);
  });
  return names;
}

}  // namespace rankmesh::detail::reshard
