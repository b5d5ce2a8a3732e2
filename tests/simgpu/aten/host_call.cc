#include "rankmesh/tests/simgpu/aten/host_call.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/InferenceMode.h>

namespace simgpu {

at::Tensor host_view(const at::Tensor& tensor) {
  const c10::InferenceMode writable_anywhere(false);
  c10::Storage memory(c10::Storage::use_byte_size_t(), tensor.storage().nbytes(),
                      c10::DataPtr(tensor.storage().mutable_data(), at::kCPU));
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(memory), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  view._set_conj(tensor.is_conj());
  view._set_neg(tensor.is_neg());
  return view;
}

std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  map_tensors(values, [&](const at::Tensor& tensor) { return tensors.emplace_back(tensor); });
  return tensors;
}

torch::jit::Stack map_tensors(c10::ArrayRef<c10::IValue> values,
                              const std::function<at::Tensor(const at::Tensor&)>& change) {
  torch::jit::Stack changed;
  for (const c10::IValue& value : values) {
    if (value.isTensorList() || value.isOptionalTensorList()) {
      c10::impl::GenericList list(value.toList().elementType());
      for (c10::IValue& item : map_tensors(value.toListRef(), change))
        list.push_back(std::move(item));
      changed.emplace_back(list);
    } else if (value.isTensor() && value.toTensor().defined()) {
      changed.emplace_back(change(value.toTensor()));
    } else {
      changed.push_back(value);
    }
  }
  return changed;
}

torch::jit::Stack call_on_host(const c10::OperatorHandle& op, torch::jit::Stack arguments,
                               std::uint64_t seed) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isDevice()) arguments[i] = at::Device(at::kCPU);
    if (op.schema().arguments()[i].name() == "generator")
      arguments[i] = at::detail::createCPUGenerator(seed);
  }
  // Nothing that the calling thread has switched on, such as autocast, applies inside a kernel.
  const c10::impl::ForceDispatchKeyGuard plain(c10::default_included_set,
                                               c10::default_excluded_set);
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  const at::DisableRecordFunctionGuard outside_profiles;
  op.callBoxed(arguments);
  return arguments;
}

}  // namespace simgpu
