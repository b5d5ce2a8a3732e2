#include "rankmesh/python/native/blocking.h"
#include "rankmesh/python/native/group_binding.h"
#include "rankmesh/reshard/resharder.h"

namespace rankmesh::python {
namespace {

using detail::reshard::Given;
using detail::reshard::Resharder;

/// A name, a tensor, a global shape, an offset, and whether it is padded and an alias.
using PythonShard = std::tuple<std::string, at::Tensor, Shape, Shape, bool, bool>;
using PythonGiven = std::tuple<std::vector<PythonShard>, std::vector<PythonShard>,
                               std::vector<std::pair<std::string, std::string>>>;

Given given_of(const PythonGiven& from) {
  const auto shards_of = [](const std::vector<PythonShard>& list) {
    std::vector<detail::reshard::NamedShard> shards;
    for (const auto& [name, tensor, shape, offset, padded, is_alias] : list)
      shards.push_back({name, {tensor, shape, offset, padded}, is_alias});
    return shards;
  };
  return {shards_of(std::get<0>(from)), shards_of(std::get<1>(from)), std::get<2>(from)};
}

struct BoundResharder {
  Group group;
  std::shared_ptr<Resharder> resharder;
};

}  // namespace

void bind_reshard(py::module_& module) {
  using Plan = const BoundResharder&;
  py::class_<BoundResharder>(module, "Resharder")
      .def(py::init([](const BoundGroup& bound, const PythonGiven& given, std::int64_t buffer_bytes,
                       CallTimeout timeout) {
        return blocking(bound.group, [&] {
          const ReshardOptions options{buffer_bytes, timeout.duration};
          return BoundResharder{bound.group, std::make_shared<Resharder>(bound.group.impl(),
                                                                         given_of(given), options)};
        });
      }))
      .def("run",
           [](Plan self, const PythonGiven& given, CallTimeout timeout) {
             blocking(self.group,
                      [&] { self.resharder->run(given_of(given), {timeout.duration}); });
           })
      .def("start",
           [](Plan self, const PythonGiven& given, CallTimeout timeout) {
             return bound_pending(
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
