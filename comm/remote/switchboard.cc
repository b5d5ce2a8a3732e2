#include "rankmesh/comm/remote/switchboard.h"

#include <utility>

#include <fmt/format.h>

namespace rankmesh::detail {

Switchboard::Switchboard(GroupInfo world, Transport transport, std::weak_ptr<Peers> peers,
                         Duration timeout)
    : world_(std::move(world)),
      self_(world_.rank),
      transport_(std::move(transport)),
      peers_(std::move(peers)),
      timeout_(timeout),
      server_(std::make_shared<Server>(world_.device)) {}

void Switchboard::serve(const GroupInfo& group, const std::string& name, Handler handler,
                        const ServeOptions& options) {
  const bool starts = static_cast<bool>(handler);
  if (!server_->serve(group.name, name, std::move(handler), options) && starts) {
    throw ArgumentError(
        fmt::format("{}: '{}' is served already; unserve it, or choose another name",
                    group.context("serve"), name));
  }
}

std::shared_ptr<Completion> Switchboard::call(const GroupInfo& group, const Request& request,
                                              const std::shared_ptr<Ticket>& ticket) {
  Frame frame{.group = group.name, .function = request.name};
  try {
    put_arguments(frame, request.arguments);
  } catch (const ArgumentError& error) {
    ticket->close(/*failed=*/true);
    throw ArgumentError(group.context("call") + ": " + error.what());
  }
  const auto call = std::make_shared<OutgoingCall>(group, request.peer, request.name, ticket);
  const GlobalRank peer = group.ranks[request.peer];
  const std::shared_ptr<Caller> caller = caller_for(peer, nullptr);
  if (!caller->start(frame, call) && !caller_for(peer, caller)->start(frame, call))
    call->fail<PeerError>("was not sent: no link to it could be opened");
  return call;
}

void Switchboard::abort(const std::string& group) {
  for (const auto& call : unanswered()) {
    if (call->group() == group) call->fail<AbortedError>("was given up: the group was aborted");
  }
}

bool Switchboard::answer(GlobalRank caller, int number) {
  const auto received = [server = server_](Link& link, Frame request) {
    if (request.kind != Frame::Kind::kRequest) ByteReader::malformed("it is no request");
    server->take(std::move(request), [link = link.shared_from_this()](const Frame& answer) {
      return link->send(answer);
    });
  };
  const std::scoped_lock lock(mutex_);
  if (!closed_) open_link(caller, caller, number, {.received = received});
  return !closed_;
}

void Switchboard::drain() {
  for (const auto& call : unanswered()) call->synchronize();
}

void Switchboard::close() {
  for (const auto& call : unanswered())
    call->fail<AbortedError>("was given up: the collection was closed");
  std::list<std::shared_ptr<Link>> links;
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    links.swap(links_);
    callers_.clear();
  }
  for (const auto& link : links) link->close();
  server_->close();
}

std::shared_ptr<Caller> Switchboard::caller_for(GlobalRank peer,
                                                const std::shared_ptr<Caller>& lost) {
  const std::scoped_lock lock(mutex_);
  if (closed_)
    throw AbortedError("cannot call " + world_.describe(peer.value()) +
                       ": the collection is closed");
  std::shared_ptr<Caller>& current = callers_[peer];
  if (current && current != lost) return current;

  const auto caller = current = std::make_shared<Caller>();
  if (peer == self_) {
    caller->open([server = server_, weak = std::weak_ptr(caller)](const Frame& request) {
      server->take(with_own_memory(request), [weak](Frame answer) {
        if (const auto waiting = weak.lock()) waiting->take(with_own_memory(std::move(answer)));
        return nullptr;
      });
      return nullptr;
    });
    return caller;
  }
  const int number = ++links_opened_;
  const auto ask = [peers = peers_, peer, number] {
    if (const auto alive = peers.lock()) alive->ask_to_answer(peer, number);
  };
  const auto opened = [caller](Link& link) {
    caller->open([weak = link.weak_from_this()](const Frame& request) {
      const auto alive = weak.lock();
      return alive ? alive->send(request) : nullptr;
    });
  };
  open_link(
      self_, peer, number,
      {.before_connecting = ask,
       .opened = opened,
       .received = [caller](Link& /*link*/, Frame answer) { caller->take(std::move(answer)); },
       .lost = [caller](const std::string& cause) { caller->lose(cause); }});
  return caller;
}

void Switchboard::open_link(GlobalRank caller, GlobalRank peer, int number, Link::Events events) {
  links_.remove_if([](const std::shared_ptr<Link>& link) {
    const bool lost = link->is_lost();
    if (lost) link->close();
    return lost;
  });
  GroupInfo ends = link_within(world_, peer.value());
  ends.name = fmt::format("calls.{}.{}", caller.value(), number);
  events.peer_has_ended = [peers = peers_, peer] {
    const auto alive = peers.lock();
    return !alive || alive->has_ended(peer);
  };
  links_.push_back(Link::open(transport_, {ends, /*is_link=*/true, timeout_}, std::move(events)));
}

std::vector<std::shared_ptr<OutgoingCall>> Switchboard::unanswered() {
  std::vector<std::shared_ptr<OutgoingCall>> calls;
  const std::scoped_lock lock(mutex_);
  for (const auto& [peer, caller] : callers_)
    std::ranges::move(caller->unanswered(), std::back_inserter(calls));
  return calls;
}

}  // namespace rankmesh::detail
