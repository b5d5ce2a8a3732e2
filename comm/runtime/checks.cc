#include "rankmesh/comm/runtime/checks.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/comm/runtime/disagreement.h"
#include "rankmesh/comm/types/errors.h"
#include "rankmesh/control/encoding.h"

namespace rankmesh::detail {
namespace {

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

void compare_before_sending(PrimitiveRunner& runner, const Record& call) {
  using enum Primitive::Kind;
  if (!call.route) return runner.run({.kind = kBarrier});
  const auto [peer, direction, tag] = *call.route;
  if (peer == runner.group().rank || peer == kAnyPeer) return;

  // Only a receiver compares, so a header goes each way. The answer has a tag of its own, since it
  // travels against the route's direction, beside that direction's own messages.
  const int answer_tag = tag + kLargestTag + 1;
  const at::Tensor nothing = ops::buffer_of(0);
  const bool sends = direction == Transfer::Direction::kSend;
  std::exception_ptr differ;
  try {
    runner.run({sends ? kSend : kRecv, nothing, nothing, {}, peer, tag});
  } catch (const CallsDiffer&) {
    differ = std::current_exception();
  }
  runner.run({sends ? kRecv : kSend, nothing, nothing, {}, peer, answer_tag});
  if (differ) std::rethrow_exception(differ);
}

Verdict explain_difference(PrimitiveRunner& runner, const Record& call, const Signature& signature,
                           const CallsDiffer& differ) {
  if (call.route) return verdict_on(call, differ.sent.value());
  std::vector<Declaration> declarations;
  for (const std::string& each :
       ops::all_gather_messages(runner, encode(Declaration::of(call, signature))))
    declarations.push_back(decode<Declaration>(each));
  return verdict_on(std::move(declarations));
}

}  // namespace rankmesh::detail
