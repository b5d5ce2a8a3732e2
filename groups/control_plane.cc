#include "rankmesh/groups/control_plane.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPingPeriod = 500ms;
/// The mailbox answers while its rank computes, so only a dead or frozen one is silent this long.
constexpr Duration kLongestSilence = 10s;
constexpr Duration kShortestSilence = 2s;
/// Enough for the peers of a failed host to find out what happened.
constexpr Duration kStayAfterFailure = 4s;

}  // namespace

ControlPlane::ControlPlane(JobStore store, const Meeting& meeting, GlobalRank self,
                           Duration timeout)
    : store_(std::move(store)),
      self_(self),
      host_(meeting.store_host),
      timeout_(timeout),
      mailbox_(meeting.store, self) {
  for (const GlobalRank peer :
       Ranks::range(0, host_ == self ? meeting.placement.world_size() : 0)) {
    if (peer != self) unanswered_pings_[peer] = 0;
  }
  mailbox_.start({
      {"ping",
       [this](GlobalRank from, const std::string& /*text*/) {
         try {
           mailbox_.post(from, "pong");
         } catch (const TimeoutError&) {  // NOLINT(bugprone-empty-catch)
                                          // The store is slow, and another ping will come.
         }
       }},
      {"pong",
       [this](GlobalRank from, const std::string& /*text*/) {
         const std::scoped_lock lock(mutex_);
         if (const auto peer = unanswered_pings_.find(from); peer != unanswered_pings_.end())
           peer->second = 0;
       }},
      {"left",
       [this](GlobalRank from, const std::string& /*text*/) {
         const std::scoped_lock lock(mutex_);
         unanswered_pings_.erase(from);
         someone_left_.notify_all();
       }},
  });
}

void ControlPlane::leave(bool failure) {
  try {
    if (host_ == self_) wait_for_peers(failure);
    mailbox_.stop();
    if (host_ && host_ != self_) mailbox_.post(*host_, "left");
  } catch (const Error&) {
    // The store is lost, so nobody is left to tell or to wait for.
    mailbox_.stop();
  }
  store_.client.close();
  store_.keep_alive.reset();
}

void ControlPlane::wait_for_peers(bool failure) {
  const Duration silence = std::clamp(timeout_, kShortestSilence, kLongestSilence);
  std::optional<Deadline> limit;
  if (failure) limit.emplace(kStayAfterFailure);

  std::unique_lock lock(mutex_);
  // A round of pings costs the store in proportion to the peers, so large jobs are asked less
  // often.
  const Duration period =
      std::min(kPingPeriod + Duration(unanswered_pings_.size() / 4), silence / 3);
  while (!someone_left_.wait_for(lock, period, [&] { return unanswered_pings_.empty(); })) {
    const auto silent = std::ranges::count_if(
        unanswered_pings_, [&](const auto& peer) { return peer.second * period >= silence; });
    if (silent > 0 && !limit) limit.emplace(timeout_);
    if (silent == std::ssize(unanswered_pings_) || (limit && limit->expired())) return;

    for (auto& [peer, pings] : unanswered_pings_) ++pings;
    const auto peers = unanswered_pings_;
    lock.unlock();
    for (const auto& [peer, pings] : peers) mailbox_.post(peer, "ping");
    lock.lock();
  }
}

}  // namespace rankmesh::detail
