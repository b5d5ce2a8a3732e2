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

ControlPlane::ControlPlane(JobStore store, const Meeting& meeting, const GroupInfo& world,
                           const std::string& address, const std::shared_ptr<Recorder>& recorder,
                           Duration timeout)
    : store_(std::move(store)),
      closing_(meeting.store.under("closing").until(Deadline(Duration::zero()))),
      world_(world),
      self_(world.rank),
      host_(meeting.store_host),
      timeout_(timeout),
      recorder_(recorder),
      presence_(meeting.store, self_, address),
      mailbox_(meeting.store, self_),
      inquiry_(meeting.store, mailbox_,
               {self_, world.size(), host_, world.describe_rank,
                [recorder] { return recorder->status(); },
                [this](GlobalRank rank) { return has_ended(rank); }, [this] { on_inquiry_(); }}) {
  for (const GlobalRank peer : host_ == self_ ? world.ranks : Ranks()) {
    if (peer != self_) unanswered_pings_[peer] = 0;
  }
}

void ControlPlane::start(const std::shared_ptr<Switchboard>& switchboard,
                         std::function<void()> on_inquiry) {
  on_inquiry_ = std::move(on_inquiry);
  mailbox_.listen("link", [switchboard](GlobalRank from, const std::string& number) {
    if (switchboard) switchboard->answer(from, std::stoi(number));
  });
  mailbox_.listen("ping", [this](GlobalRank from, const std::string& /*text*/) {
    mailbox_.post(from, "pong");
  });
  mailbox_.listen("pong", [this](GlobalRank from, const std::string& /*text*/) {
    const std::scoped_lock lock(mutex_);
    if (const auto peer = unanswered_pings_.find(from); peer != unanswered_pings_.end())
      peer->second = 0;
  });
  mailbox_.listen("left", [this](GlobalRank from, const std::string& /*text*/) {
    const std::scoped_lock lock(mutex_);
    unanswered_pings_.erase(from);
    someone_left_.notify_all();
  });
  mailbox_.start();
}

Verdict ControlPlane::investigate(std::int64_t call) {
  Verdict verdict = inquiry_.investigate(call);
  if (verdict.cause == Verdict::Cause::kStoreLost) store_lost_ = true;
  return verdict.cause == Verdict::Cause::kUnknown ? find_unreachable(call).value_or(verdict)
                                                   : verdict;
}

void ControlPlane::ask_to_answer(GlobalRank rank, int link) {
  mailbox_.post(rank, "link", std::to_string(link));
}

void ControlPlane::begin_closing() {
  while_store_lasts([&] { count_as_closing(self_); });
}

// A rank that has died cannot say so. The nearest waiting rank before it does that for it.
void ControlPlane::wait_until_all_close(const Deadline& deadline) {
  while_store_lasts([&] {
    for (int step = 1; !deadline.expired();) {
      if (closing_.poll("all", Deadline(std::min(kPingPeriod, deadline.remaining())))) return;
      for (; step < world_.size(); ++step) {
        const GlobalRank next((world_.rank + step) % world_.size());
        if (!closing_.find(std::to_string(next.value())) && !has_ended(next)) break;
        count_as_closing(next);
      }
    }
  });
}

void ControlPlane::leave(bool failure) {
  while_store_lasts([&] {
    if (host_ == self_) wait_for_peers(failure);
    inquiry_.leave_status();
  });
  mailbox_.stop();
  if (host_ && host_ != self_) while_store_lasts([&] { mailbox_.post(*host_, "left"); });
  presence_.withdraw();
  store_.client.close();
  store_.keep_alive.reset();
}

std::optional<Verdict> ControlPlane::find_unreachable(std::int64_t call) const {
  const RankStatus status = recorder_->status();
  const auto open = std::ranges::find(status.calls, call, &RankStatus::OpenCall::id);
  if (open == status.calls.end()) return std::nullopt;
  const Deadline patience(kPingPeriod);
  for (const GlobalRank member : open->others) {
    if (patience.expired()) break;
    if (const auto why = presence_.why_unreachable(member)) {
      const std::string finding = world_.describe_rank(member) + " is alive, but " + *why +
                                  "; set runtime.interface to a network that joins the hosts";
      return Verdict{Verdict::Cause::kUnreachable, {member}, finding, finding};
    }
  }
  return std::nullopt;
}

void ControlPlane::count_as_closing(GlobalRank rank) {
  if (closing_.add(std::to_string(rank.value()), 1) == 1 &&
      closing_.add("count", 1) == world_.size())
    closing_.set("all", "yes");
}

void ControlPlane::while_store_lasts(const std::function<void()>& step) {
  try {
    if (!store_lost_) step();
  } catch (const Error&) {
    store_lost_ = true;
  }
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
    std::vector<Mailbox::Letter> letters;
    for (const auto& [peer, pings] : peers) letters.push_back({peer, "ping"});
    mailbox_.post(letters);
    const auto is_dead = [&](const auto& peer) { return peer.second > 1 && has_ended(peer.first); };
    if (std::ranges::all_of(peers, is_dead)) return;
    lock.lock();
  }
}

}  // namespace rankmesh::detail
