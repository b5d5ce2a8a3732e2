#pragma once

#include <string>
#include <string_view>

#include "rankmesh/comm/types/options.h"
#include "rankmesh/comm/types/value.h"

namespace rankmesh::detail {

inline constexpr int kMaxValueDepth = 64;

/// A Value as bytes: data only, never code. Throws ArgumentError for any other kind of IValue, and
/// for nesting past kMaxValueDepth, which a list that holds itself reaches too.
///
/// Given `attachments`, large tensors are put there as flat bytes, uncopied where they are fit.
std::string encode_value(const Value& value, Tensors* attachments = nullptr);

/// Tensors that were on the sender's device arrive on `device`. Throws Error on bytes that
/// encode_value did not write, having allocated no more than a fixed multiple of their length.
/// Each attachment must fill its storage, which becomes that of a tensor in the result.
Value decode_value(std::string_view bytes, at::Device device, at::TensorList attachments = {});

}  // namespace rankmesh::detail
