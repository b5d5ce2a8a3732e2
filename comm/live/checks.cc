#include "rankmesh/comm/live/checks.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/errors.h"
#include "rankmesh/comm/ops/messages.h"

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
  const std::string mine = call.signature();
  std::string disagreement;
  if (!call.route) {
    disagreement = describe_disagreement(group, ops::all_gather_messages(wire, mine));
  } else if (call.route->peer != group.rank) {
    const std::string theirs = trade_signatures(wire, *call.route, mine);
    if (!transfers_match(mine, theirs)) {
      disagreement = fmt::format("this rank calls {}, while {} calls {}", mine,
                                 group.describe(call.route->peer), theirs);
    }
  }
  if (!disagreement.empty())
    throw MismatchError(group.context(call.operation) + ": " + disagreement);
}

std::string describe_disagreement(const GroupInfo& group,
                                  const std::vector<std::string>& signatures) {
  constexpr std::size_t kMostShown = 6;
  std::map<std::string, std::vector<int>> by_signature;
  for (int member = 0; member < group.size(); ++member) {
    if (!signatures[member].empty()) by_signature[signatures[member]].push_back(member);
  }
  if (by_signature.size() < 2) return "";

  std::vector<std::pair<std::string, std::vector<int>>> camps(by_signature.begin(),
                                                              by_signature.end());
  std::ranges::sort(camps, {}, [](const auto& camp) {
    return std::pair(camp.second.size(), -camp.second.front());
  });
  std::vector<std::string> parts;
  for (const auto& [signature, members] : camps) {
    parts.push_back(fmt::format("{} call{} {}", group.describe(members),
                                members.size() == 1 ? "s" : "", signature));
  }
  const std::string most = parts.back();
  parts.pop_back();
  if (parts.size() > kMostShown) {
    parts[kMostShown] = fmt::format("{} more differ", parts.size() - kMostShown);
    parts.resize(kMostShown + 1);
  }
  return fmt::format("{}, while {}", fmt::join(parts, ", "), most);
}

}  // namespace rankmesh::detail
