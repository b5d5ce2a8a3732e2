// The bindings that rankmesh.testing needs.

#include "rankmesh/python/native/casters.h"
#include "rankmesh/python/native/errors.h"
#include "rankmesh/python/native/gil.h"
#include "rankmesh/python/native/values.h"
#include "rankmesh/testing/fake_rank.h"
#include "rankmesh/testing/run_ranks.h"
#include "rankmesh/testing/thread_generators.h"

namespace rankmesh::python {
namespace {

/// A Fault as Python passes it: whether the rank stalls rather than dies, and then the other
/// fields.
using GivenFault = std::tuple<bool, int, std::string, std::string, int>;

int run_python_ranks(const Spec& spec, const py::object& body, std::optional<int> world_size,
                     std::optional<std::uint32_t> seed, std::vector<std::string> hosts,
                     std::vector<std::string> domains, const std::vector<GivenFault>& faults) {
  RunOptions options{world_size, seed, std::move(hosts), {}, std::move(domains)};
  for (const auto& [stalls, rank, group, operation, occurrence] : faults)
    options.faults.push_back(
        {stalls ? Fault::Kind::kStall : Fault::Kind::kDie, rank, group, operation, occurrence});

  const auto run_body = [&](ProcessGroupCollection& pgs, const std::string& /*label*/) {
    const WithGil held;
    try {
      body(py::cast(pgs, py::return_value_policy::copy));
    } catch (const py::error_already_set& error) {
      throw std::runtime_error(describe_error(error));
    }
  };
  std::optional<py::error_already_set> interrupt;
  const auto interrupted = [&] {
    const WithGil held;
    if (PyErr_CheckSignals() != 0) interrupt.emplace();
    return interrupt.has_value();
  };
  int ranks = 0;
  try {
    const WithoutGil released;
    ranks = detail::run_in_process(spec, run_body, options, interrupted);
  } catch (const Error&) {
    if (!interrupt) throw;
  }
  if (interrupt) throw py::error_already_set(*interrupt);
  return ranks;
}

void bind_fake_rank(py::module_& module) {
  py::class_<FakeRank>(module, "FakeRank")
      .def(py::init<const Spec&, int, std::optional<int>>())
      .def("groups", [](FakeRank& self) { return self.groups(); })
      .def("will_receive_tensors",
           [](FakeRank& self, const std::string& group, const py::object& tensors) {
             self.will_receive(group, arguments_of(py::make_tuple(tensors), {}).positional.at(0));
           })
      .def("will_receive_object",
           [](FakeRank& self, const std::string& group, const py::object& object) {
             self.will_receive(group, pickled(object));
           })
      .def("calls",
           [](const FakeRank& self) {
             std::vector<std::tuple<std::string, std::string, std::int64_t>> calls;
             for (const RecordedCall& call : self.calls())
               calls.emplace_back(call.group, call.operation, call.bytes);
             return calls;
           })
      .def("bytes", &FakeRank::bytes)
      .def("clear_calls", &FakeRank::clear_calls);
}

}  // namespace

void bind_testing(py::module_& module) {
  using detail::ThreadGenerators;
  module.def("run_ranks", run_python_ranks);
  bind_fake_rank(module);
  py::class_<ThreadGenerators>(module, "ThreadGenerators")
      .def(py::init<>())
      .def("close", &ThreadGenerators::close)
      .def_static("use", &ThreadGenerators::use);
}

}  // namespace rankmesh::python
