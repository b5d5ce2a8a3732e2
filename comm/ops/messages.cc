#include "rankmesh/comm/ops/messages.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include <ATen/ops/empty.h>

#include "rankmesh/comm/types/errors.h"

namespace rankmesh::detail::ops {
namespace {

using Kind = Primitive::Kind;

/// What the first round carries of a message. It has a fixed size, and holds a header and as much
/// of the message as fits.
class Slot {
 public:
  struct Received {
    std::string start;
    /// How many more bytes the second round will bring.
    std::int64_t missing;
    /// Whether the sender needs a second round for any of its receivers.
    bool second_round;
  };

  /// Slots shrink as the group grows, since a member may receive one from every other.
  explicit Slot(int members) : bytes_(std::clamp(kBytesPerRound / members, kSmallest, kLargest)) {}

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] std::string_view rest(std::string_view message) const {
    return message.substr(std::min(message.size(), room()));
  }

  [[nodiscard]] std::string pack(std::string_view message, bool second_round = false) const {
    const Header header{kMagic, second_round ? 1U : 0U, message.size()};
    std::string slot(bytes_, '\0');
    std::memcpy(slot.data(), &header, sizeof(header));
    message.copy(slot.data() + sizeof(header), room());
    return slot;
  }

  [[nodiscard]] Received unpack(const at::Tensor& slots, std::size_t index = 0) const {
    const std::string_view slot = view_of(slots).substr(index * bytes_, bytes_);
    Header header{};
    std::memcpy(&header, slot.data(), sizeof(header));
    if (header.magic != kMagic) {
      throw Error(
          "this rank expected an object or a size, but a peer sent a tensor: the ranks are in "
          "different calls");
    }
    const std::size_t present = std::min<std::size_t>(header.length, room());
    return {std::string(slot.substr(sizeof(header), present)),
            static_cast<std::int64_t>(header.length - present), header.second_round != 0};
  }

 private:
  struct Header {
    std::uint32_t magic;
    std::uint32_t second_round;
    std::uint64_t length;
  };
  static constexpr std::uint32_t kMagic = 0x4853454d;
  static constexpr std::size_t kBytesPerRound = 65536;
  static constexpr std::size_t kSmallest = 128;
  static constexpr std::size_t kLargest = 2048;

  [[nodiscard]] std::size_t room() const { return bytes_ - sizeof(Header); }

  std::size_t bytes_;
};

/// Returns the slot that each member has sent.
std::vector<Slot::Received> unpack_each(const Slot& slot, const at::Tensor& slots) {
  std::vector<Slot::Received> received(slots.nbytes() / slot.bytes());
  for (std::size_t member = 0; member < received.size(); ++member)
    received[member] = slot.unpack(slots, member);
  return received;
}

std::vector<Slot::Received> all_gather_slots(PrimitiveRunner& runner, const Slot& slot,
                                             const std::string& mine) {
  const at::Tensor slots = buffer_of(runner.group().size() * slot.bytes());
  runner.run({.kind = Kind::kAllGather,
              .input = tensor_of(slot.pack(mine, !slot.rest(mine).empty())),
              .output = slots});
  return unpack_each(slot, slots);
}

/// Returns the whole messages. If any member needs a second round, all take part in it, and this
/// member sends `rests`.
Messages complete(PrimitiveRunner& runner, std::vector<Slot::Received> slots,
                  const std::vector<std::string_view>& rests) {
  Messages messages;
  Primitive round{.kind = Kind::kAllToAll};
  std::size_t incoming = 0;
  bool needed = false;
  for (std::size_t member = 0; member < rests.size(); ++member) {
    Slot::Received& received = slots[member];
    messages.push_back(std::move(received.start));
    round.recv_counts.push_back(received.missing);
    round.send_counts.push_back(std::ssize(rests[member]));
    incoming += received.missing;
    needed = needed || received.second_round;
  }
  if (!needed) return messages;

  std::string outgoing;
  for (const std::string_view rest : rests) outgoing += rest;
  round.input = tensor_of(outgoing);
  round.output = buffer_of(incoming);
  runner.run(round);
  std::string_view arrived = view_of(round.output);
  for (std::size_t member = 0; member < messages.size(); ++member) {
    messages[member] += arrived.substr(0, round.recv_counts[member]);
    arrived.remove_prefix(round.recv_counts[member]);
  }
  return messages;
}

/// Moves one message with `move`, which sends or fills the buffer that it is given.
template <typename Move>
std::string move_message(std::string_view message, bool sending, const Move& move) {
  const Slot slot(1);
  const at::Tensor first =
      tensor_of(sending ? slot.pack(message) : std::string(slot.bytes(), '\0'));
  move(first);
  Slot::Received received = slot.unpack(first);
  if (received.missing == 0) return std::move(received.start);
  const at::Tensor rest = sending ? tensor_of(slot.rest(message)) : buffer_of(received.missing);
  move(rest);
  return received.start.append(view_of(rest));
}

}  // namespace

