#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "rankmesh/control/tree_rpc.h"

namespace rankmesh::detail {

/// Puts one question to a chosen set of ranks, each of which answers at once. Any rank may ask.
class TreeQuery {
 public:
  /// Returns this rank's answer. It runs on the event loop, and may be given the same question
  /// twice.
  using Answer = std::function<std::string(const std::string& question)>;

  /// Listens on `endpoint`, which must stop before this object is destroyed.
  TreeQuery(std::shared_ptr<Endpoint> endpoint, std::string topic, Answer answer);

  /// Returns a Reply for each of `ranks`. A rank is reported as ended only if two tries find it so.
  /// If a rank is frozen, the call takes as long as the endpoint's silence limit. It throws
  /// PeerError if the endpoint stops. Any thread but the event loop's may call it.
  [[nodiscard]] Replies ask(const std::vector<int>& ranks, const std::string& question) const;

 private:
  [[nodiscard]] Replies ask_once(const std::vector<int>& ranks, const std::string& question) const;

  std::shared_ptr<Endpoint> endpoint_;
  TreeRpc rpc_;
};

}  // namespace rankmesh::detail
