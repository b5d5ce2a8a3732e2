#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include "rankmesh/comm/types/options.h"

namespace rankmesh::detail {

/// GPU memory of this process that one other process on the same GPU may read. Destroying it makes
/// that process unmap the memory, and waits up to a second for that.
class ExportedMemory {
 public:
  virtual ~ExportedMemory() = default;
  /// Returns what the other process passes to GpuMemory::map().
  [[nodiscard]] virtual std::string address() const = 0;
  /// Returns whether the export has ended, because torch's allocator has freed some of the memory.
  [[nodiscard]] virtual bool is_revoked() const = 0;
  /// Returns the bytes of an export that GpuMemory::export_buffer() made.
  [[nodiscard]] virtual at::Tensor buffer() const = 0;
};

/// Another process's memory. It is unmapped as soon as that process ends the export or dies, since
/// a mapping keeps the GPU from reusing the memory.
class MappedMemory {
 public:
  virtual ~MappedMemory() = default;
  /// Returns a tensor of bytes for each exported storage. Use their values only inside read().
  [[nodiscard]] virtual const Tensors& storages() const = 0;
  /// Calls `enqueue`, and keeps the memory mapped until the current stream has done that work.
  /// Returns false instead if the memory has been unmapped.
  [[nodiscard]] virtual bool read(c10::function_ref<void()> enqueue) = 0;
};

/// What a backend can do with the memory of this rank's GPU. Any thread may call it. A method that
/// fails throws a std::runtime_error with the cause.
class GpuMemory {
 public:
  virtual ~GpuMemory() = default;
  /// Returns a text that is equal for the processes of one node that use the same GPU.
  [[nodiscard]] virtual std::string gpu_id() const = 0;

  /// Exports the storages of these tensors, without keeping them alive. Returns null if their
  /// allocator does not allow that, as is the case with expandable segments.
  [[nodiscard]] virtual std::shared_ptr<ExportedMemory> export_storages(
      const Tensors& tensors) const = 0;
  /// Allocates memory that can be exported whatever the allocator, and exports it.
  [[nodiscard]] virtual std::shared_ptr<ExportedMemory> export_buffer(std::int64_t bytes) const = 0;
  [[nodiscard]] virtual std::shared_ptr<MappedMemory> map(const std::string& address) const = 0;

  /// Returns a function that does, in a single launch on the current stream, all that `enqueue`
  /// would enqueue. `enqueue` must not allocate GPU memory.
  [[nodiscard]] virtual std::function<void()> fuse(c10::function_ref<void()> enqueue) const = 0;
};

}  // namespace rankmesh::detail
