#pragma once

#include <chrono>
#include <string>

namespace rankmesh {

using Duration = std::chrono::milliseconds;

/// Well inside the 24 days that the backends' 32-bit millisecond counts can hold.
inline constexpr Duration kMaxTimeout = std::chrono::days(20);

/// "10m", "1.5s" or "250ms", as a spec would write it.
std::string format_duration(Duration duration);

}  // namespace rankmesh
