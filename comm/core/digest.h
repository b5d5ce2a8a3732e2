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

/// A hash of everything on which the members of a call must agree. The members' digests can be
/// merged in any order, and the merged digest tells whether they all agree.
///
/// A call through torch() agrees with any shapes that have the same number of elements. If it moves
/// uint8 without reducing it, it also agrees with any dtype. Stock torch accepts both, and programs
/// rely on that.
struct Digest {
  static constexpr int kAny = 0;

  /// Returns the digest of this member's call.
  static Digest of(const Call& call, const GroupInfo& group);

  /// Returns the digest of one step of the call, for which the members must also agree on `detail`.
  [[nodiscard]] Digest with(std::uint64_t detail) const;
  void merge(const Digest& other);
  /// Returns whether the members agree. The digests of all of them must have been merged.
  [[nodiscard]] bool is_agreed() const {
    return !has_conflict && byte_balance == 0 && (accepts_any_shapes || shape_balance == 0);
  }

  auto fields() {
    return std::tie(common, shapes, byte_balance, shape_balance, dtype, accepts_any_shapes,
                    has_conflict);
  }

  std::uint64_t common = 0;  ///< A hash of the operation, the root, the reduction and the sizes.
  std::uint64_t shapes = kAny;
  /// In an all-to-all, a member adds a hash for each part that it sends, and subtracts one for each
  /// that it expects. So these two sum to zero if every part is expected as it is sent.
  std::uint64_t byte_balance = 0;
  std::uint32_t shape_balance = 0;
  std::uint16_t dtype = kAny;
  bool accepts_any_shapes = false;  ///< It is set if that holds for any member merged so far.
  /// Some of the members merged so far disagree, whatever the rest pass.
  bool has_conflict = false;
};
static_assert(std::has_unique_object_representations_v<Digest>, "it travels as its bytes");

/// What is sent along with each primitive on the CPU. A collective needs only the digest. A
/// transfer's header also describes its tensor, because the sender may have gone on by the time the
/// receiver finds a mismatch, and so cannot be asked.
struct CallHeader {
  /// Returns the header of a flattened primitive. That is its call's header, with the primitive's
  /// own details hashed into it.
  static CallHeader of(const Primitive& primitive);

  /// Returns whether a receive with this header may take a message with the `sent` one.
  [[nodiscard]] bool accepts(const CallHeader& sent) const;
  void describe(at::ScalarType tensor_dtype, at::IntArrayRef tensor_shape, bool is_on_device);
  /// Returns a text such as "send(float32[2, 3])".
  [[nodiscard]] std::string to_string() const;

  Digest digest;
  Operation operation = Operation::kSend;
  /// It is undefined if the call has no single tensor.
  at::ScalarType dtype = at::ScalarType::Undefined;
  bool on_device = false;
  std::int32_t dimensions = 0;
  std::array<std::int64_t, 8> shape{};  ///< Only the first dimensions are kept.
};

/// A communicator throws this when the members disagree on a primitive. In a collective every
/// member gets it, and in a transfer the receiver does. Afterwards the communicator can still carry
/// small collectives and transfers, which the members use to find out who passed what.
class CallsDiffer : public PeerError {
 public:
  explicit CallsDiffer(std::optional<CallHeader> sent = std::nullopt)
      : PeerError("the members are in different calls"), sent(sent) {}

  std::optional<CallHeader> sent;  ///< In a transfer, this is the sender's header.
};

}  // namespace rankmesh::detail
