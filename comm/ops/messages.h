#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/comm/core/task.h"

/// Sends messages over the CPU. A message is a string of bytes whose length the receiver does not
/// know. Its start travels in a slot of fixed size, so a short message takes one round, and a
/// second round carries whatever did not fit.
namespace rankmesh::detail::ops {

using Messages = std::vector<std::string>;

/// Returns an uninitialized tensor of bytes. A backend may still use a buffer after its call has
/// failed, so it is always given a tensor, whose memory it can keep alive.
at::Tensor buffer_of(std::size_t bytes);
/// Returns a tensor that holds a copy of `bytes`.
at::Tensor tensor_of(std::string_view bytes);
/// Returns a view of the memory of a packed CPU tensor.
std::string_view view_of(const at::Tensor& bytes);

/// Sends `mine` to every member, and returns every member's message.
Messages all_gather_messages(PrimitiveRunner& runner, const std::string& mine);
/// Sends `mine` to `root`, which gets every member's message. The others get none.
Messages gather_messages(PrimitiveRunner& runner, const std::string& mine, int root);
/// Sends `outgoing[i]` to member i, and returns what each member sent to this one.
Messages all_to_all_messages(PrimitiveRunner& runner, const Messages& outgoing);
/// Returns the root's `message` on every member. The other members' argument is ignored.
std::string broadcast_message(PrimitiveRunner& runner, const std::string& message, int root);

void send_message(PrimitiveRunner& runner, const std::string& message, int peer, int tag = 0);
std::string recv_message(PrimitiveRunner& runner, int peer, int tag = 0);

}  // namespace rankmesh::detail::ops
