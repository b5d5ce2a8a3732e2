#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "rankmesh/control/encoding.h"
#include "rankmesh/control/endpoint.h"
#include "rankmesh/control/tree.h"

MSGPACK_ADD_ENUM(rankmesh::detail::PeerState);

namespace rankmesh::detail {

struct Reply {
  PeerState state = PeerState::kAnswers;
  std::string body;  ///< or else why there is none

  auto fields() { return std::tie(state, body); }
};
using Replies = std::map<int, Reply>;  // by rank

struct Question {
  /// If there are any, each is for one rank, and only those ranks are asked.
  std::map<int, std::string> parts;
  std::string common;

  auto fields() { return std::tie(parts, common); }
};

/// The question in a sweep's message, and the subtree that it is for. Throws MalformedMessage
/// unless this rank is the root of that.
std::pair<Question, Subtree> read_question(const Message& message, const Endpoint& endpoint);

/// One rank's share in passing a question down the tree, and the replies up. Where a root is gone,
/// or slow to answer, this rank asks its children itself. It lives on the event loop.
class TreeRpc : public std::enable_shared_from_this<TreeRpc> {
 public:
  using Done = std::function<void(Replies)>;

  TreeRpc(Endpoint& endpoint, std::string topic, Question question, Done done,
          std::optional<Duration> patience = {})
      : endpoint_(endpoint),
        tick_(patience.value_or(endpoint.silence_limit()) / kTicksOfPatience),
        topic_(std::move(topic)),
        question_(std::move(question)),
        done_(std::move(done)) {}

  /// Until it is done, it keeps telling `asker`, if there is one, that this rank is alive.
  void start(const std::vector<Subtree>& subtrees, ConnectionPtr asker);

  /// Sweeps the whole tree, for a thread other than the loop's. Nothing, at the deadline.
  static std::optional<Replies> gather(Endpoint& endpoint, const std::string& topic,
                                       const Question& question, const Deadline& deadline,
                                       std::optional<Duration> patience = {});

  /// After how long a silent rank is passed by. It counts as frozen only later.
  static Duration tick(const Endpoint& endpoint) {
    return endpoint.silence_limit() / kTicksOfPatience;
  }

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
  Question question_;
  Done done_;
  ConnectionPtr asker_;
  std::deque<Subtree> waiting_;
  std::vector<std::shared_ptr<Branch>> asked_;
  Replies replies_;
};

}  // namespace rankmesh::detail
