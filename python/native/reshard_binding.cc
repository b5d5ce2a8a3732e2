#include <torch/csrc/autograd/python_variable.h>

#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/groups/replicas.h"
#include "rankmesh/python/native/blocking.h"
#include "rankmesh/python/native/group_binding.h"
#include "rankmesh/python/native/instances.h"
#include "rankmesh/python/native/pending.h"
#include "rankmesh/reshard/resharder.h"

namespace rankmesh::python {
namespace {

using detail::reshard::Inputs;
using detail::reshard::Resharder;

// The tuples that Python's WeightReader produces. PythonGiven holds the sources, and then the
// targets.
using PythonShard = std::tuple<std::string, at::Tensor, Shape, Shape, bool>;
using PythonSide = std::tuple<std::vector<PythonShard>, decltype(Inputs::unusable), bool>;
using PythonGiven = std::array<PythonSide, 2>;

Inputs given_of(PythonGiven& sides) {
  Inputs given;
  const auto take = [&](PythonSide& side, std::vector<detail::reshard::NamedShard>& shards) {
    auto& [read, unusable, is_module] = side;
    for (auto& [name, tensor, shape, offset, padded] : read)
      shards.push_back({std::move(name), {tensor, std::move(shape), std::move(offset), padded}});
    std::ranges::move(unusable, std::back_inserter(given.unusable));
    return is_module;
  };
  given.sources_are_module = take(sides[0], given.sources);
  given.targets_are_module = take(sides[1], given.targets);
  return given;
}

using PythonReplicaKey = std::tuple<std::string, bool, std::vector<std::string>>;

void check_python_replicas(const ProcessGroupCollection& pgs, PythonSide shards,
                           std::vector<PythonReplicaKey> given_keys, CallTimeout timeout) {
  PythonGiven sides = {std::move(shards), {}};
  std::vector<detail::ReplicaKey> keys;
  for (auto& [key, by_stage, by_axes] : given_keys)
    keys.push_back({std::move(key), by_stage, std::move(by_axes)});
  blocking(pgs.world().cpu(),
           [&] { detail::check_replicas(pgs, given_of(sides), keys, {timeout}); });
}

/// Returns a number that identifies a tensor's storage. Returns nothing if `value` is not a tensor,
/// or does not keep its values in a storage of its own.
std::optional<std::uintptr_t> storage_number(py::handle value) {
  if (!THPVariable_Check(value.ptr())) return std::nullopt;
  const at::Tensor& tensor = THPVariable_Unpack(value.ptr());
  if (!tensor.has_storage() || tensor.key_set().has(c10::DispatchKey::Python)) return std::nullopt;
  return reinterpret_cast<std::uintptr_t>(detail::torch_private::storage_of(tensor));
}

struct BoundResharder {
  Group group;
  std::shared_ptr<Resharder> resharder;
};

}  // namespace

void bind_reshard(py::module_& module) {
  using Plan = const BoundResharder&;
  py::class_<BoundResharder>(module, "Resharder")
      .def(py::init([](const BoundGroup& bound, PythonGiven given, std::int64_t buffer_bytes,
                       bool strict, CallTimeout timeout) {
        return blocking(bound.group, [&] {
          const ReshardOptions options{buffer_bytes, timeout, strict};
          return BoundResharder{bound.group, std::make_shared<Resharder>(bound.group.impl(),
                                                                         given_of(given), options)};
        });
      }))
      .def("run",
           [](Plan self, PythonGiven given, CallTimeout timeout) {
             blocking(self.group, [&] { self.resharder->run(given_of(given), {timeout}); });
           })
      .def("start",
           [](Plan self, PythonGiven given, CallTimeout timeout) {
             return pending_of(
                 self.group, blocking(self.group, [&] {
                   return Pending<void>(self.resharder->start(given_of(given), {timeout}));
                 }));
           })
      .def("unused_sources", [](Plan self) { return self.resharder->unused_sources(); })
      .def("bytes_received", [](Plan self) { return self.resharder->bytes_received(); })
      .def("bytes_sent", [](Plan self) { return self.resharder->bytes_sent(); })
      .def("bytes_copied", [](Plan self) { return self.resharder->bytes_copied(); });
  module.def("check_replicas", check_python_replicas);
  module.def("instances_of", instances_of);
  module.def("storage_of", storage_number);
  module.attr("DEFAULT_BUFFER_BYTES") = ReshardOptions().buffer_bytes;
}

}  // namespace rankmesh::python
