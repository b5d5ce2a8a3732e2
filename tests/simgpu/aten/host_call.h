#pragma once

#include <optional>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>

namespace simgpu {

/// A CPU tensor on the memory of a CUDA one. Like a kernel's pointer, it does not keep that alive.
at::Tensor host_view(const at::Tensor& tensor);

/// The tensors among these values, also those in lists, in order.
std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values);

/// `values` with `change` applied to each of their defined tensors.
torch::jit::Stack map_tensors(c10::ArrayRef<c10::IValue> values,
                              const std::function<at::Tensor(const at::Tensor&)>& change);

/// Runs the operator's CPU kernel, and returns its results. `seed` stands in for its generator.
torch::jit::Stack call_on_host(const c10::OperatorHandle& op, torch::jit::Stack arguments,
                               std::uint64_t seed);

}  // namespace simgpu
