// Replaces ATen's CUDA kernels with one that runs the CPU's, in stream order.
//
// The caller needs the results' shapes at once. So the operator is first rehearsed on zeros, and
// its real run later fills results of the shapes that this gave. Where shapes depend on the data,
// the host waits for the stream instead, as it does on a GPU.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <shared_mutex>
#include <string_view>

#include <ATen/Context.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include "rankmesh/tests/simgpu/aten/host_call.h"
#include "rankmesh/tests/simgpu/cuda/device.h"
#include "rankmesh/tests/simgpu/cuda/launch.h"
#include "rankmesh/tests/simgpu/cuda/ledger.h"
#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

using torch::jit::Stack;

/// Kernels must stop before libtorch's statics are destroyed.
std::shared_mutex& exiting() {
  static auto& mutex = *new std::shared_mutex;
  return mutex;
}

bool writes(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

/// What a kernel is given at its launch: pointers to device memory, and copies of the host's.
at::Tensor kernel_argument(const at::Tensor& tensor) {
  if (tensor.is_cuda()) return host_view(tensor);
  return tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor : tensor.clone();
}

at::Tensor zeros_laid_out_like(const at::Tensor& tensor) {
  if (!tensor.is_cuda()) return kernel_argument(tensor);
  at::Tensor zeros = host_view(tensor);
  const std::size_t bytes =
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  const c10::Storage memory(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator(), true);
  std::fill_n(static_cast<char*>(memory.mutable_data()), bytes, 0);
  zeros.unsafeGetTensorImpl()->set_storage_keep_dtype(memory);
  zeros.unsafeGetTensorImpl()->set_storage_offset(0);
  return zeros;
}

at::Tensor current_values(const at::Tensor& tensor) {
  return tensor.is_cuda() ? zeros_laid_out_like(tensor).copy_(host_view(tensor))
                          : kernel_argument(tensor);
}

/// One call of an operator on CUDA tensors.
class DeviceCall {
 public:
  DeviceCall(const c10::OperatorHandle& op, Stack arguments)
      : op_(op), arguments_(std::move(arguments)), device_(common_device()), guard_(device_) {
    if (const auto index = op.schema().argumentIndexWithName("generator")) {
      auto* generator = at::get_generator_or_default<at::CUDAGeneratorImpl>(
          arguments_[*index].toOptional<at::Generator>(),
          at::cuda::detail::getDefaultCUDAGenerator(device_.index()));
      const std::scoped_lock lock(generator->mutex_);
      const auto [seed, offset] = generator->philox_engine_inputs(4);
      seed_ = c10::get_hash(seed, offset);
    }
  }

  Stack start() {
    rehearse();
    const Stack results = allocate_results();
    Stack fresh;
    for (std::size_t i = 0; i < results.size(); ++i)
      fresh.push_back(writes(op_.schema().returns()[i]) ? c10::IValue() : results[i]);
    launch(c10::cuda::getCurrentCUDAStream(),
           [op = op_, seed = seed_, arguments = map_tensors(arguments_, kernel_argument),
            outputs = map_tensors(fresh, host_view)] { run(op, arguments, seed, outputs); });
    return results;
  }

 private:
  static void run(const c10::OperatorHandle& op, const Stack& arguments, std::uint64_t seed,
                  const Stack& outputs) try {
    if (sticky_error != cudaSuccess) return;
    const std::shared_lock lock(exiting());
    const Stack results = call_on_host(op, arguments, seed);
    if (op.schema().name() == "aten::copy_" || op.schema().name() == "aten::_foreach_copy_") {
      for (const at::Tensor& to : tensors_in(arguments[0]))
        count("bytes_copied", static_cast<std::int64_t>(to.nbytes()));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::vector<at::Tensor> values = tensors_in(results[i]);
      for (std::size_t j = 0; const at::Tensor& output : tensors_in(outputs[i])) {
        TORCH_CHECK(output.sizes() == values.at(j).sizes(), "its shape depends on the data");
        output.copy_(values[j++]);
      }
    }
  } catch (const c10::IndexError& error) {
    warn(fmt::format("device-side assert in {}: {}", op.schema().name(), error.msg()));
    sticky_error = cudaErrorAssert;
  } catch (const std::exception& error) {
    fatal(fmt::format("{} failed on the device: {}", op.schema().name(), error.what()));
  }

  /// Scalars and indices may be on the CPU.
  [[nodiscard]] at::Device common_device() const {
    std::optional<at::Device> common;
    for (const c10::IValue& argument : arguments_) {
      if (argument.isDevice()) return argument.toDevice();
      for (const at::Tensor& tensor : tensors_in(argument)) {
        if (tensor.is_cpu() && (tensor.dim() == 0 || argument.isOptionalTensorList())) continue;
        TORCH_CHECK(tensor.device() == common.value_or(tensor.device()),
                    "Expected all tensors to be on the same device, but found ", *common, " and ",
                    tensor.device(), " in ", op_.schema().name());
        common = tensor.device();
      }
    }
    return common.value();
  }

  void rehearse() {
    const bool returns_numbers = std::ranges::any_of(op_.schema().returns(), [](const auto& value) {
      return value.type()->str().find("Tensor") == std::string::npos;
    });
    const bool masks = std::ranges::any_of(arguments_, [](const c10::IValue& argument) {
      return argument.isOptionalTensorList() &&
             std::ranges::any_of(tensors_in(argument),
                                 [](const at::Tensor& index) { return index.itemsize() == 1; });
    });
    const bool depends_on_data =
        op_.schema().name() == "aten::index" ? masks : op_.hasTag(at::Tag::dynamic_output_shape);
    try {
      if (!returns_numbers && !depends_on_data) return rehearse_on(zeros_laid_out_like);
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): if the zeros were not the cause,
                                   // it is thrown again
    }
    c10::cuda::getCurrentCUDAStream().synchronize();
    rehearse_on(current_values);
  }

  void rehearse_on(at::Tensor (*stand_in)(const at::Tensor&)) {
    rehearsed_arguments_ = map_tensors(arguments_, stand_in);
    rehearsed_results_ = call_on_host(op_, rehearsed_arguments_, seed_);
  }

  Stack allocate_results() {
    const c10::FunctionSchema& schema = op_.schema();
    const std::vector<at::Tensor> rehearsed = tensors_in(rehearsed_arguments_);
    for (std::size_t i = 0; const at::Tensor& tensor : tensors_in(arguments_)) {
      if (const at::Tensor& like = rehearsed[i++]; tensor.sizes() != like.sizes())
        tensor.resize_(like.sizes()).as_strided_(like.sizes(), like.strides());
    }
    Stack results;
    for (std::size_t i = 0; i < schema.returns().size(); ++i) {
      const auto aliased = std::ranges::find_if(schema.arguments(), [&](const auto& argument) {
        return writes(argument) && writes(schema.returns()[i]) &&
               *argument.alias_info() == *schema.returns()[i].alias_info();
      });
      results.push_back(aliased != schema.arguments().end()
                            ? arguments_[aliased - schema.arguments().begin()]
                            : map_tensors(rehearsed_results_[i], [&](const at::Tensor& like) {
                                return at::empty_strided(like.sizes(), like.strides(),
                                                         like.options().device(device_));
                              })[0]);
    }
    return results;
  }

  const c10::OperatorHandle& op_;
  Stack arguments_;
  at::Device device_;
  c10::cuda::CUDAGuard guard_;
  std::uint64_t seed_ = 0;
  Stack rehearsed_arguments_;
  Stack rehearsed_results_;
};

