#include "rankmesh/comm/runtime/checks.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "rankmesh/comm/core/record.h"
#include "rankmesh/comm/errors.h"
#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/comm/runtime/verdict/obstacles.h"

namespace rankmesh::detail {
namespace {

bool has_nan(const at::Tensor& tensor) {
  if (!tensor.is_floating_point() && !tensor.is_complex()) return false;
  if (tensor.scalar_type() == at::kFloat4_e2m1fn_x2) return false;
  const at::Tensor values = tensor.detach();
  return (tensor.element_size() == 1 ? values.to(at::kFloat) : values).isnan().any().item<bool>();
}

/// What the other end of a transfer calls. Answers have tags of their own, since they travel
/// against the route's direction, beside that direction's own messages.
std::string trade_signatures(Wire& wire, const Route& route, const std::string& mine) {
  const int answer_tag = route.tag + kLargestTag + 1;
  if (route.direction == Transfer::Direction::kSend) {
    ops::send_message(wire, mine, route.peer, route.tag);
    return ops::recv_message(wire, route.peer, answer_tag);
  }
  std::string theirs = ops::recv_message(wire, route.peer, route.tag);
  ops::send_message(wire, mine, route.peer, answer_tag);
  return theirs;
}

}  // namespace

void refuse_nan(const GroupInfo& group, const Call& call) {
  const auto found = std::ranges::find_if(call.sent, has_nan);
  if (found == call.sent.end()) return;
  throw NanError(fmt::format("{}: {} holds a NaN, so nothing was sent",
                             group.context(call.operation),
                             describe_tensor(found->scalar_type(), found->sizes())));
}

void agree(Wire& wire, const Call& call) {
  const GroupInfo& group = wire.group();
  const std::string mine = Signature(call).to_string();
  std::string disagreement;
  if (!call.route) {
    const ops::Messages signatures = ops::all_gather_messages(wire, mine);
    std::map<std::string, std::vector<GlobalRank>> camps;
    for (int member = 0; member < group.size(); ++member)
      camps[signatures[member]].push_back(group.ranks[member]);
    disagreement = find_disagreement(camps, group.describe_rank).value_or(Disagreement()).text;
  } else if (call.route->peer != group.rank && call.route->peer != kAnyPeer) {
    const std::string theirs = trade_signatures(wire, *call.route, mine);
    if (!transfers_match(mine, theirs)) {
      disagreement = fmt::format("this rank calls {}, while {} calls {}", mine,
                                 group.describe(call.route->peer), theirs);
    }
  }
  if (!disagreement.empty())
    throw MismatchError(group.context(call.operation) + ": " + disagreement);
}

}  // namespace rankmesh::detail
