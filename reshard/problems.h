#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/comm/core/call.h"

namespace rankmesh::detail::reshard {

/// Collects the reasons why tensors cannot be moved or compared. Each member records its own and
/// then adds those of the others, so that all throw the same error. Only the first few are kept.
class Problems {
 public:
  /// Records a problem with `tensor`, or with the whole call if that is empty. The message names
  /// the `members` that have the problem, if any are given.
  void add(const std::string& tensor, const std::string& text, std::vector<int> members = {});
  void add(const Problems& others);

  [[nodiscard]] bool empty() const { return problems_.empty(); }
  /// Returns whether a further problem would be left out of the message.
  [[nodiscard]] bool full() const { return problems_.size() == kMostShown; }
  /// Throws a MismatchError that lists the problems, if there are any.
  void raise(const GroupInfo& group, Operation operation) const;

  auto fields() { return std::tie(problems_, more_); }

 private:
  static constexpr std::size_t kMostShown = 4;

  struct Problem {
    std::string tensor;
    std::string text;
    std::vector<int> members;

    auto fields() { return std::tie(tensor, text, members); }
  };

  std::vector<Problem> problems_;
  bool more_ = false;
};

/// Returns text such as "rank 5 (tp 1, pp 1)" or "ranks [5, 7]". `members` may be in any order, and
/// may have duplicates.
std::string describe_members(const GroupInfo& group, const std::vector<int>& members);

/// Quotes a tensor's name for a message. Unlike other text from the user, it is never shortened.
std::string quote_name(const std::string& name);

}  // namespace rankmesh::detail::reshard
