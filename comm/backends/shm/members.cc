#include "rankmesh/comm/backends/shm/members.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>

#include <climits>
#include <ranges>

#include <c10/util/ScopeExit.h>

#include "rankmesh/control/failure.h"

namespace rankmesh::detail::shm {
namespace {

using namespace std::chrono_literals;
using Clock = Deadline::Clock;

/// Longer than an idle core takes to wake, or two members would put each other to sleep for good.
constexpr auto kSpin = 100us;

/// Nothing rings for a death, so a sleeper looks: soon at first, and then less often.
Clock::duration time_until_next_look(const Deadline& deadline) {
  return std::clamp<Clock::duration>(deadline.elapsed() / 8, 5ms, 50ms);
}

// std::atomic's wait() has no timeout, and wakes no other process.
void sleep_on(Bell& bell, std::uint32_t rings, std::chrono::nanoseconds most) {
  const timespec timeout{.tv_nsec = std::max(most, 0ns).count()};
  syscall(SYS_futex, &bell.rings, FUTEX_WAIT, rings, &timeout, nullptr, 0);
}

}  // namespace

void Bell::ring() {
  if (sleepers == 0) return;
  ++rings;
  syscall(SYS_futex, &rings, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

Members::Members(const Segment& segment, int rank, int size)
    : segment_(segment), rank_(rank), members_(reinterpret_cast<Member*>(segment.at(0)), size) {}

void Members::wait(Bell& bell, c10::function_ref<bool()> done, c10::function_ref<bool(int)> needs,
                   const Deadline& deadline) const {
  if (spin(done, needs)) return;
  ++bell.sleepers;
  const auto awake = c10::make_scope_exit([&] { --bell.sleepers; });
  for (auto next_look = Clock::now() + time_until_next_look(deadline);;) {
    const std::uint32_t rings = bell.rings;
    const auto now = Clock::now();
    const bool looks = now >= next_look;
    if (looks) next_look = now + time_until_next_look(deadline);
    // Before `done`, so that whatever a member did before it went still counts.
    const bool lost = any([&](int member) {
      return needs(member) && (has_left(member) || (looks && !segment_.is_held_by(member)));
    });
    if (done()) return;
    require_present(rank_);
    // A member that has timed out leaves. So where all time out together, blame the deadline.
    if (now >= deadline.at()) throw timeout_error(deadline);
    if (lost) throw PeerError("lost a peer: it has left the shared memory, or ended");
    sleep_on(bell, rings, std::min(next_look, deadline.at()) - now);
  }
}

bool Members::spin(c10::function_ref<bool()> done, c10::function_ref<bool(int)> needs) const {
  const int core = sched_getcpu();
  if (members_[rank_].core != core) members_[rank_].core = core;
  if (done()) return true;
  // Such a member cannot run while this one spins.
  if (any([&](int member) { return members_[member].core == core && needs(member); })) return false;
  for (const auto until = Clock::now() + kSpin; !done(); __builtin_ia32_pause()) {
    if (Clock::now() > until) return false;
  }
  return true;
}

void Members::require_present(int member) const {
  if (has_left(rank_)) throw AbortedError("aborted");
  if (has_left(member)) throw PeerError("lost a peer: it has left the shared memory");
}

void Members::leave() const {
  if (members_[rank_].left.exchange(true)) return;
  common_bell().ring();
  for (Member& member : members_) member.bell.ring();
}

bool Members::any(c10::function_ref<bool(int)> holds) const {
  return std::ranges::any_of(std::views::iota(0, size()), holds);
}

}  // namespace rankmesh::detail::shm
