#pragma once

#include <string>
#include <string_view>

#include "rankmesh/comm/types/options.h"
#include "rankmesh/comm/types/value.h"

namespace rankmesh::detail {

/// How deeply the containers in a Value may be nested.
inline constexpr int kMaxValueDepth = 64;

/// Serializes a Value. The bytes hold only data, and never code. Throws ArgumentError for a kind of
/// IValue that cannot be sent, and for nesting deeper than kMaxValueDepth, which also catches a
/// list that contains itself.
///
/// If `attachments` is given, large tensors are appended to it as flat bytes instead of being
/// serialized. Those that are packed and on the CPU are not copied.
std::string encode_value(const Value& value, Tensors* attachments = nullptr);

/// Reverses encode_value(). Tensors that were on the sender's device are put on `device`. Each
/// attachment must span the whole of its storage, which a tensor in the result takes over.
///
/// Throws Error for bytes that encode_value() did not write. Even then, it allocates no more than a
/// fixed multiple of their length.
Value decode_value(std::string_view bytes, at::Device device, at::TensorList attachments = {});

}  // namespace rankmesh::detail
