#pragma once

#include <vector>

#include "rankmesh/comm/types/options.h"
#include "rankmesh/python/native/module.h"
#include "rankmesh/reshard/fingerprint.h"

namespace rankmesh::python {

/// Records all that Python's WeightReader would read from modules and dicts. Reading costs
/// microseconds for each tensor, which is more than a GPU needs to copy a small one, so a plan
/// reads again only if this has changed. Anything unusual makes the fingerprint invalid. Hold the
/// GIL.
class WeightsFingerprint {
 public:
  /// The names of the attributes that it reads, which python/rankmesh/_weights.py supplies, and the
  /// class Shard.
  explicit WeightsFingerprint(const py::dict& names);

  void add_modules(const py::list& roots);
  void add_values(const py::dict& values);

  detail::reshard::Fingerprint fingerprint;
  Tensors tensors;  ///< All that it has seen.

 private:
  void add_module(PyObject* module);
  void add_value(PyObject* value);
  void add_tensor(PyObject* value, bool may_go_stale);
  void add_numbers(const py::object& numbers);
  /// Records the keys of a dict, and calls `add_one` with each value that is not None.
  void add_items(PyObject* dict, c10::function_ref<void(PyObject*)> add_one);
  void add_hash(PyObject* object);
  void add_address(const void* object);

  py::object children_, parameters_, buffers_, unsaved_buffers_, local_tensor_, spec_, shard_class_;
  std::vector<py::object> hook_tables_;
  std::vector<PyObject*> ancestors_;
};

}  // namespace rankmesh::python
