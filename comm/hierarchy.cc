#include "rankmesh/comm/hierarchy.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh {
namespace {

/// Gathers the global ranks over each level in turn. In the result, the first level varies fastest.
template <typename Levels>
std::vector<int> members_through(const Levels& levels, GlobalRank self) {
  std::vector<int> members = {self.value()};
  for (const Group& level : levels) {
    const auto lists = level.all_gather_object(members);
    members.clear();
    for (const std::vector<int>& list : lists)
      members.insert(members.end(), list.begin(), list.end());
  }
  return members;
}

/// Describes the flat group, so that arguments can be checked against it.
detail::GroupInfo flat_info(const std::vector<Group>& levels, const Ranks& ranks) {
  const auto names = levels | std::views::transform(&Group::name);
  const Group& inner = levels.front();
  return {fmt::format("{}", fmt::join(names, "+")), ranks,
          ranks.index_of(inner.ranks()[inner.rank()]).value_or(0), inner.device()};
}

/// Runs the steps of one call of a hierarchy. The levels see the caller's tensor in another shape,
/// so each step also has them compare the call as the caller made it.
class LevelSteps {
 public:
  LevelSteps(detail::Operation operation, const at::Tensor& tensor, std::int64_t dim)
      : call_(fmt::format("within a hierarchy's {} of {} along dim {}", name_of(operation),
                          detail::describe_tensor(tensor.scalar_type(), tensor.sizes()), dim)) {}

  // NOLINTNEXTLINE(modernize-use-nodiscard): an all-reduce has no result
  detail::Result run(const Group& level, detail::Task task) const {
    task.call.detail = call_;
    return level.impl()->run(std::move(task));
  }
  [[nodiscard]] at::Tensor reduce_scatter(const Group& level, const at::Tensor& tensor,
                                          const ReduceScatterOptions& options) const {
    return std::get<at::Tensor>(
        run(level, detail::ops::reduce_scatter(*level.impl(), tensor, options)));
  }
  [[nodiscard]] at::Tensor all_gather(const Group& level, const at::Tensor& tensor,
                                      const AllGatherOptions& options) const {
    return std::get<at::Tensor>(
        run(level, detail::ops::all_gather(*level.impl(), tensor, options)));
  }

 private:
  std::string call_;
};

}  // namespace

Hierarchy::Hierarchy(std::vector<Group> levels) : levels_(std::move(levels)) {
  if (levels_.empty()) throw ArgumentError("a hierarchy needs at least one level");
  const GlobalRank self = levels_[0].ranks()[levels_[0].rank()];
  std::vector<int> flat = members_through(levels_, self);
  const std::vector<int> stacked = members_through(std::views::reverse(levels_), self);

  std::size_t expected = 1;
  for (const Group& level : levels_) expected *= level.size();
  const std::set<int> distinct(flat.begin(), flat.end());
  bool is_grid = flat.size() == expected && distinct.size() == expected &&
                 distinct == std::set<int>(stacked.begin(), stacked.end());
  const std::string outermost = levels_.back().cpu().name();
  bool crosses_nodes =
      outermost.ends_with("cross_node.cpu") || outermost.ends_with("cross_domain.cpu");
  // Go up the levels and down again, so that every rank learns what any rank has found.
  for (std::size_t step = 0; step < 2 * levels_.size(); ++step) {
    const Group& level = levels_[std::min(step, (2 * levels_.size()) - 1 - step)];
    const std::pair view(is_grid ? stacked : std::vector<int>(), crosses_nodes);
    for (const auto& [their_order, they_cross] : level.all_gather_object(view)) {
      is_grid = is_grid && their_order == stacked;
      crosses_nodes = crosses_nodes && they_cross;
    }
  }
  if (!is_grid) {
    throw MismatchError(
        flat_info(levels_, Ranks({self.value()})).context(detail::Operation::kHierarchy) +
        ": the levels do not form a grid; all groups of a level must have the same size, and must "
        "cross the groups of the other levels");
  }
  // The levels of a split keep the order of the group that was split. Other levels, such as nodes
  // to which ranks are assigned round-robin, span a group whose members are in ascending order. If
  // the plan has groups of both orders, the name of the outermost level decides.
  ranks_ = Ranks(std::move(flat));
  const Ranks ascending(std::vector(distinct.begin(), distinct.end()));
  const auto& is_planned = levels_[0].impl()->is_planned;
  if (is_planned(ascending) && (!is_planned(ranks_) || crosses_nodes) && levels_.size() > 1)
    ranks_ = ascending;
  stacked_ = Ranks(stacked);
}

