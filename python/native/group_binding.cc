#include "rankmesh/python/native/group_binding.h"

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/comm/runtime/group_impl.h"
#include "rankmesh/python/native/blocking.h"
#include "rankmesh/python/native/errors.h"
#include "rankmesh/python/native/fast_methods.h"
#include "rankmesh/python/native/pending.h"
#include "rankmesh/python/native/values.h"

namespace rankmesh::python {
namespace {

using Out = std::optional<at::Tensor>;
using Sizes = std::vector<std::int64_t>;
using Shapes = std::vector<Shape>;
using Tensor = const at::Tensor&;
using Self = const BoundGroup&;
using Released = py::call_guard<WithoutGil>;

template <typename Run, typename Start, typename Convert>
py::object run_or_start(Self self, const Run& run, const Start& start, Convert convert) {
  return self.is_async ? pending_of(self.group, blocking(self.group, start), convert)
                       : result_of(self.group, run, convert);
}

// Calls `self.group.OPERATION(...)`, or its asynchronous form.
#define RANKMESH_CALL(convert, operation, ...)                 \
  run_or_start(                                                \
      self, [&] { return self.group.operation(__VA_ARGS__); }, \
      [&] { return self.group.operation##_async(__VA_ARGS__); }, convert)

void bind_basics(py::class_<BoundGroup>& group) {
  group.def("name", [](Self self) { return self.group.name(); })
      .def("rank", [](Self self) { return self.group.rank(); })
      .def("size", [](Self self) { return self.group.size(); })
      .def("ranks", [](Self self) { return self.group.ranks(); })
      .def("describe", [](Self self) { return c10::str(self.group); })
      .def("cpu", [](Self self) { return BoundGroup{self.group.cpu()}; })
      .def("starter", [](Self self) { return BoundGroup{self.group, true}; })
      .def("same", [](Self self, Self other) { return self.group == other.group; })
      .def("torch", [](Self self) { return self.group.torch(); })
      .def("connect",
           [](Self self, std::optional<Peer> peer) {
             blocking(self.group, [&] {
               if (peer) return self.group.connect(*peer);
               self.group.connect();
             });
           })
      .def("close", [](Self self) { blocking(self.group, [&] { self.group.close(); }); })
      .def("_set_compares_calls",
           [](Self self, bool on) { self.group.impl()->compares_calls = on; })
      .def("stats",
           [](const BoundGroup& self) {
             const auto [calls, bytes, waiting] = self.group.stats();
             return std::tuple(calls, bytes, std::chrono::duration<double>(waiting).count());
           })
      .def("is_closed", [](Self self) { return self.group.is_closed(); })
      .def(
          "backend_name", [](Self self) { return self.group.backend_name(); }, Released())
      .def("is_initialized", [](Self self) { return self.group.is_initialized(); }, Released());
  bind_controls(group, std::mem_fn(&BoundGroup::group));
}

void bind_collectives(py::class_<BoundGroup>& group) {
  def_fast(group, "all_reduce", [](Self self, Tensor tensor, ReduceOp op, CallTimeout timeout) {
    return RANKMESH_CALL(Cast(), all_reduce, tensor, {op, timeout});
  });
  def_fast(group, "all_reduce_fused",
           [](Self self, const Tensors& tensors, ReduceOp op, CallTimeout timeout) {
             return RANKMESH_CALL(Cast(), all_reduce_fused, tensors, {op, timeout});
           });
  def_fast(group, "reduce",
           [](Self self, Tensor tensor, Peer root, ReduceOp op, CallTimeout timeout) {
             return RANKMESH_CALL(Cast(), reduce, tensor, root, {op, timeout});
           });
  def_fast(group, "broadcast", [](Self self, Tensor tensor, Peer root, CallTimeout timeout) {
    return RANKMESH_CALL(Cast(), broadcast, tensor, root, {timeout});
  });
  def_fast(group, "barrier", [](Self self, CallTimeout timeout) {
    return RANKMESH_CALL(Cast(), barrier, {timeout});
  });
  def_fast(group, "all_gather",
           [](Self self, Tensor tensor, std::int64_t dim, const Out& out, CallTimeout timeout) {
             return RANKMESH_CALL(Cast(), all_gather, tensor,
                                  {dim, out.value_or(at::Tensor()), timeout});
           });
  def_fast(group, "all_gather_v",
           [](Self self, Tensor tensor, Shapes shapes, Tensors out, CallTimeout timeout) {
             return RANKMESH_CALL(Cast(), all_gather_v, tensor,
                                  {std::move(shapes), std::move(out), timeout});
           });
  def_fast(group, "reduce_scatter",
           [](Self self, Tensor tensor, ReduceOp op, std::int64_t dim, Sizes sizes, const Out& out,
              CallTimeout timeout) {
             return RANKMESH_CALL(Cast(), reduce_scatter, tensor,
                                  {op, dim, std::move(sizes), out.value_or(at::Tensor()), timeout});
           });
  def_fast(
      group, "gather",
      [](Self self, Tensor tensor, Peer root, Shapes shapes, Tensors out, CallTimeout timeout) {
        return RANKMESH_CALL(Cast(), gather, tensor, root,
                             {std::move(shapes), std::move(out), timeout});
      });
  def_fast(group, "scatter",
           [](Self self, const Tensors& tensors, Peer root, Shapes shapes, const Out& out,
              CallTimeout timeout) {
             return RANKMESH_CALL(Cast(), scatter, tensors, root,
                                  {std::move(shapes), out.value_or(at::Tensor()), timeout});
           });
  def_fast(group, "all_to_all",
           [](Self self, Tensor tensor, Sizes send_sizes, Sizes recv_sizes, const Out& out,
              CallTimeout timeout) {
             return RANKMESH_CALL(Cast(), all_to_all, tensor,
                                  {std::move(send_sizes), std::move(recv_sizes),
                                   out.value_or(at::Tensor()), timeout});
           });
  def_fast(group, "all_to_all_list",
           [](Self self, const Tensors& tensors, Shapes shapes, Tensors out, CallTimeout timeout) {
             return RANKMESH_CALL(Cast(), all_to_all, tensors,
                                  {std::move(shapes), std::move(out), timeout});
           });
}

void bind_transfers(py::class_<BoundGroup>& group) {
  def_fast(group, "send", [](Self self, Tensor tensor, Peer to, CallTimeout timeout) {
    return RANKMESH_CALL(Cast(), send, tensor, to, {timeout});
  });
  def_fast(group, "recv", [](Self self, Tensor tensor, Peer from, CallTimeout timeout) {
    return RANKMESH_CALL(Cast(), recv, tensor, from, {timeout});
  });
  def_fast(group, "exchange",
           [](Self self, const std::vector<Transfer>& transfers, bool links, CallTimeout timeout) {
             return RANKMESH_CALL(Cast(), exchange, transfers, {links, timeout});
           });
  def_fast(group, "ring_shift",
           [](Self self, Tensor tensor, int shift, const Out& out, CallTimeout timeout) {
             return RANKMESH_CALL(Cast(), ring_shift, tensor,
                                  {shift, out.value_or(at::Tensor()), timeout});
           });
  group.def("send_dict", [](Self self, const TensorDict& tensors, Peer to, CallTimeout timeout) {
    return RANKMESH_CALL(Cast(), send_dict, tensors, to, {timeout});
  });
  group.def("recv_dict", [](Self self, Peer from, CallTimeout timeout) {
    return RANKMESH_CALL(Cast(), recv_dict, from, {timeout});
  });
  group.def("broadcast_dict",
            [](Self self, const TensorDict& tensors, Peer root, CallTimeout timeout) {
              return RANKMESH_CALL(Cast(), broadcast_dict, tensors, root, {timeout});
            });
}

void bind_objects(py::class_<BoundGroup>& group) {
  group.def("all_gather_object", [](Self self, py::handle object, CallTimeout timeout) {
    const Value value = pickled(object);
    return RANKMESH_CALL([](const Values& all) { return unpickled(to_value(all)); },
                         all_gather_object, value, {timeout});
  });
  group.def("broadcast_object", [](Self self, py::handle object, Peer root, CallTimeout timeout) {
    const bool is_root =
        root == Peer(self.group.rank()) || root == Peer(self.group.ranks()[self.group.rank()]);
    const Value value = is_root ? pickled(object) : Value();
    return RANKMESH_CALL(unpickled, broadcast_object, value, root, {timeout});
  });
  group.def("gather_object", [](Self self, py::handle object, Peer root, CallTimeout timeout) {
    const Value value = pickled(object);
    return RANKMESH_CALL([](const Values& all) { return unpickled(to_value(all)); }, gather_object,
                         value, root, {timeout});
  });
  group.def("scatter_object",
            [](Self self, const py::sequence& objects, Peer root, CallTimeout timeout) {
              Values values;
              for (const py::object object : objects) values.push_back(pickled(object));
              return RANKMESH_CALL(unpickled, scatter_object, values, root, {timeout});
            });
  group.def("send_object", [](Self self, py::handle object, Peer to, CallTimeout timeout) {
    const Value value = pickled(object);
    return RANKMESH_CALL(Cast(), send_object, value, to, {timeout});
  });
  group.def("recv_object", [](Self self, Peer from, CallTimeout timeout) {
    return RANKMESH_CALL(unpickled, recv_object, from, {timeout});
  });
}

void bind_calls(py::class_<BoundGroup>& group) {
  group.def("serve", [](Self self, const std::string& name, py::object function, bool ordered,
                        int max_pending) {
    const Handler handler = handler_of(std::move(function));
    const WithoutGil released;
    self.group.serve(name, handler, {ordered, max_pending});
  });
  group.def(
      "unserve", [](Self self, const std::string& name) { self.group.unserve(name); }, Released());
  group.def("call", [](Self self, Peer peer, const std::string& name, const py::tuple& positional,
                       const py::dict& keywords, CallTimeout timeout) {
    const CallArguments arguments = arguments_of(positional, keywords);
    return RANKMESH_CALL(object_of, call, peer, name, CallOptions{timeout}, arguments);
  });
  group.def("call_all", [](Self self, const std::string& name, const py::tuple& positional,
                           const py::dict& keywords, CallTimeout timeout) {
    const CallArguments arguments = arguments_of(positional, keywords);
    py::list results;
    for (const Outcome<Value>& outcome : blocking(self.group, [&] {
           return self.group.call_all(name, CallOptions{timeout}, arguments);
         }))
      results.append(outcome.ok() ? object_of(outcome.value()) : python_error(outcome.error()));
    return results;
  });
  group.def("call_all_checked", [](Self self, const std::string& name, const py::tuple& positional,
                                   const py::dict& keywords, CallTimeout timeout) {
    const CallArguments arguments = arguments_of(positional, keywords);
    return object_of(to_value(blocking(self.group, [&] {
      return self.group.call_all_checked(name, CallOptions{timeout}, arguments);
    })));
  });
}

#undef RANKMESH_CALL

}  // namespace

void bind_group(py::module_& module) {
  py::class_<BoundGroup> group(module, "Group");
  bind_basics(group);
  bind_collectives(group);
  bind_transfers(group);
  bind_objects(group);
  bind_calls(group);
}

}  // namespace rankmesh::python
