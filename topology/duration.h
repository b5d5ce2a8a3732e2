#pragma once

#include <chrono>
#include <string>

namespace rankmesh {

/// The type of every timeout and interval.
using Duration = std::chrono::milliseconds;

/// The longest timeout that rankmesh accepts. The backends count milliseconds in 32 bits, which
/// overflow after 24 days.
inline constexpr Duration kMaxTimeout = std::chrono::days(20);

/// Formats a duration as a spec would write it, such as "10m", "1.5s" or "250ms".
std::string format_duration(Duration duration);

}  // namespace rankmesh
