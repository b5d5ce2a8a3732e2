#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <fmt/format.h>

namespace rankmesh::detail {

/// Returns the FNV-1a hash of `bytes`. Unlike std::hash, it gives the same value in every build.
inline std::uint64_t fnv1a(std::string_view bytes) {
  constexpr std::uint64_t kBasis = 0xcbf29ce484222325;
  constexpr std::uint64_t kPrime = 0x100000001b3;
  std::uint64_t hash = kBasis;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * kPrime;
  return hash;
}

/// Returns fnv1a() in hexadecimal.
inline std::string stable_hash(std::string_view bytes) {
  return fmt::format("{:016x}", fnv1a(bytes));
}

}  // namespace rankmesh::detail
