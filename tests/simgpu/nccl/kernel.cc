// In a collective, every member sends every other its part, if only an empty one. So no member
// finishes before all have started, which NCCL allows.

#include "rankmesh/tests/simgpu/nccl/kernel.h"

#include <algorithm>
#include <list>

#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

using Kind = Operation::Kind;
using Bytes = std::span<std::byte>;

/// Members that differ in a collective's dtype, size or reduction are not told apart. They finish
/// with wrong values, as they did on a real GPU.
Message::Label label_of(const Operation& operation) {
  constexpr std::array kNames = {"all-reduce", "reduce",     "reduce-scatter",
                                 "broadcast",  "all-gather", "all-to-all"};
  Message::Label label{};
  const std::string text =
      operation.is_transfer()
          ? fmt::format("a transfer of {} bytes", operation.bytes(1))
          : fmt::format("{}, root {}", kNames.at(static_cast<int>(operation.kind)), operation.peer);
  text.copy(label.data(), label.size() - 1);
  return label;
}

/// One operation's messages, and what it does with those that arrive.
class Exchange {
 public:
  Exchange(const Operation& operation, int rank, int members)
      : operation_(operation),
        rank_(rank),
        members_(members),
        part_(operation.count * size_of(operation.type)),
        input_(static_cast<std::byte*>(const_cast<void*>(operation.input))),
        output_(static_cast<std::byte*>(operation.output)) {
    if (operation.reduces()) arrived_.resize(part_ * members);
    if (!operation.factor) return;
    scaled_.assign(input_, input_ + operation.bytes(members));
    multiply(scaled_, operation.type, *operation.factor);
    input_ = scaled_.data();
  }

  void add_messages(std::vector<Message>& messages) {
    const Message::Label label = label_of(operation_);
    if (operation_.is_transfer()) {
      const bool sends = operation_.kind == Kind::kSend;
      messages.push_back(
          {{operation_.peer, Lane::kTransfers, sends}, label, {sends ? input_ : output_, part_}});
      return;
    }
    for (int peer = 0; peer < members_; ++peer) {
      messages.push_back({{peer, Lane::kCollectives, true}, label, part_for(peer)});
      messages.push_back({{peer, Lane::kCollectives, false}, label, room_for(peer)});
    }
  }

  void finish() {
    if (operation_.reduces() && carries(rank_, rank_))
      reduce(arrived_, {output_, part_}, operation_.type, operation_.op);
  }

 private:
  [[nodiscard]] bool carries(int from, int to) const {
    if (operation_.kind == Kind::kBroadcast) return from == operation_.peer;
    return operation_.kind != Kind::kReduce || to == operation_.peer;
  }

  [[nodiscard]] Bytes part_for(int peer) const {
    const bool scatters =
        operation_.kind == Kind::kReduceScatter || operation_.kind == Kind::kAllToAll;
    return carries(rank_, peer) ? Bytes(input_ + (scatters ? peer * part_ : 0), part_) : Bytes();
  }

  Bytes room_for(int peer) {
    if (!carries(peer, rank_)) return {};
    if (operation_.kind == Kind::kBroadcast) return {output_, part_};
    return {(operation_.reduces() ? arrived_.data() : output_) + (peer * part_), part_};
  }

  const Operation& operation_;
  int rank_;
  int members_;
  std::size_t part_;
  std::byte* input_;
  std::byte* output_;
  std::vector<std::byte> scaled_;
  std::vector<std::byte> arrived_;
};

/// Delivers and removes the messages from this rank to itself.
void deliver_own(std::vector<Message>& messages, int rank) {
  for (const Lane lane : {Lane::kCollectives, Lane::kTransfers}) {
    std::vector<Bytes> sent;
    std::vector<Bytes> received;
    for (const auto& [channel, label, bytes] : messages) {
      if (channel.peer == rank && channel.lane == lane)
        (channel.outgoing ? sent : received).push_back(bytes);
    }
    if (!std::ranges::equal(sent, received, {}, &Bytes::size, &Bytes::size))
      fatal("a rank's sends to itself must match its receives, in one NCCL group");
    for (std::size_t i = 0; i < sent.size(); ++i) std::ranges::copy(sent[i], received[i].begin());
  }
  std::erase_if(messages, [&](const Message& message) { return message.channel.peer == rank; });
}

}  // namespace

std::size_t Operation::bytes(int members) const {
  const bool in_parts =
      kind == Kind::kReduceScatter || kind == Kind::kAllGather || kind == Kind::kAllToAll;
  return count * size_of(type) * (in_parts ? members : 1);
}

std::vector<Channel> channels_of(std::span<const Operation> operations, int rank, int members) {
  std::vector<Channel> channels;
  for (const Operation& operation : operations) {
    if (operation.is_transfer()) {
      channels.push_back({operation.peer, Lane::kTransfers, operation.kind == Kind::kSend});
      continue;
    }
    for (int peer = 0; peer < members; ++peer) {
      for (const bool outgoing : {false, true}) {
        channels.push_back({peer, Lane::kCollectives, outgoing});
        // NCCL makes an all-to-all of transfers.
        if (operation.kind == Kind::kAllToAll)
          channels.push_back({peer, Lane::kTransfers, outgoing});
      }
    }
  }
  std::erase_if(channels, [&](const Channel& channel) { return channel.peer == rank; });
  return channels;
}

Sockets::Outcome run_kernel(std::span<const Operation> operations, const Sockets& sockets, int rank,
                            int members) {
  std::list<Exchange> exchanges;
  std::vector<Message> messages;
  for (const Operation& operation : operations)
    exchanges.emplace_back(operation, rank, members).add_messages(messages);
  deliver_own(messages, rank);
  const Sockets::Outcome outcome = sockets.move(messages);
  if (outcome != Sockets::Outcome::kDone) return outcome;
  for (Exchange& exchange : exchanges) exchange.finish();
  return outcome;
}

}  // namespace simgpu
