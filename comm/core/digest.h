#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/comm/core/primitive.h"
#include "rankmesh/control/errors.h"

namespace rankmesh::detail {

std::int64_t bytes_of_shape(at::IntArrayRef shape, at::ScalarType dtype);

/// What must agree between the members of a call, hashed into a few words. The members' digests are
/// merged, in any order, and the result tells whether they agree.
///
/// A call through torch() goes with any shapes of the same sizes. If it moves uint8 without
/// reducing it, it also goes with any dtype. Stock torch accepts both, and programs rely on that.
struct Digest {
  static constexpr int kAny = 0;

  /// The digest of this member's call.
  static Digest of(const Call& call, const GroupInfo& group);

  /// The digest of a step of the call, which the members must take with equal `detail`.
  [[nodiscard]] Digest with(std::uint64_t detail) const;
  void merge(const Digest& other);
  /// Whether the members agree. Ask it once the digests of all have been merged.
  [[nodiscard]] bool is_agreed() const {
    return !has_conflict && byte_balance == 0 && (accepts_any_shapes || shape_balance == 0);
  }

  auto fields() {
    return std::tie(common, shapes, byte_balance, shape_balance, dtype, accepts_any_shapes,
                    has_conflict);
  }

  std::uint64_t common = 0;  ///< the kind of operation, the root, the reduction and the sizes
  std::uint64_t shapes = kAny;
  /// In an all-to-all, a member adds a hash for each part that it sends, and subtracts one for each
  /// that it expects. So these two sum to zero if every part is expected as it is sent.
  std::uint64_t byte_balance = 0;
  std::uint32_t shape_balance = 0;
  std::uint16_t dtype = kAny;
  bool accepts_any_shapes = false;  ///< on any of the members that have been merged
  bool has_conflict = false;        ///< some of those disagree, whatever the others pass
};
static_assert(std::has_unique_object_representations_v<Digest>, "it travels as its bytes");

/// What travels with each primitive on the CPU. A collective needs only the digest. A transfer also
/// describes its tensor, because the sender has gone on by the time the receiver finds a mismatch.
struct CallHeader {
  /// The header of a flattened primitive: that of its call, made specific to the primitive.
  static CallHeader of(const Primitive& primitive);

  /// Whether a receive with this header takes a message with the other.
  [[nodiscard]] bool accepts(const CallHeader& sent) const;
  void describe(at::ScalarType tensor_dtype, at::IntArrayRef tensor_shape, bool is_on_device);
  /// Such as "send(float32[2, 3])".
  [[nodiscard]] std::string to_string() const;

  Digest digest;
  Operation operation = Operation::kSend;
  at::ScalarType dtype = at::ScalarType::Undefined;  ///< where the call has no single tensor
  bool on_device = false;
  std::int32_t dimensions = 0;
  std::array<std::int64_t, 8> shape{};  ///< the first dimensions
};

/// A communicator has found that the members disagree on a primitive. Every member of a collective
/// is thrown it, and so is the receiver of a transfer. The members are then still in step for
/// collectives and transfers that are small.
class CallsDiffer : public PeerError {
 public:
  explicit CallsDiffer(std::optional<CallHeader> sent = std::nullopt)
      : PeerError("the members are in different calls"), sent(sent) {}

  std::optional<CallHeader> sent;  ///< the sender's header, in a transfer
};

}  // namespace rankmesh::detail
