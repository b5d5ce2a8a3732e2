#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "rankmesh/control/encoding.h"
#include "rankmesh/control/endpoint.h"
#include "rankmesh/control/tree.h"

MSGPACK_ADD_ENUM(rankmesh::detail::PeerState);

namespace rankmesh::detail {

/// One rank's answer to a question, or the reason that it gave none.
struct Reply {
  PeerState state = PeerState::kAnswers;
  std::string body;  ///< The answer if `state` is kAnswers, and otherwise why there is none.

  auto fields() { return std::tie(state, body); }
};
/// The replies to one question, by rank.
using Replies = std::map<int, Reply>;

struct Question {
  /// Holds a separate text for each rank that is to be asked. If it is empty, all ranks are asked.
  std::map<int, std::string> parts;
  std::string common;  ///< Every rank that is asked gets this text.

  auto fields() { return std::tie(parts, common); }
};

/// A call from one rank to many. The question travels down the tree of tree.h, and the replies
/// travel back up. If a rank has ended or is slow to answer, its parent asks its children directly,
/// so a failed rank does not hide the ranks below it.
///
/// This class is a small handle that may be copied. The endpoint must outlive it.
class TreeRpc {
 public:
  /// Takes this rank's answer. It must be called at most once, on the event loop. If it is
  /// destroyed without being called, this rank counts as silent.
  using Respond = std::function<void(std::string answer)>;
  /// Answers a question for this rank, at once or later. It runs on the event loop.
  using Answer = std::function<void(const Question&, const Respond&)>;
  /// Takes this rank's entry of Question::parts. It runs on the event loop.
  using AfterReply = std::function<void(const std::string& part)>;
  using Done = std::function<void(Replies)>;

  /// A rank that says nothing for `silence_limit` counts as frozen. The default is the endpoint's
  /// limit, and all ranks must use the same one.
  TreeRpc(Endpoint& endpoint, std::string topic, std::optional<Duration> silence_limit = {})
      : endpoint_(&endpoint),
        topic_(std::move(topic)),
        tick_(silence_limit.value_or(endpoint.silence_limit()) / kTicksUntilFrozen) {}

  /// Makes this rank take part. For each question it runs `answer`, asks its children, and sends
  /// its parent all the replies. If the question has parts, `after_reply` runs once they are sent.
  /// Every rank must call this before its endpoint starts.
  void serve(Answer answer, AfterReply after_reply = {}) const;

  /// Starts to ask the ranks, and returns at once. `done` gets a Reply for each rank that was
  /// asked, which may include this one. Both this method and `done` run on the event loop.
  void ask(Question question, Done done) const;
  /// Asks the ranks and waits for their replies. It returns nothing if the deadline passes first,
  /// and throws PeerError if the endpoint stops. Any thread but the event loop's may call it.
  [[nodiscard]] std::optional<Replies> gather(const Question& question,
                                              const Deadline& deadline) const;

  /// Returns how long to wait for a rank before working around it. This is a fraction of the
  /// silence limit, so the rank does not yet count as frozen.
  static Duration tick(const Endpoint& endpoint) {
    return endpoint.silence_limit() / kTicksUntilFrozen;
  }

 private:
  static constexpr int kTicksUntilFrozen = 6;
  class Round;

  Endpoint* endpoint_;
  std::string topic_;
  Duration tick_;
};

/// Sends `asker` an empty message every `period` for as long as `work` lives, so that it can tell a
/// rank that is busy from one that is frozen. Any thread may call it.
void send_keepalives(Endpoint& endpoint, const ConnectionPtr& asker, const std::string& topic,
                     Duration period, const std::weak_ptr<void>& work);

}  // namespace rankmesh::detail
