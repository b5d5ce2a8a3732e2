#include "rankmesh/comm/runtime/disagreement.h"

#include <algorithm>
#include <map>
#include <optional>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/runtime/verdict/obstacles.h"

namespace rankmesh::detail {
namespace {

using RanksByCall = std::map<std::string, std::vector<GlobalRank>>;

Declaration::Part part_of(at::ScalarType dtype, at::IntArrayRef shape) {
  return {describe_tensor(dtype, shape), bytes_of_shape(shape, dtype)};
}

std::vector<Declaration::Part> parts_of(at::ScalarType dtype, const ShapeList& shapes) {
  std::vector<Declaration::Part> parts;
  shapes.for_each(
      [&](int /*member*/, at::IntArrayRef shape) { parts.push_back(part_of(dtype, shape)); });
  return parts;
}

/// Sorts the ranks by their arguments. If a list is long, it shows only a few arguments, beginning
/// with the first on which the members differ.
RanksByCall sort_by_arguments(const std::vector<Declaration>& declarations) {
  constexpr std::ptrdiff_t kMostShown = 8;
  const std::vector<std::string>& first = declarations.front().arguments;
  std::ptrdiff_t equal = std::ssize(first);
  std::ptrdiff_t longest = 0;
  for (const Declaration& each : declarations) {
    equal = std::min(equal, std::ranges::mismatch(first, each.arguments).in1 - first.begin());
    longest = std::max(longest, std::ssize(each.arguments));
  }
  const std::ptrdiff_t skipped = longest > kMostShown && equal < longest ? equal : 0;
  RanksByCall ranks_by_call;
  for (const Declaration& each : declarations) {
    const auto rest = std::span(each.arguments).subspan(skipped);
    std::vector<std::string> shown(rest.begin(),
                                   rest.begin() + std::min(kMostShown, std::ssize(rest)));
    if (skipped > 0) shown.insert(shown.begin(), fmt::format("{} equal arguments", skipped));
    if (std::ssize(rest) > kMostShown)
      shown.push_back(fmt::format("{} more", std::ssize(rest) - kMostShown));
    ranks_by_call[fmt::format("{}({})", each.operation, fmt::join(shown, ", "))].emplace_back(
        each.rank);
  }
  return ranks_by_call;
}

/// Sorts the ranks by their digests. It is for calls that differ only in tensors which their
/// records did not keep.
RanksByCall sort_by_digest(const std::vector<Declaration>& declarations) {
  RanksByCall ranks_by_call;
  for (const Declaration& each : declarations) {
    ranks_by_call[fmt::format("{} on tensors whose sizes and dtypes hash to {:x}", each.operation,
                              each.digest.with(each.digest.shapes).common)]
        .emplace_back(each.rank);
  }
  return ranks_by_call;
}

/// Finds the first part of an all-to-all that is not expected as it is sent. It needs the
/// declarations of all members.
std::optional<Disagreement> find_unexpected_part(const std::vector<Declaration>& declarations,
                                                 bool accepts_any_shapes) {
  for (const Declaration& sender : declarations) {
    for (const Declaration& receiver : declarations) {
      const Declaration::Part& sent = sender.sent.at(receiver.member);
      const Declaration::Part& expected = receiver.expected.at(sender.member);
      if (accepts_any_shapes ? sent.bytes == expected.bytes : sent.tensor == expected.tensor)
        continue;
      return Disagreement{
          fmt::format("in {}, {} sends {} to {}, which expects {}", sender.operation, sender.who,
                      sent.tensor, receiver.who, expected.tensor),
          {GlobalRank(sender.rank), GlobalRank(receiver.rank)}};
    }
  }
  return std::nullopt;
}

Verdict as_verdict(const std::string& call, const Disagreement& disagreement) {
  const std::string finding = fmt::format("the ranks disagree at {}: {}", call, disagreement.text);
  return {Verdict::Cause::kDifferentOperation, first_culprits(disagreement.odd), finding, finding};
}

std::string number_of(const Record& call) {
  return fmt::format("{} #{}", call.group->name, call.sequence);
}

}  // namespace

Declaration Declaration::of(const Record& call, const Signature& signature) {
  const GroupInfo& group = *call.group;
  Declaration made{.rank = group.ranks[group.rank].value(),
                   .member = group.rank,
                   .who = group.describe(group.rank),
                   .call = number_of(call),
                   .operation = std::string(name_of(signature.operation)),
                   .arguments = signature.arguments(),
                   .digest = call.digest.value_or(Digest())};
  const GivenShapes* given = signature.given.get();
  if (signature.operation != Operation::kAllToAll) {
    for (const Part& share :
         given != nullptr ? parts_of(given->dtype, given->sent) : std::vector<Part>())
      made.arguments.push_back(share.tensor);
  } else if (given != nullptr) {
    made.arguments.emplace(made.arguments.begin(), c10::getDtypeNames(given->dtype).first);
    made.sent = parts_of(given->dtype, given->sent);
    made.expected = parts_of(given->dtype, given->expected);
  } else if (!signature.uniform.empty()) {
    c10::DimVector shape = signature.uniform[0].shape;
    shape[0] /= group.size();
    made.sent = made.expected =
        std::vector(group.size(), part_of(signature.uniform[0].dtype, shape));
  }
  return made;
}

Verdict verdict_on(std::vector<Declaration> declarations) {
  if (declarations.empty()) return as_verdict("a call", {"they have ended since"});
  std::ranges::sort(declarations, {}, &Declaration::member);
  std::map<GlobalRank, std::string> names;
  Digest merged = declarations.front().digest;
  for (const Declaration& each : declarations) {
    names.emplace(each.rank, each.who);
    merged.merge(each.digest);
  }
  const auto describe = [&](GlobalRank rank) { return names.at(rank); };
  const bool has_all_parts = std::ranges::all_of(declarations, [&](const Declaration& each) {
    return each.sent.size() == declarations.size();
  });

  std::optional<Disagreement> found;
  if (!merged.has_conflict && has_all_parts)
    found = find_unexpected_part(declarations, merged.accepts_any_shapes);
  if (!found) found = find_disagreement(sort_by_arguments(declarations), describe);
  if (!found) found = find_disagreement(sort_by_digest(declarations), describe);
  return as_verdict(declarations.front().call,
                    found.value_or(Disagreement{
                        "one has ended since, or they carry the call out in different ways"}));
}

Verdict verdict_on(const Record& transfer, const CallHeader& other) {
  const GroupInfo& group = *transfer.group;
  const RanksByCall ranks_by_call = {
      {transfer.signature.to_string(), {group.ranks[group.rank]}},
      {other.to_string(), {group.ranks[transfer.route.value().peer]}}};
  return as_verdict(number_of(transfer),
                    find_disagreement(ranks_by_call, group.describe_rank).value());
}

}  // namespace rankmesh::detail
