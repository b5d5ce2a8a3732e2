#include "rankmesh/control/descriptors.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <climits>

#include <fmt/format.h>

namespace rankmesh::detail {
namespace {

std::atomic<int> reserved = 0;

rlimit descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit;
}

}  // namespace

void raise_descriptor_limit() {
  // A container's hard limit can be a billion, and some programs loop over every number below their
  // limit to close it.
  constexpr rlim_t kEnough = 1 << 20;
  rlimit limit = descriptor_limit();
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, kEnough));
  setrlimit(RLIMIT_NOFILE, &limit);
}

DescriptorReservation::DescriptorReservation(int count) : count_(count) {
  reserved += count;
}

DescriptorReservation::~DescriptorReservation() {
  reserved -= count_;
}

// The kernel gives out the lowest numbers first, so a search from the top soon finds enough unused
// ones.
std::optional<std::string> DescriptorReservation::shortage() const {
  constexpr int kForTheEndpoint = 8;
  const int needed = reserved + kForTheEndpoint;
  const auto limit = static_cast<int>(std::min<rlim_t>(descriptor_limit().rlim_cur, INT_MAX));
  int unused = 0;
  for (int number = limit - 1; number >= 0 && unused < needed; --number)
    unused += fcntl(number, F_GETFD) < 0 ? 1 : 0;
  if (unused >= needed) return std::nullopt;
  return fmt::format(
      "needs {} more descriptors, and has {} left of its limit of {} open files; raise "
      "RLIMIT_NOFILE (ulimit -n), or close() the groups that it is done with",
      needed, unused, limit);
}

}  // namespace rankmesh::detail
