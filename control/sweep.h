#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "rankmesh/control/endpoint.h"
#include "rankmesh/control/tree.h"

namespace rankmesh::detail {

struct Reply {
  PeerState state = PeerState::kAnswers;
  std::string body;  ///< or else why there is none

  auto fields() { return std::tie(state, body); }
};
using Replies = std::map<int, Reply>;  // by rank

/// For the subtree whose root receives it.
struct Question {
  int end = 0;
  /// If there are any, each is for one rank, and only those ranks are asked.
  std::map<int, std::string> parts;

  auto fields() { return std::tie(end, parts); }
};

/// One rank's share in passing a question down the tree, and the replies up. Where a root is gone,
/// or slow to answer, this rank asks its children itself. It lives on the event loop.
class Sweep : public std::enable_shared_from_this<Sweep> {
 public:
  using Done = std::function<void(Replies)>;

  Sweep(Endpoint& endpoint, std::string topic, std::map<int, std::string> parts, Done done,
        std::optional<Duration> patience = {})
      : endpoint_(endpoint),
        tick_(patience.value_or(endpoint.patience()) / kTicksOfPatience),
        topic_(std::move(topic)),
        parts_(std::move(parts)),
        done_(std::move(done)) {}

  /// Until it is done, it keeps telling `asker`, if there is one, that this rank is alive.
  void start(const std::vector<Subtree>& subtrees, ConnectionPtr asker);

  /// After how long a silent rank is passed by. It counts as frozen only later.
  static Duration tick(const Endpoint& endpoint) { return endpoint.patience() / kTicksOfPatience; }

 private:
  static constexpr int kTicksOfPatience = 6;
  struct Branch;

  void add(const std::vector<Subtree>& subtrees);
  void advance();
  void ask(const Subtree& subtree);
  void pass_by(Branch& branch);
  void finish(const std::shared_ptr<Branch>& branch, Replies replies);
  void on_tick();

  Endpoint& endpoint_;
  Duration tick_;
  std::string topic_;
  std::map<int, std::string> parts_;
  Done done_;
  ConnectionPtr asker_;
  std::deque<Subtree> waiting_;
  std::vector<std::shared_ptr<Branch>> asked_;
  Replies replies_;
};

}  // namespace rankmesh::detail
