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

/// How long a member spins before it sleeps. This must be longer than an idle core takes to wake.
/// Otherwise two members would each fall asleep while waiting for the other to wake, in every
/// round.
constexpr auto kSpin = 100us;

/// A member that dies wakes nobody, so a sleeping member checks for deaths: often at first, and
/// then less often.
Clock::duration time_until_next_check(const Deadline& deadline) {
  return std::clamp<Clock::duration>(deadline.elapsed() / 8, 5ms, 50ms);
}

/// Tells the processor that this thread is spinning.
void relax_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // Unlike `yield`, this really pauses on Arm's server cores.
#endif
}

// This calls the kernel directly, because std::atomic::wait() has no timeout and does not work
// between processes.
void sleep_on(Futex& futex, std::uint32_t wakeups, std::chrono::nanoseconds most) {
  const timespec timeout{.tv_nsec = std::max(most, 0ns).count()};
  syscall(SYS_futex, &futex.wakeups, FUTEX_WAIT, wakeups, &timeout, nullptr, 0);
}

}  // namespace

void Futex::wake_all() {
  if (sleepers == 0) return;
  ++wakeups;
  syscall(SYS_futex, &wakeups, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

Members::Members(const Segment& segment, int rank, int size)
    : segment_(segment), rank_(rank), members_(reinterpret_cast<Member*>(segment.at(0)), size) {}

void Members::wait(Futex& futex, c10::function_ref<bool()> done, c10::function_ref<bool(int)> needs,
                   const Deadline& deadline) const {
  if (!spin(done, needs)) sleep(futex, done, needs, deadline);
}

void Members::sleep(Futex& futex, c10::function_ref<bool()> done,
                    c10::function_ref<bool(int)> needs, const Deadline& deadline) const {
  ++futex.sleepers;
  const auto awake = c10::make_scope_exit([&] { --futex.sleepers; });
  for (auto next_check = Clock::now() + time_until_next_check(deadline);;) {
    const std::uint32_t wakeups = futex.wakeups;
    const auto now = Clock::now();
    const bool checks = now >= next_check;
    if (checks) next_check = now + time_until_next_check(deadline);
    // Check this before `done`, so that work which a member finished before it left still counts.
    const bool lost = any([&](int member) {
      return needs(member) && (has_left(member) || (checks && !segment_.is_held_by(member)));
    });
    if (done()) return;
    require_present(rank_);
    // A member that times out leaves. So if all time out together, report the timeout and not the
    // loss of a peer.
    if (now >= deadline.at()) throw timeout_error(deadline);
    if (lost)
      throw PeerError("lost a peer: it has closed or aborted the group, or its process has ended");
    sleep_on(futex, wakeups, std::min(next_check, deadline.at()) - now);
  }
}

bool Members::spin(c10::function_ref<bool()> done, c10::function_ref<bool(int)> needs) const {
  const int core = sched_getcpu();
  if (members_[rank_].core != core) members_[rank_].core = core;
  if (done()) return true;
  // Do not spin for a member that shares this core, because it could not run meanwhile.
  if (any([&](int member) { return members_[member].core == core && needs(member); })) return false;
  for (const auto until = Clock::now() + kSpin; !done(); relax_core()) {
    if (Clock::now() > until) return false;
  }
  return true;
}

void Members::require_present(int member) const {
  if (has_left(rank_)) throw AbortedError("aborted");
  if (has_left(member)) throw PeerError("lost a peer: it has closed or aborted the group");
}

void Members::leave() const {
  if (members_[rank_].left.exchange(true)) return;
  common_futex().wake_all();
  for (Member& member : members_) member.futex.wake_all();
}

bool Members::any(c10::function_ref<bool(int)> holds) const {
  return std::ranges::any_of(std::views::iota(0, size()), holds);
}

}  // namespace rankmesh::detail::shm
