#include "rankmesh/reshard/staleness.h"

#include "rankmesh/comm/core/torch_private.h"

namespace rankmesh::detail::reshard {
namespace {

using torch_private::storage_of;

/// Calls `visit` with each shard that was not read from a module, and whether it seems stale.
void inspect(const Inputs& inputs, c10::function_ref<void(const NamedShard&, bool)> visit) {
  for (const bool is_target : {false, true}) {
    if (is_target ? inputs.targets_are_module : inputs.sources_are_module) continue;
    for (const NamedShard& each : is_target ? inputs.targets : inputs.sources)
      visit(each, looks_stale(each.shard.tensor));
  }
}

}  // namespace

bool looks_stale(const at::Tensor& tensor) {
  const c10::StorageImpl* storage = storage_of(tensor);
  if (storage == nullptr || tensor.numel() == 0) return false;
  if (tensor.is_view() && torch_private::storage_of_base(tensor) != storage) return true;
  // Once Python has made an object for a storage, that object holds a reference to it for good.
  const std::size_t users =
      tensor.storage().use_count() - (torch_private::has_python_object(*storage) ? 1 : 0);
  // Tensors that were taken from one another share a version counter, whatever their storage.
  return users == 1 && torch_private::shares_version_counter(tensor);
}

StalenessWatch::StalenessWatch(const Inputs& inputs) {
  inspect(inputs, [&](const NamedShard& each, bool seems_stale) {
    const at::Tensor& tensor = each.shard.tensor;
    const c10::Storage storage = storage_of(tensor) != nullptr ? tensor.storage() : c10::Storage();
    snapshots_.push_back({storage.getWeakStorageImpl(), seems_stale});
  });
}

std::vector<std::string> StalenessWatch::stale_names(const Inputs& inputs) const {
  std::vector<std::string> names;
  auto snapshot = snapshots_.begin();
  inspect(inputs, [&](const NamedShard& each, bool seems_stale) {
    if (snapshot == snapshots_.end()) return;
    const auto& [storage, seemed_stale] = *snapshot++;
    // A shard that has itself been given other storage is not stale, because the run uses that
    // storage.
    if (seems_stale && !seemed_stale && storage_of(storage) == storage_of(each.shard.tensor))
      names.push_back(each.name);
  });
  return names;
}

}  // namespace rankmesh::detail::reshard
