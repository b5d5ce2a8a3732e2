#pragma once

#include <string>
#include <string_view>

#include "rankmesh/comm/value.h"

namespace rankmesh::detail {

inline constexpr int kMaxValueDepth = 64;

/// A Value as bytes: data only, never code. Throws ArgumentError for any other kind of IValue, and
/// for nesting past kMaxValueDepth, which a list that holds itself reaches too.
std::string encode_value(const Value& value);

/// Tensors that were on the sender's device arrive on `device`. Throws Error on bytes that
/// encode_value did not write, having allocated no more than a fixed multiple of their length.
Value decode_value(std::string_view bytes, at::Device device);

}  // namespace rankmesh::detail
