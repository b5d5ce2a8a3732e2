#include "rankmesh/python/native/blocking.h"
#include "rankmesh/python/native/group_binding.h"
#include "rankmesh/python/native/pending.h"
#include "rankmesh/reshard/resharder.h"

namespace rankmesh::python {
namespace {

using detail::reshard::Given;
using detail::reshard::Resharder;

// As ShardReader gives them: for the sources, and then for the targets.
using PythonShard = std::tuple<std::string, at::Tensor, Shape, Shape, bool, bool>;
using PythonSide = std::pair<std::vector<PythonShard>, decltype(Given::unusable)>;
using PythonGiven = std::array<PythonSide, 2>;

Given given_of(PythonGiven& sides) {
  Given given;
  const auto take = [&](PythonSide& side, std::vector<detail::reshard::NamedShard>& shards) {
    for (auto& [name, tensor, shape, offset, padded, is_alias] : side.first) {
      shards.push_back(
          {std::move(name), {tensor, std::move(shape), std::move(offset), padded}, is_alias});
    }
    std::ranges::move(side.second, std::back_inserter(given.unusable));
  };
  take(sides[0], given.sources);
  take(sides[1], given.targets);
  return given;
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
                       CallTimeout timeout) {
        return blocking(bound.group, [&] {
          const ReshardOptions options{buffer_bytes, timeout.duration};
          return BoundResharder{bound.group, std::make_shared<Resharder>(bound.group.impl(),
                                                                         given_of(given), options)};
        });
      }))
      .def("run",
           [](Plan self, PythonGiven given, CallTimeout timeout) {
             blocking(self.group,
                      [&] { self.resharder->run(given_of(given), {timeout.duration}); });
           })
      .def("start",
           [](Plan self, PythonGiven given, CallTimeout timeout) {
             return pending_of(
                 self.group, blocking(self.group, [&] {
                   return Pending<void>(self.resharder->start(given_of(given), {timeout.duration}));
                 }));
           })
      .def("bytes_received", [](Plan self) { return self.resharder->bytes_received(); })
      .def("bytes_sent", [](Plan self) { return self.resharder->bytes_sent(); })
      .def("bytes_copied", [](Plan self) { return self.resharder->bytes_copied(); });
  module.attr("DEFAULT_BUFFER_BYTES") = ReshardOptions().buffer_bytes;
}

}  // namespace rankmesh::python
