#include "rankmesh/comm/ops/arguments.h"

#include <algorithm>

#include <ATen/ops/empty.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/comm/types/errors.h"
#include "rankmesh/topology/spec/group_options.h"

namespace rankmesh::detail::ops {
namespace {

std::string describe(const at::Tensor& tensor) {
  return describe_tensor(tensor.scalar_type(), tensor.sizes()) + " on " + tensor.device().str();
}

bool has_nan(const at::Tensor& tensor) {
  if (!tensor.is_floating_point() && !tensor.is_complex()) return false;
  if (tensor.scalar_type() == at::kFloat4_e2m1fn_x2) return false;
  const at::Tensor values = tensor.detach();
  return (tensor.element_size() == 1 ? values.to(at::kFloat) : values).isnan().any().item<bool>();
}

}  // namespace

void refuse_nan(const GroupInfo& group, const Call& call) {
  const auto found = std::ranges::find_if(call.sent, has_nan);
  if (found == call.sent.end()) return;
  throw NanError(fmt::format("{}: {} holds a NaN, so nothing was sent",
                             group.context(call.operation),
                             describe_tensor(found->scalar_type(), found->sizes())));
}

std::optional<std::string> problem_with_argument(const GroupInfo& group, const at::Tensor& tensor,
                                                 bool is_written) {
  if (auto problem = problem_with(tensor)) return problem;
  if (!tensor.is_cpu() && tensor.device() != group.device) {
    return fmt::format("the tensor is on {}, but this group takes tensors on {}; move it there",
                       tensor.device().str(),
                       group.device.is_cpu() ? "the CPU" : group.device.str() + " or the CPU");
  }
  if (!is_written || !overlaps_itself(tensor)) return std::nullopt;
  return fmt::format(
      "cannot write into a view whose elements overlap (shape {}, strides {}); clone it first",
      tensor.sizes().vec(), tensor.strides().vec());
}

Arguments::Arguments(const GroupInfo& group, Operation operation, std::optional<Duration> timeout)
    : call{.operation = operation, .timeout = timeout}, group_(group) {
  if (!timeout) return;
  if (const auto problem = problem_with_options({.timeout = timeout})) refuse(*problem);
}

void Arguments::refuse(const std::string& why) const {
  throw ArgumentError(group_.context(call.operation) + ": " + why);
}

void Arguments::check_tensor(const at::Tensor& tensor, bool is_written) {
  if (const auto problem = problem_with_argument(group_, tensor, is_written)) refuse(*problem);
  if (!tensor.is_cpu()) call.on_device = true;
}

void Arguments::sends(const at::Tensor& tensor) {
  check_tensor(tensor);
  call.sent.push_back(tensor);
}

void Arguments::writes(const at::Tensor& tensor) {
  check_tensor(tensor, /*is_written=*/true);
  call.written.push_back(tensor);
}

void Arguments::updates(const at::Tensor& tensor) {
  writes(tensor);
  call.sent.push_back(tensor);
}

at::Tensor Arguments::output(const at::Tensor& out, at::IntArrayRef shape, const at::Tensor& like) {
  if (!out.defined()) return at::empty(shape, like.options());
  writes(out);
  if (out.sizes() != shape || out.scalar_type() != like.scalar_type() ||
      out.device() != like.device()) {
    refuse(fmt::format("`out` is {}, but the result is {} on {}", describe(out),
                       describe_tensor(like.scalar_type(), shape), like.device().str()));
  }
  return out;
}

void Arguments::sends_to_each(const Tensors& tensors) {
  one_per_member("the list", tensors.size());
  call.sent.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    sends(tensor);
    if (tensor.scalar_type() != tensors[0].scalar_type() ||
        tensor.device() != tensors[0].device()) {
      refuse(fmt::format("the list mixes {} with {}; give it one dtype and one device",
                         describe(tensors[0]), describe(tensor)));
    }
  }
}

int Arguments::member(std::string_view role, Peer peer) const {
  if (const auto* global = std::get_if<GlobalRank>(&peer)) {
    if (const auto index = group_.ranks.index_of(*global)) return *index;
    refuse(fmt::format("the {}, global rank {}, is not among the members {}", role, global->value(),
                       group_.ranks.to_string()));
  }
  const int index = std::get<int>(peer);
  if (index < 0 || index >= group_.size()) {
    refuse(
        fmt::format("{} {} is out of range: it must be a rank within the group, from 0 to {}. To "
                    "give a job-wide rank, wrap it in GlobalRank",
                    role, index, group_.size() - 1));
  }
  return index;
}

int Arguments::root(Peer peer) {
  return call.root.emplace(member("root", peer));
}

int Arguments::route(Peer peer, Transfer::Direction direction, int tag) {
  const int index = member("peer", peer);
  if (index == group_.rank)
    refuse("the peer is this rank itself; to send to oneself, use exchange");
  route({index, direction, tag});
  return index;
}

void Arguments::route(const Route& route) {
  if (route.tag < 0 || route.tag > kLargestTag)
    refuse(fmt::format("tag {} is out of range: it must be from 0 to {}", route.tag, kLargestTag));
  call.route = route;
}

void Arguments::one_per_member(std::string_view what, std::size_t count) const {
  if (std::cmp_not_equal(count, group_.size())) {
    refuse(fmt::format("{} has {} entries, but needs one for each of the {} members", what, count,
                       group_.size()));
  }
}

void Arguments::shapes(const std::vector<Shape>& shapes) const {
  one_per_member("`shapes`", shapes.size());
  for (const Shape& shape : shapes) {
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }))
      refuse(fmt::format("the shape {} has a negative size", shape));
  }
}

std::int64_t Arguments::dim(std::int64_t dim, const at::Tensor& tensor) const {
  if (dim < -tensor.dim() || dim >= tensor.dim()) {
    refuse(fmt::format("{} has no dimension {}",
                       describe_tensor(tensor.scalar_type(), tensor.sizes()), dim));
  }
  return dim < 0 ? dim + tensor.dim() : dim;
}

std::int64_t Arguments::equal_share(std::string_view what, const at::Tensor& tensor,
                                    std::int64_t dim) const {
  const std::int64_t whole = tensor.size(dim);
  if (whole % group_.size() != 0) {
    refuse(fmt::format("dimension {} has size {}, which {} members cannot share equally; give {}",
                       dim, whole, group_.size(), what));
  }
  return whole / group_.size();
}

std::vector<std::int64_t> Arguments::shares(std::string_view what,
                                            const std::vector<std::int64_t>& sizes,
                                            const at::Tensor& tensor, std::int64_t dim) const {
  if (sizes.empty()) {
    std::vector<std::int64_t> equal(group_.size(), equal_share(what, tensor, dim));
    return equal;
  }
  const std::int64_t whole = tensor.size(dim);
  one_per_member(what, sizes.size());
  std::int64_t left = whole;
  for (const std::int64_t size : sizes) left = size < 0 || size > left ? -1 : left - size;
  if (left != 0) {
    refuse(fmt::format("{} {} must be sizes that add up to {}, the size of dimension {}", what,
                       sizes, whole, dim));
  }
  return sizes;
}

}  // namespace rankmesh::detail::ops
