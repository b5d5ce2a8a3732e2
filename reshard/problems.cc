#include "rankmesh/reshard/problems.h"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/types/errors.h"

namespace rankmesh::detail::reshard {

void Problems::add(const std::string& tensor, const std::string& text, std::vector<int> members) {
  const auto same = std::ranges::find_if(
      problems_, [&](const Problem& each) { return each.tensor == tensor && each.text == text; });
  if (same != problems_.end()) {
    same->members.insert(same->members.end(), members.begin(), members.end());
  } else if (full()) {
    more_ = true;
  } else {
    problems_.push_back({tensor, text, std::move(members)});
  }
}

void Problems::add(const Problems& others) {
  for (const auto& [tensor, text, members] : others.problems_) add(tensor, text, members);
  more_ |= others.more_;
}

void Problems::raise(const GroupInfo& group, Operation operation) const {
  if (empty()) return;
  std::string message = fmt::format("{} {}:", group.name, name_of(operation));
  for (const auto& [tensor, text, members] : problems_) {
    message += problems_.size() == 1 ? "" : "\n ";
    if (!tensor.empty()) message += " " + quote_name(tensor);
    if (!members.empty()) message += " on " + describe_members(group, members);
    message += ": " + text;
  }
  throw MismatchError(message + (more_ ? "\n  and there are more" : ""));
}

std::string describe_members(const GroupInfo& group, const std::vector<int>& members) {
  std::set<GlobalRank> ranks;
  for (const int member : members) ranks.insert(group.ranks[member]);
  return describe_all({ranks.begin(), ranks.end()}, group.describe_rank);
}

std::string quote_name(const std::string& name) {
  return fmt::format("{:?}", name);
}

}  // namespace rankmesh::detail::reshard
