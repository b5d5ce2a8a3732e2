#include "rankmesh/reshard/fingerprint.h"

#include "rankmesh/comm/core/torch_private.h"

namespace rankmesh::detail::reshard {

void Fingerprint::add(at::IntArrayRef numbers) {
  add(static_cast<std::int64_t>(numbers.size()));
  words_.insert(words_.end(), numbers.begin(), numbers.end());
}

void Fingerprint::add(std::string_view name) {
  add(static_cast<std::int64_t>(std::hash<std::string_view>()(name)));
}

void Fingerprint::add(const at::Tensor& tensor) {
  const c10::StorageImpl* storage = torch_private::storage_of(tensor);
  // Writing to copy-on-write memory moves it, so its address says nothing about the next run.
  if (storage == nullptr || tensor.key_set().has(c10::DispatchKey::Python) || tensor.is_nested() ||
      !(tensor.is_cuda() || tensor.is_cpu()) || torch_private::is_copy_on_write(*storage))
    return invalidate();
  words_.insert(words_.end(),
                {reinterpret_cast<std::intptr_t>(storage->data()),
                 static_cast<std::int64_t>(storage->nbytes()), tensor.storage_offset(),
                 static_cast<std::int64_t>(tensor.key_set().raw_repr()),
                 (static_cast<std::int64_t>(tensor.scalar_type()) << 16) + tensor.get_device()});
  add(tensor.sizes());
  add(tensor.strides());
}

}  // namespace rankmesh::detail::reshard
