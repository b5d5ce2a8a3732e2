#pragma once

#include <optional>
#include <span>
#include <vector>

#include <c10/util/FunctionRef.h>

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
  struct Visit {
    py::object module;
    std::optional<std::size_t> parent;  ///< Its position among the visits.
  };

  /// Records a module's tables apart from its children, and appends its tensors to `weights`.
  void add_tables(std::span<const py::object> tables, const py::object& attributes,
                  std::vector<py::object>& weights);
  /// Records the names of a module's children, and appends them to `visits`.
  void add_children(const py::object& children, std::size_t parent, std::vector<Visit>& visits);
  void add_value(PyObject* value);
  void add_tensor(PyObject* value, bool may_go_stale);
  void add_numbers(const py::object& numbers);
  /// Records the keys of a dict, and calls `add_one` with each value that is not None.
  void add_items(PyObject* dict, c10::function_ref<void(PyObject*)> add_one);
  void add_hash(PyObject* object);
  void add_address(const void* object);

  py::object unsaved_buffers_, local_tensor_, spec_, shard_class_;
  std::vector<py::object> table_names_;  // The dicts that every module has.
};

}  // namespace rankmesh::python
