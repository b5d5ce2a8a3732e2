#include "rankmesh/comm/autograd.h"

#include <functional>
#include <utility>

#include <torch/csrc/autograd/custom_function.h>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh::autograd {
namespace {

using torch::autograd::AutogradContext;
using Map = std::function<at::Tensor(const at::Tensor&)>;

/// Every collective is a linear map, and its backward pass is the adjoint map.
struct LinearMap : torch::CustomClassHolder {
  LinearMap(Map forward, Map adjoint) : forward(std::move(forward)), adjoint(std::move(adjoint)) {}

  Map forward;
  Map adjoint;
};

at::Tensor differentiable(const at::Tensor& tensor, Map forward, Map adjoint);

struct Collective : torch::autograd::Function<Collective> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& tensor,
                            const c10::intrusive_ptr<LinearMap>& map) {
    context->saved_data["map"] = c10::IValue::make_capsule(map);
    return map->forward(tensor);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const auto map =
        c10::static_intrusive_pointer_cast<LinearMap>(context->saved_data["map"].toCapsule());
    return {differentiable(gradients[0], map->adjoint, map->forward), at::Tensor()};
  }
};

at::Tensor differentiable(const at::Tensor& tensor, Map forward, Map adjoint) {
  // Tensor subclasses and meta tensors are allowed here, because some maps send nothing, or send a
  // plain copy.
  const bool may_pass = tensor.key_set().has(c10::DispatchKey::Python) || tensor.is_meta();
  if (const auto problem = detail::ops::problem_with(tensor); problem && !may_pass)
    throw ArgumentError(*problem);
  return Collective::apply(tensor,
                           c10::make_intrusive<LinearMap>(std::move(forward), std::move(adjoint)));
}

/// Splits `dim` into equal shares, one for each member.
Tensors shares_of(const Group& group, detail::Operation operation, const at::Tensor& tensor,
                  std::int64_t dim) {
  const detail::ops::Arguments arguments(*group.impl(), operation);
  return tensor.split_with_sizes(
      arguments.shares("it a size that they can share", {}, tensor, arguments.dim(dim, tensor)),
      dim);
}

at::Tensor unchanged(const at::Tensor& tensor) {
  return tensor.view_as(tensor);
}

Map summed(const Group& group) {
  return [group](const at::Tensor& tensor) {
    at::Tensor total = tensor.clone(at::MemoryFormat::Contiguous);
    group.all_reduce(total);
    return total;
  };
}

Map own_share(const Group& group, std::int64_t dim) {
  return [group, dim](const at::Tensor& tensor) {
    return shares_of(group, detail::Operation::kScatterToRegion, tensor, dim)[group.rank()].clone();
  };
}

Map gathered(const Group& group, std::int64_t dim) {
  return [group, dim](const at::Tensor& tensor) {
    // The gradient of a scalar would come back as a vector.
    if (tensor.dim() == 0)
      throw ArgumentError("a differentiable gather cannot take a scalar; unsqueeze it first");
    return group.all_gather(tensor, {.dim = dim});
  };
}

Map summed_share(const Group& group, std::int64_t dim) {
  return
      [group, dim](const at::Tensor& tensor) { return group.reduce_scatter(tensor, {.dim = dim}); };
}

Map resharded(const Group& group, std::int64_t scatter_dim, std::int64_t gather_dim) {
  return [=](const at::Tensor& tensor) {
    const detail::ops::Arguments arguments(*group.impl(), detail::Operation::kAllToAll);
    const std::int64_t dim = arguments.dim(gather_dim, tensor);
    const Tensors shares = shares_of(group, detail::Operation::kAllToAll, tensor, scatter_dim);
    return at::cat(group.all_to_all(at::stack(shares)).unbind(), dim);
  };
}

Map shifted(const Group& group, int shift) {
  return [group, shift](const at::Tensor& tensor) {
    return group.ring_shift(tensor, {.shift = shift});
  };
}

}  // namespace

at::Tensor copy_to_region(const Group& group, const at::Tensor& tensor) {
  return differentiable(tensor, unchanged, summed(group));
}

at::Tensor reduce_from_region(const Group& group, const at::Tensor& tensor) {
  return differentiable(tensor, summed(group), unchanged);
}

at::Tensor scatter_to_region(const Group& group, const at::Tensor& tensor, std::int64_t dim) {
  return differentiable(tensor, own_share(group, dim), gathered(group, dim));
}

at::Tensor gather_from_region(const Group& group, const at::Tensor& tensor, std::int64_t dim) {
  return differentiable(tensor, gathered(group, dim), own_share(group, dim));
}

at::Tensor all_gather(const Group& group, const at::Tensor& tensor, std::int64_t dim) {
  return differentiable(tensor, gathered(group, dim), summed_share(group, dim));
}

at::Tensor reduce_scatter(const Group& group, const at::Tensor& tensor, std::int64_t dim) {
  return differentiable(tensor, summed_share(group, dim), gathered(group, dim));
}

at::Tensor all_to_all(const Group& group, const at::Tensor& tensor, std::int64_t scatter_dim,
                      std::int64_t gather_dim) {
  return differentiable(tensor, resharded(group, scatter_dim, gather_dim),
                        resharded(group, gather_dim, scatter_dim));
}

at::Tensor ring_shift(const Group& group, const at::Tensor& tensor, int shift) {
  return differentiable(tensor, shifted(group, shift), shifted(group, -(shift % group.size())));
}

}  // namespace rankmesh::autograd
