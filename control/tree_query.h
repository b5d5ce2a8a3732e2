#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "rankmesh/control/tree_rpc.h"

namespace rankmesh::detail {

/// One question to chosen ranks, each of which answers it at once. Any rank may ask.
class TreeQuery {
 public:
  /// Runs on the event loop, and may see one question twice.
  using Answer = std::function<std::string(const std::string& question)>;

  /// Listens on `endpoint`, which must stop before this is destroyed.
  TreeQuery(std::shared_ptr<Endpoint> endpoint, std::string topic, Answer answer);

  /// A rank counts as ended only if two tries find it so.
  /// Takes the endpoint's patience if one is frozen. Throws PeerError if the endpoint stops.
  [[nodiscard]] Replies ask(const std::vector<int>& ranks, const std::string& question) const;

 private:
  [[nodiscard]] Replies ask_once(const std::vector<int>& ranks, const std::string& question) const;

  std::shared_ptr<Endpoint> endpoint_;
  TreeRpc rpc_;
};

}  // namespace rankmesh::detail