void Hierarchy::all_reduce(const at::Tensor& tensor, const ReduceOptions& options) const {
  const detail::GroupInfo info = flat_info(levels_, ranks_);
  detail::ops::Arguments(info, detail::Operation::kAllReduce).writes(tensor);
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;

  const std::int64_t parts = ranks_.size() / levels_.back().size();
  const std::int64_t padding = (parts - (tensor.numel() % parts)) % parts;
  const at::Tensor flat = detail::ops::flat_input(tensor);
  at::Tensor share = padding == 0 ? flat : at::cat({flat, flat.new_zeros({padding})});
  const auto inner = std::views::take(levels_, std::ssize(levels_) - 1);
  const LevelSteps steps(detail::Operation::kAllReduce, tensor, 0);
  for (const Group& level : inner)
    share = steps.reduce_scatter(level, share, {.op = options.op, .timeout = options.timeout});
  steps.run(levels_.back(), detail::ops::all_reduce(*levels_.back().impl(), share, options));
  for (const Group& level : std::views::reverse(inner))
    share = steps.all_gather(level, share, {.timeout = options.timeout});
  tensor.copy_(share.narrow(0, 0, tensor.numel()).view(tensor.sizes()));
}

at::Tensor Hierarchy::all_gather(const at::Tensor& tensor, const AllGatherOptions& options) const {
  const detail::GroupInfo info = flat_info(levels_, ranks_);
  detail::ops::Arguments arguments(info, detail::Operation::kAllGather);
  arguments.sends(tensor);
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  const at::Tensor part = tensor.dim() == 0 ? tensor.unsqueeze(0) : tensor;
  const std::int64_t dim = arguments.dim(options.dim, part);
  Shape shape = part.sizes().vec();
  shape[dim] *= ranks_.size();
  const at::Tensor result = arguments.output(options.out, shape, tensor);

  const LevelSteps steps(detail::Operation::kAllGather, tensor, dim);
  at::Tensor stack = part.unsqueeze(0);
  for (const Group& level : std::views::reverse(levels_))
    stack = steps.all_gather(level, stack, {.timeout = options.timeout});
  Tensors parts;
  for (const GlobalRank member : ranks_) parts.push_back(stack[stacked_.index_of(member).value()]);
  return result.copy_(at::cat(parts, dim));
}

at::Tensor Hierarchy::reduce_scatter(const at::Tensor& tensor,
                                     const ReduceScatterOptions& options) const {
  const detail::GroupInfo info = flat_info(levels_, ranks_);
  detail::ops::Arguments arguments(info, detail::Operation::kReduceScatter);
  arguments.sends(tensor);
  if (!options.sizes.empty())
    arguments.refuse("a hierarchy takes no `sizes`; for unequal shares, use the flat group");
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  const std::int64_t dim = arguments.dim(options.dim, tensor);
  const Tensors shares = tensor.split_with_sizes(
      arguments.shares("it a size that they can share", {}, tensor, dim), dim);
  const at::Tensor result = arguments.output(options.out, shares[0].sizes().vec(), tensor);

  Tensors parts;
  for (const GlobalRank member : stacked_) parts.push_back(shares[ranks_.index_of(member).value()]);
  const LevelSteps steps(detail::Operation::kReduceScatter, tensor, dim);
  at::Tensor stack = at::stack(parts);
  for (const Group& level : levels_)
    stack = steps.reduce_scatter(level, stack, {.op = options.op, .timeout = options.timeout});
  return result.copy_(stack[0]);
}

}  // namespace rankmesh