void simulate(const c10::OperatorHandle& op, Stack* stack) {
  // An operator that works in place returns its first argument, or nothing.
  if (const c10::FunctionSchema& schema = op.schema(); instant && writes(schema.arguments()[0]))
    return torch::jit::drop(*stack, schema.arguments().size() - schema.returns().size());
  const Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  std::ranges::move(DeviceCall(op, arguments).start(), std::back_inserter(*stack));
}

/// Between devices, ATen's own code calls cudaMemcpyAsync, and comes back here to convert.
void simulate_copy(const c10::OperatorHandle& op, Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 3);
  at::Tensor to = arguments[0].toTensor();
  if (to.device() == arguments[1].toTensor().device()) return simulate(op, stack);
  at::native::copy_(to, arguments[1].toTensor(), arguments[2].toBool());
  torch::jit::drop(*stack, 2);
}

/// For a CPU kernel that is made of other operators, and takes no generator of its own.
void use_cpu_kernel(const c10::OperatorHandle& op, Stack* stack) {
  op.callBoxedForDispatchKey(c10::DispatchKey::CPU, *stack);
}

void use_composite_kernel(const c10::OperatorHandle& op, Stack* stack) {
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

bool launches_kernels(const c10::OperatorHandle& op) {
  constexpr std::array<std::string_view, 9> kOnlyBookkeeping = {
      "aten::empty",     "aten::empty_strided",       "aten::resize_",
      "aten::set_",      "aten::record_stream",       "aten::is_set_to",
      "aten::is_pinned", "aten::_local_scalar_dense", "aten::_efficientzerotensor"};
  const bool is_view = std::ranges::any_of(op.schema().returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !writes(result);
  });
  return op.schema().name().starts_with("aten::") && !is_view &&
         op.hasKernelForDispatchKey(c10::DispatchKey::CUDA) &&
         std::ranges::find(kOnlyBookkeeping, op.schema().name()) == kOnlyBookkeeping.end();
}

class IgnoreWarnings final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

[[gnu::constructor]] void replace_cuda_kernels() {
  IgnoreWarnings about_overriding;
  const c10::WarningUtils::WarningHandlerGuard guard(&about_overriding);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  static auto& registrations = *new std::vector<c10::RegistrationHandleRAII>;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    const bool is_copy = name == c10::OperatorName("aten::copy_", "");
    if (!is_copy && !(op && launches_kernels(*op))) continue;
    using c10::KernelFunction;
    registrations.push_back(
        dispatcher.registerImpl(name, c10::DispatchKey::CUDA,
                                is_copy ? KernelFunction::makeFromBoxedFunction<simulate_copy>()
                                : name.name == "aten::native_dropout"
                                    ? KernelFunction::makeFromBoxedFunction<use_cpu_kernel>()
                                    : KernelFunction::makeFromBoxedFunction<simulate>(),
                                std::nullopt, nullptr, "simgpu"));
  }

  // The CPU composes this of other operators, and has no kernel for the fused backward pass.
  registrations.push_back(
      dispatcher.registerImpl({"aten::_fused_rms_norm", ""}, c10::DispatchKey::AutogradCUDA,
                              c10::KernelFunction::makeFromBoxedFunction<use_composite_kernel>(),
                              std::nullopt, nullptr, "simgpu"));

  // These choose operators that the CPU does not have.
  at::Context& context = at::globalContext();
  context.setUserEnabledCuDNN(false);
  context.setSDPUseFlash(false);
  context.setSDPUseMemEfficient(false);
  context.setSDPUseCuDNN(false);
  std::atexit([] { exiting().lock(); });
}

}  // namespace
}  // namespace simgpu
