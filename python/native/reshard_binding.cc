#include <algorithm>
#include <span>
#include <vector>

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/python_variable.h>

#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/groups/replicas.h"
#include "rankmesh/python/native/blocking.h"
#include "rankmesh/python/native/group_binding.h"
#include "rankmesh/python/native/pending.h"
#include "rankmesh/python/native/weights_fingerprint.h"
#include "rankmesh/reshard/resharder.h"

namespace rankmesh::python {
namespace {

using detail::reshard::Inputs;
using detail::reshard::Resharder;
using detail::reshard::RunInputs;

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

/// Returns `objects`, together with all the containers that can be reached from them.
std::vector<PyObject*> reachable_from(std::vector<PyObject*> objects) {
  struct Search {
    ska::flat_hash_set<PyObject*> seen;
    std::vector<PyObject*> found;
  } search{{objects.begin(), objects.end()}, std::move(objects)};
  const visitproc visit = [](PyObject* object, void* state) {
    auto& [seen, found] = *static_cast<Search*>(state);
    if (PyObject_IS_GC(object) != 0 && seen.insert(object).second) found.push_back(object);
    return 0;
  };
  for (std::size_t next = 0; next < search.found.size(); ++next) {
    PyObject* object = search.found[next];
    if (PyObject_IS_GC(object) != 0) Py_TYPE(object)->tp_traverse(object, visit, &search);
  }
  return std::move(search.found);
}

/// Returns every living instance of the class `kind`. An instance that gc.freeze() has hidden from
/// the collector is found if it can be reached from an object that is not hidden, or from the
/// result of calling `roots`.
///
/// Python code could not do this safely. It may release the GIL while it holds the collector's
/// list, and another thread then fails to resize a tuple that is on that list.
py::list instances_of(const py::type& kind, const py::function& roots) {
  py::list instances;
  const py::object list_objects = py::module_::import("gc").attr("get_objects");
  py::list listed = list_objects();
  const auto items = [&] {
    const std::span all(PySequence_Fast_ITEMS(listed.ptr()), listed.size());
    return std::vector<PyObject*>(all.begin(), all.end());
  };
  std::vector<PyObject*> objects = items();
  // gc.freeze() hides objects from that list. A class is older than its instances, so none of them
  // is hidden unless the class is too.
  if (std::ranges::find(objects, kind.ptr()) == objects.end()) {
    listed = py::list();
    const py::object further = roots();  // It is new, so the collector lists it.
    listed = list_objects();
    objects = reachable_from(items());
  }
  for (PyObject* object : objects) {
    if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(kind.ptr())) != 0)
      instances.append(py::handle(object));
  }
  return instances;
}

struct BoundResharder {
  RunInputs inspect(PythonGiven given, const WeightsFingerprint& seen) {
    inspected.invalidate();
    RunInputs inputs = blocking(group, [&] { return resharder->inspect(given_of(given)); });
    inspected = seen.fingerprint;
    return inputs;
  }

  /// Returns what inspect() last returned, if that holds for these weights too.
  [[nodiscard]] std::optional<RunInputs> reuse(const WeightsFingerprint& seen) const {
    const auto shards =
        seen.fingerprint.matches(inspected) ? resharder->reusable_shards() : nullptr;
    if (!shards) return std::nullopt;
    const auto storages = std::make_shared<std::vector<c10::Storage>>();
    storages->reserve(seen.tensors.size());
    for (const at::Tensor& tensor : seen.tensors) storages->push_back(tensor.storage());
    return RunInputs{shards, storages};
  }

  Group group;
  std::shared_ptr<Resharder> resharder;
  detail::reshard::Fingerprint inspected;
};

}  // namespace

void bind_reshard(py::module_& module) {
  using Plan = const BoundResharder&;
  const py::class_<RunInputs> opaque(module, "RunInputs");
  py::class_<WeightsFingerprint>(module, "WeightsFingerprint")
      .def(py::init<const py::dict&>())
      .def("add_modules", &WeightsFingerprint::add_modules)
      .def("add_values", &WeightsFingerprint::add_values)
      .def("invalidate", [](WeightsFingerprint& self) { self.fingerprint.invalidate(); });
  py::class_<BoundResharder>(module, "Resharder")
      .def(py::init([](const BoundGroup& bound, PythonGiven given, std::int64_t buffer_bytes,
                       bool strict, CallTimeout timeout) {
        return blocking(bound.group, [&] {
          const ReshardOptions options{buffer_bytes, timeout, strict};
          return BoundResharder{bound.group, std::make_shared<Resharder>(bound.group.impl(),
                                                                         given_of(given), options)};
        });
      }))
      .def("is_on_device", [](Plan self) { return self.resharder->is_on_device(); })
      .def("inspect", &BoundResharder::inspect)
      .def("reuse", &BoundResharder::reuse)
      .def("run",
           [](Plan self, const RunInputs& inputs, CallTimeout timeout) {
             blocking(self.group, [&] { self.resharder->run(inputs, {timeout}); });
           })
      .def("start",
           [](Plan self, const RunInputs& inputs, CallTimeout timeout) {
             return pending_of(self.group, blocking(self.group, [&] {
                                 return Pending<void>(self.resharder->start(inputs, {timeout}));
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
