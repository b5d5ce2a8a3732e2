#include "rankmesh/testing/thread_generators.h"

#include <utility>

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace rankmesh::detail {
namespace {

// Every call passes this key just before the CPU's kernel, and so after autograd, tensor subclasses
// and dispatch modes. None of those sees that a generator was added.
constexpr c10::DispatchKey kLastKey = c10::DispatchKey::BackendSelect;

std::optional<at::Generator>& generator_of_thread() {
  static thread_local std::optional<at::Generator> generator;
  return generator;
}

bool means_default_generator(const c10::IValue& given) {
  return given.isNone() || given.toGenerator() == at::globalContext().defaultGenerator(at::kCPU);
}

void pass_own_generator(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        torch::jit::Stack* stack) {
  const std::optional<at::Generator>& own = generator_of_thread();
  if (own && keys.highestBackendKey() == c10::BackendComponent::CPUBit) {
    const c10::FunctionSchema& schema = op.schema();
    c10::IValue& given = torch::jit::peek(*stack, schema.argumentIndexWithName("generator").value(),
                                          schema.arguments().size());
    if (means_default_generator(given)) given = *own;
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kLastKey), stack);
}

/// Returns whether the operator draws numbers itself. The other random operators, such as randn and
/// dropout, call one that does.
bool draws_on_cpu(const c10::OperatorHandle& op) {
  return op.operator_name().getNamespace() == "aten" && op.hasSchema() &&
         op.schema().argumentIndexWithName("generator") &&
         op.hasKernelForDispatchKey(c10::DispatchKey::CPU);
}

}  // namespace

ThreadGenerators::ThreadGenerators()
    : kernels_(std::make_unique<torch::Library>(torch::Library::IMPL, "aten", kLastKey, __FILE__,
                                                __LINE__)) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (const auto op = dispatcher.findOp(name); op && draws_on_cpu(*op)) {
      kernels_->impl(c10::toString(name).c_str(),
                     torch::CppFunction::makeFromBoxedFunction<&pass_own_generator>());
    }
  }
}

ThreadGenerators::~ThreadGenerators() = default;

void ThreadGenerators::close() {
  kernels_.reset();
}

void ThreadGenerators::use(std::optional<at::Generator> generator) {
  generator_of_thread() = std::move(generator);
}

}  // namespace rankmesh::detail
