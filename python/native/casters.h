#pragma once

#include <cmath>

#include "rankmesh/comm/types/options.h"
#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

/// Returns the class rankmesh.GlobalRank, which is a subclass of int.
inline py::handle global_rank_type() {
  static const py::handle kType =
      py::object(py::module_::import("rankmesh._ranks").attr("GlobalRank")).release();
  return kType;
}

/// A Duration that Python passes as seconds or as a timedelta.
struct Timeout : Duration {};

/// A timeout that may also be None. It converts to the `timeout` of a call's options.
using CallTimeout = std::optional<Timeout>;

}  // namespace rankmesh::python

namespace pybind11::detail {

/// Accepts any int as a global rank, and returns a rankmesh.GlobalRank.
template <>
struct type_caster<rankmesh::GlobalRank> {
  PYBIND11_TYPE_CASTER(rankmesh::GlobalRank, make_caster<int>::name);

  type_caster() : value(0) {}

  bool load(handle source, bool convert) {
    make_caster<int> number;
    if (!number.load(source, convert)) return false;
    value = rankmesh::GlobalRank(number);
    return true;
  }

  static handle cast(rankmesh::GlobalRank rank, return_value_policy /*policy*/, handle /*parent*/) {
    return rankmesh::python::global_rank_type()(rank.value()).release();
  }
};

/// Returns a group's members as a list of plain ints, which is what torch's tables must hold.
template <>
struct type_caster<rankmesh::Ranks> {
  PYBIND11_TYPE_CASTER(rankmesh::Ranks, const_name("list[int]"));

  static handle cast(const rankmesh::Ranks& ranks, return_value_policy /*policy*/,
                     handle /*parent*/) {
    return pybind11::cast(ranks.to_vector()).release();
  }
};

template <>
struct type_caster<rankmesh::Peer> {
  PYBIND11_TYPE_CASTER(rankmesh::Peer, const_name("int"));

  bool load(handle source, bool /*convert*/) {
    make_caster<int> number;
    if (!number.load(source, /*convert=*/false)) return false;
    const bool is_global = type::handle_of(source).is(rankmesh::python::global_rank_type());
    value = is_global ? rankmesh::Peer(rankmesh::GlobalRank(number))
                      : rankmesh::Peer(static_cast<int>(number));
    return true;
  }
};

template <>
struct type_caster<rankmesh::python::Timeout> {
  PYBIND11_TYPE_CASTER(rankmesh::python::Timeout, const_name("float | timedelta"));

  bool load(handle source, bool /*convert*/) {
    make_caster<double> seconds;
    if (!seconds.load(source, true) &&
        !(hasattr(source, "total_seconds") && seconds.load(source.attr("total_seconds")(), true)))
      return false;
    // A value that is out of range stays out of range, so that the library refuses it.
    const double milliseconds = std::ceil(static_cast<double>(seconds) * 1000);
    const double bounded = milliseconds > 0 ? std::min(milliseconds, 1e15) : 0;
    value = {rankmesh::Duration(static_cast<std::int64_t>(bounded))};
    return true;
  }
};

/// Accepts the name of a reduction, or one of torch's values, such as
/// torch.distributed.ReduceOp.SUM.
template <>
struct type_caster<rankmesh::ReduceOp> {
  PYBIND11_TYPE_CASTER(rankmesh::ReduceOp, const_name("str | ReduceOp"));

  bool load(handle source, bool /*convert*/) {
    static PyObject* const kSum = PyUnicode_InternFromString("sum");
    if (source.ptr() == kSum) return true;
    const object name = isinstance<str>(source)
                            ? reinterpret_borrow<object>(source)
                            : getattr(getattr(source, "op", source), "name", none());
    if (!isinstance<str>(name)) return false;
    value = (name.is(source) ? name : name.attr("lower")()).cast<std::string>();
    return true;
  }
};

}  // namespace pybind11::detail
