#include "rankmesh/comm/rpc/agent.h"

#include <utility>

namespace rankmesh::detail {
namespace {

/// Returns a function that sends frames on `connection`. Freeing a tensor may need Python's lock,
/// which the event loop must not wait for, so a worker frees the attachments.
RpcAgent::Send sender(ConnectionPtr connection, std::shared_ptr<Server> server) {
  return [connection = std::move(connection), server = std::move(server)](Frame frame) {
    if (!frame.attachments.empty()) {
      const std::shared_ptr<void> owner(nullptr, [server, held = frame.attachments](void*) mutable {
        server->run_later([held = std::move(held)] {});
      });
      for (Attachment& attachment : frame.attachments) attachment.owner = owner;
    }
    connection->send(message_of(std::move(frame)));
  };
}

void fail_as_unreachable(OutgoingCall& call, const std::string& outcome) {
  const Verdict replaced = replaced_verdict();
  if (outcome.ends_with(replaced.text)) return call.fail<PeerError>(outcome, replaced);
  call.fail_with_verdict<PeerError>(Verdict::Cause::kDeadOrFrozen, outcome);
}

}  // namespace

void RpcAgent::attach(const std::shared_ptr<Endpoint>& endpoint) {
  redial(GlobalRank(endpoint->rank()),
         [endpoint, server = server_](GlobalRank peer, const Send& answered, const Lost& lost) {
           ConnectionPtr connection = endpoint->connect(
               peer.value(), {[=](Message message) { answered(frame_of(std::move(message))); },
                              [=](PeerState /*state*/, const std::string& why) { lost(why); }});
           endpoint->check();
           return sender(std::move(connection), server);
         });
  endpoint->listen(kRpcTopic, [server = server_](Message message, const ConnectionPtr& from) {
    Frame request = frame_of(std::move(message));
    if (request.kind != Frame::Kind::kRequest)
      throw MalformedMessage("it should be a request, but is an answer");
    server->take(std::move(request), sender(from, server));
  });
}

void RpcAgent::redial(GlobalRank self, Dial dial) {
  const std::scoped_lock lock(mutex_);
  self_ = self;
  dial_ = std::move(dial);
  connections_.clear();
}

RpcAgent::Send RpcAgent::connect_in_process(Send answered) const {
  return [server = server_, answered = std::move(answered)](Frame request) {
    server->take(with_own_memory(std::move(request)),
                 [answered](Frame answer) { answered(with_own_memory(std::move(answer))); });
  };
}

std::shared_ptr<Completion> RpcAgent::call(const std::shared_ptr<Record>& record,
                                           const CallArguments& arguments) {
  const auto call = std::make_shared<OutgoingCall>(record);
  Frame request{.group = call->group().name, .function = record->signature.detail};
  try {
    put_arguments(request, arguments);
    request.time_left = record->deadline.remaining().count();
    std::unique_lock lock(mutex_);
    const Send send = connection_to(call->peer());
    calls_[request.call = ++last_call_] = call;
    lock.unlock();
    send(std::move(request));
  } catch (const PeerError& error) {
    fail_as_unreachable(*call, std::string("was not sent: ") + error.what());
  } catch (const ArgumentError& error) {
    record->close(/*failed=*/true);
    throw ArgumentError(call->group().context(Operation::kCall) + ": " + error.what());
  } catch (const std::exception&) {
    record->close(/*failed=*/true);
    throw;
  }
  return OutgoingCall::completion(call);
}

void RpcAgent::query(GlobalRank peer, const char* name, std::string body, Answered answered) {
  std::unique_lock lock(mutex_);
  Send send;
  try {
    send = connection_to(peer);
  } catch (const PeerError&) {
    lock.unlock();
    return answered(std::nullopt);
  }
  const std::int64_t number = ++last_call_;
  queries_.emplace(number, std::pair(peer, std::move(answered)));
  lock.unlock();
  send({.call = number,
        .group = Server::kQueryGroup,
        .function = name,
        .time_left = kMaxTimeout.count(),
        .body = std::move(body)});
}

void RpcAgent::abort(const std::string& group) {
  for (const auto& [id, call] : unanswered()) {
    if (call->group().name == group)
      call->fail<AbortedError>("was abandoned: the group was aborted");
  }
}

void RpcAgent::interrupt(const std::string& what, const Verdict& reason) {
  give_up_queries(std::nullopt);
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, call] : std::exchange(calls_, {}))
    call->fail<PeerError>("was cut off: " + what + ", because " + reason.text, reason);
}

void RpcAgent::drain() {
  for (const auto& [id, call] : unanswered()) call->wait();
}

void RpcAgent::close() {
  for (const auto& [id, call] : unanswered())
    call->fail<AbortedError>("was abandoned: the collection was closed");
  give_up_queries(std::nullopt);
  server_->close();
}

RpcAgent::Send RpcAgent::connection_to(GlobalRank peer) {
  if (const auto found = connections_.find(peer); found != connections_.end()) return found->second;
  const Send answered = [weak = weak_from_this()](Frame answer) {
    if (const auto agent = weak.lock()) agent->take_answer(std::move(answer));
  };
  const Lost lost = [weak = weak_from_this(), peer](const std::string& why) {
    if (const auto agent = weak.lock()) agent->lose(peer, why);
  };
  Send send = peer == self_ ? connect_in_process(answered) : dial_(peer, answered, lost);
  return connections_[peer] = std::move(send);
}

void RpcAgent::take_answer(Frame answer) {
  std::unique_lock lock(mutex_);
  if (const auto query = queries_.extract(answer.call)) {
    lock.unlock();
    const bool has_result = answer.kind == Frame::Kind::kResult;
    return query.mapped().second(has_result ? std::optional(answer.body) : std::nullopt);
  }
  const auto found = calls_.find(answer.call);
  if (found == calls_.end()) return;
  const std::shared_ptr<OutgoingCall> call = found->second;
  if (answer.kind != Frame::Kind::kNotice) calls_.erase(found);
  lock.unlock();
  call->take(std::move(answer));
}

void RpcAgent::lose(GlobalRank peer, const std::string& why) {
  std::unique_lock lock(mutex_);
  connections_.erase(peer);
  std::erase_if(calls_, [&](const Calls::value_type& entry) {
    if (entry.second->peer() == peer) fail_as_unreachable(*entry.second, "was cut off: " + why);
    return entry.second->peer() == peer;
  });
  lock.unlock();
  give_up_queries(peer);
}

void RpcAgent::give_up_queries(std::optional<GlobalRank> peer) {
  std::vector<Answered> given_up;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(queries_, [&](const auto& entry) {
      const auto& [asked, answered] = entry.second;
      if (peer && asked != peer) return false;
      given_up.push_back(answered);
      return true;
    });
  }
  for (const Answered& answered : given_up) answered(std::nullopt);
}

RpcAgent::Calls RpcAgent::unanswered() {
  const std::scoped_lock lock(mutex_);
  return calls_;
}

}  // namespace rankmesh::detail
