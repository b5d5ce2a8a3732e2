#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/comm/core/task.h"

/// Byte strings whose lengths the receivers do not know, over the CPU. Each starts in a slot of
/// fixed size, so short ones take one round; a second round carries what did not fit.
namespace rankmesh::detail::ops {

using Messages = std::vector<std::string>;

// Bytes as a backend takes them. It may outlive a failed call, so it gets memory that it can own.
at::Tensor buffer_of(std::size_t bytes);
at::Tensor tensor_of(std::string_view bytes);
std::string_view view_of(const at::Tensor& bytes);

Messages all_gather_messages(PrimitiveRunner& runner, const std::string& mine);
/// Sends outgoing[i] to member i, and returns what each member sent here.
Messages all_to_all_messages(PrimitiveRunner& runner, const Messages& outgoing);
/// `message` matters on the root alone.
std::string broadcast_message(PrimitiveRunner& runner, const std::string& message, int root);

void send_message(PrimitiveRunner& runner, const std::string& message, int peer, int tag = 0);
std::string recv_message(PrimitiveRunner& runner, int peer, int tag = 0);

}  // namespace rankmesh::detail::ops
