#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/comm/core/call.h"

namespace rankmesh::detail::reshard {

/// Why tensors cannot be moved. Members note their own and add one another's, so that all throw the
/// same error. Only the first few are kept.
class Problems {
 public:
  /// With `tensor`, or with the call as a whole if that is empty, on these members.
  void add(const std::string& tensor, const std::string& text, std::vector<int> members = {});
  void add(const Problems& others);

  [[nodiscard]] bool empty() const { return problems_.empty(); }
  /// Whether another would only be counted.
  [[nodiscard]] bool full() const { return problems_.size() == kMostShown; }
  /// Throws MismatchError unless there are none.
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

/// "rank 5 (tp 1, pp 1)" or "ranks [5, 7]", for members in any order and number of times.
std::string describe_members(const GroupInfo& group, const std::vector<int>& members);

/// A tensor's name in a message. Unlike other text of the user's, it is shown whole.
std::string quote_name(const std::string& name);

}  // namespace rankmesh::detail::reshard
