#include "rankmesh/comm/core/digest.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/control/hash.h"

namespace rankmesh::detail {
namespace {

/// A hash of whole numbers, which takes a few cycles for each.
class NumberHash {
 public:
  template <typename... Numbers>
  explicit NumberHash(Numbers... numbers) {
    (add(numbers), ...);
  }

  NumberHash& add(auto number) {
    constexpr std::uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
    value_ = (value_ ^ static_cast<std::uint64_t>(number)) * kOddMultiplier;
    value_ ^= value_ >> 32;
    return *this;
  }
  NumberHash& add_shape(at::IntArrayRef shape) {
    for (const std::int64_t size : shape) add(size);
    return add(shape.size());
  }
  [[nodiscard]] std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_ = 0x2545f4914f6cdd1d;
};

/// Operations that can meet one another have one kind.
Operation kind_of(Operation operation) {
  using enum Operation;
  // clang-format off
  switch (operation) {
    case kAllReduceFused: return kAllReduce;
    case kAllGatherV: return kAllGather;
    case kRecv: return kSend;
    case kRecvDict: return kSendDict;
    case kRecvObject: return kSendObject;
    default: return operation;
  }
  // clang-format on
}

void add_balances(Digest& digest, const Call& call, const GroupInfo& group) {
  const int self = group.rank;
  if (!call.given) {
    // Either the sizes travel first, or all parts are equal.
    if (call.uniform.empty()) return;
    const std::size_t part = call.uniform[0].nbytes() / group.size();
    for (int peer = 0; peer < group.size(); ++peer) {
      digest.byte_balance += NumberHash(self, peer, part).value();
      digest.byte_balance -= NumberHash(peer, self, part).value();
    }
    return;
  }
  const auto add_part = [&](std::uint64_t sign, int from, int to, at::IntArrayRef shape) {
    NumberHash part(from, to, bytes_of_shape(shape, call.given->dtype));
    digest.byte_balance += sign * part.value();
    digest.shape_balance += sign * part.add_shape(shape).value();
  };
  call.given->sent.for_each([&](int to, at::IntArrayRef shape) { add_part(1, self, to, shape); });
  call.given->expected.for_each(
      [&](int from, at::IntArrayRef shape) { add_part(-1, from, self, shape); });
}

/// Shares of one size count as one tensor, since another member may have given them in one shape.
void add_shares(const GivenShapes& given, NumberHash& sizes, NumberHash& shapes) {
  c10::DimVector bytes;
  given.sent.for_each([&](int /*member*/, at::IntArrayRef shape) {
    bytes.push_back(bytes_of_shape(shape, given.dtype));
    shapes.add_shape(shape);
  });
  if (std::ranges::count(bytes, bytes[0]) == std::ssize(bytes)) bytes.resize(1);
  for (const std::int64_t each : bytes) sizes.add(each);
}

}  // namespace

Digest Digest::of(const Call& call, const GroupInfo& group) {
  const Operation kind = kind_of(call.operation);
  const bool is_all_to_all = kind == Operation::kAllToAll;
  NumberHash common(kind, call.root.value_or(-1), call.op ? call.op->kind() : -1);
  NumberHash shapes(call.route ? kind : call.operation, fnv1a(call.detail));
  std::optional<at::ScalarType> dtype;
  bool on_device = false;

  for (const at::Tensor& tensor : call.uniform) {
    shapes.add_shape(tensor.sizes());
    on_device |= !tensor.is_cpu();
    // Only the first dtype has a field of its own. In a list, each other one must be equal.
    if (!dtype) dtype = tensor.scalar_type();
    if (tensor.scalar_type() != dtype) common.add(tensor.scalar_type());
    if (tensor.is_sparse()) common.add(tensor.layout());
    if (!is_all_to_all && !call.given) common.add(tensor.numel() * tensor.element_size());
  }
  if (call.given) {
    dtype = call.given->dtype;
    on_device = call.on_device;
    if (!is_all_to_all) add_shares(*call.given, common, shapes);
  }

  Digest digest{.common = common.add(on_device).value(), .accepts_any_shapes = call.through_torch};
  if (!call.through_torch) digest.shapes = shapes.value() | 1U;
  if (!call.through_torch || dtype != at::kByte || call.op)
    digest.dtype = 1 + static_cast<int>(dtype.value_or(at::ScalarType::Undefined));
  if (is_all_to_all) add_balances(digest, call, group);
  return digest;
}

Digest Digest::with(std::uint64_t detail) const {
  Digest specific = *this;
  specific.common = NumberHash(common, detail).value();
  return specific;
}

void Digest::merge(const Digest& other) {
  const auto merge_unless_any = [&](auto& own, auto theirs) {
    if (own == kAny) own = theirs;
    has_conflict |= theirs != kAny && theirs != own;
  };
  has_conflict |= other.has_conflict || common != other.common;
  merge_unless_any(shapes, other.shapes);
  merge_unless_any(dtype, other.dtype);
  byte_balance += other.byte_balance;
  shape_balance += other.shape_balance;
  accepts_any_shapes |= other.accepts_any_shapes;
}

CallHeader CallHeader::of(const Primitive& primitive) {
  using enum Primitive::Kind;
  const Primitive::Kind kind = primitive.kind;
  NumberHash step(primitive.is_transfer() ? kSend : kind);
  if (!primitive.is_transfer()) step.add(primitive.peer);
  if (primitive.reduces()) step.add(primitive.op.kind()).add(primitive.input.scalar_type());
  if (kind != kBarrier && kind != kAllToAll)
    step.add((kind == kScatter || kind == kRecv ? primitive.output : primitive.input).nbytes());
  CallHeader header = primitive.header != nullptr ? *primitive.header : CallHeader();
  header.digest = header.digest.with(step.value());
  return header;
}

bool CallHeader::accepts(const CallHeader& sent) const {
  Digest both = digest;
  both.merge(sent.digest);
  return both.is_agreed();
}

void CallHeader::describe(at::ScalarType tensor_dtype, at::IntArrayRef tensor_shape,
                          bool is_on_device) {
  dtype = tensor_dtype;
  on_device = is_on_device;
  dimensions = static_cast<std::int32_t>(tensor_shape.size());
  std::copy_n(tensor_shape.begin(), std::min(tensor_shape.size(), shape.size()), shape.begin());
}

std::string CallHeader::to_string() const {
  if (dtype == at::ScalarType::Undefined) return fmt::format("{}()", name_of(operation));
  const std::size_t known = std::min<std::size_t>(dimensions, shape.size());
  return fmt::format("{}({}{})", name_of(operation),
                     describe_tensor(dtype, {shape.data(), known}, on_device),
                     std::cmp_less(known, dimensions) ? " with further dimensions" : "");
}

}  // namespace rankmesh::detail