at::Tensor buffer_of(std::size_t bytes) {
  return at::empty({static_cast<std::int64_t>(bytes)}, at::kByte);
}

at::Tensor tensor_of(std::string_view bytes) {
  at::Tensor tensor = buffer_of(bytes.size());
  std::ranges::copy(bytes, static_cast<char*>(tensor.data_ptr()));
  return tensor;
}

std::string_view view_of(const at::Tensor& bytes) {
  return {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()};
}

Messages all_gather_messages(PrimitiveRunner& runner, const std::string& mine) {
  const int members = runner.group().size();
  const Slot slot(members);
  std::vector<Slot::Received> slots = all_gather_slots(runner, slot, mine);
  std::int64_t longest = 0;
  std::int64_t total = 0;
  for (const Slot::Received& each : slots) {
    longest = std::max(longest, each.missing);
    total += each.missing;
  }
  // An all-gather crosses the network less often than an all-to-all, but needs equal sizes.
  if (longest == 0 || longest * members > 2 * total)
    return complete(runner, std::move(slots), std::vector(members, slot.rest(mine)));
  std::string padded(slot.rest(mine));
  padded.resize(longest);
  const at::Tensor rests = buffer_of(members * longest);
  runner.run({.kind = Kind::kAllGather, .input = tensor_of(padded), .output = rests});
  Messages messages;
  for (Slot::Received& each : slots) {
    each.start += view_of(rests).substr(messages.size() * longest, each.missing);
    messages.push_back(std::move(each.start));
  }
  return messages;
}

// All members get the slots, so that all know whether a second round follows.
Messages gather_messages(PrimitiveRunner& runner, const std::string& mine, int root) {
  const Slot slot(runner.group().size());
  std::vector<Slot::Received> slots = all_gather_slots(runner, slot, mine);
  std::vector<std::string_view> rests(slots.size());
  rests[root] = slot.rest(mine);
  if (runner.group().rank == root) return complete(runner, std::move(slots), rests);
  for (Slot::Received& each : slots) each.missing = 0;
  complete(runner, std::move(slots), rests);
  return {};
}

Messages all_to_all_messages(PrimitiveRunner& runner, const Messages& outgoing) {
  const Slot slot(runner.group().size());
  std::vector<std::string_view> rests;
  for (const std::string& message : outgoing) rests.push_back(slot.rest(message));
  const bool second_round = !std::ranges::all_of(rests, &std::string_view::empty);
  std::string packed;
  for (const std::string& message : outgoing) packed += slot.pack(message, second_round);

  const at::Tensor slots = buffer_of(packed.size());
  const std::vector<std::int64_t> counts(outgoing.size(), static_cast<std::int64_t>(slot.bytes()));
  runner.run({.kind = Kind::kAllToAll,
              .input = tensor_of(packed),
              .output = slots,
              .send_counts = counts,
              .recv_counts = counts});
  return complete(runner, unpack_each(slot, slots), rests);
}

std::string broadcast_message(PrimitiveRunner& runner, const std::string& message, int root) {
  return move_message(message, runner.group().rank == root, [&](const at::Tensor& bytes) {
    runner.run({.kind = Kind::kBroadcast, .input = bytes, .output = bytes, .peer = root});
  });
}

void send_message(PrimitiveRunner& runner, const std::string& message, int peer, int tag) {
  move_message(message, true, [&](const at::Tensor& bytes) {
    runner.run({.kind = Kind::kSend, .input = bytes, .peer = peer, .tag = tag});
  });
}

std::string recv_message(PrimitiveRunner& runner, int peer, int tag) {
  return move_message({}, false, [&](const at::Tensor& bytes) {
    runner.run({.kind = Kind::kRecv, .output = bytes, .peer = peer, .tag = tag});
  });
}

}  // namespace rankmesh::detail::ops
