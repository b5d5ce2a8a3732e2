// An encoded value is one MessagePack object, followed by the bytes of its strings and tensors,
// which may be longer than MessagePack allows. None, bools and integers use MessagePack's own
// types. Anything else is an array that holds a tag, one field whose meaning depends on the tag,
// and then the items of a container.

#include "rankmesh/comm/ops/codec.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include <fmt/format.h>

#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/comm/ops/tensor_meta.h"

namespace rankmesh::detail {
namespace {

enum Tag : std::uint8_t {
  kDouble,
  kString,
  kBytes,
  kTensor,
  kAttachedTensor,
  kList,
  kTuple,
  kDict
};

/// A smaller tensor is cheaper to copy than to send by itself.
constexpr std::size_t kSmallestAttachment = 16 << 10;

/// The element types that a list or dictionary keeps, so that toIntVector and the like work on
/// arrival. Any other becomes Any.
struct ElementType {
  c10::TypePtr type;
  bool (*holds)(const Value&);
};

const std::array<ElementType, 6>& element_types() {
  static const std::array<ElementType, 6> kTypes = {{
      {c10::AnyType::get(), [](const Value&) { return true; }},
      {c10::BoolType::get(), [](const Value& value) { return value.isBool(); }},
      {c10::IntType::get(), [](const Value& value) { return value.isInt(); }},
      {c10::FloatType::get(), [](const Value& value) { return value.isDouble(); }},
      {c10::StringType::get(), [](const Value& value) { return value.isString(); }},
      {c10::TensorType::get(), [](const Value& value) { return value.isTensor(); }},
  }};
  return kTypes;
}

bool can_be_key(const Value& value) {
  return value.isString() || value.isInt() || value.isBool() || value.isDouble();
}

std::size_t code_of(const c10::TypePtr& type) {
  const auto& types = element_types();
  const auto* found = std::ranges::find(
      types, type->kind(), [](const ElementType& known) { return known.type->kind(); });
  return found == types.end() ? 0 : found - types.begin();
}

struct Encoder {
  Tensors* attachments;
  Packed head;
  std::string tail;
  msgpack::packer<Packed> out{head};

  void value(const Value& value, int depth) {
    if (depth > kMaxValueDepth)
      throw ArgumentError(
          fmt::format("the value nests deeper than the limit of {}", kMaxValueDepth));
    if (value.isNone()) return void(out.pack_nil());
    if (value.isBool()) return void(out.pack(value.toBool()));
    if (value.isInt()) return void(out.pack(value.toInt()));
    // Doubles are sent as their bits, because some releases of msgpack would pack 2.0 as an
    // integer.
    if (value.isDouble()) return tagged(kDouble, std::bit_cast<std::uint64_t>(value.toDouble()));
    if (value.isTensor()) return tensor(value.toTensor());
    if (value.isString() || value.isStorage()) {
      const std::string_view bytes = value.isString() ? value.toStringView() : bytes_in(value);
      tail += bytes;
      return tagged(value.isString() ? kString : kBytes, bytes.size());
    }
    if (value.isList())
      return tagged(kList, code_of(value.toList().elementType()), value.toListRef(), depth);
    if (value.isTuple()) return tagged(kTuple, 0, value.toTupleRef().elements(), depth);
    if (value.isGenericDict()) return dict(value.toGenericDict(), depth);
    throw ArgumentError(
        fmt::format("a value of kind {} cannot travel; send none, bools, numbers, strings, bytes, "
                    "tensors, and lists, tuples and dictionaries of these",
                    value.tagKind()));
  }

  void tagged(int tag, const auto& detail, c10::ArrayRef<Value> items = {}, int depth = 0) {
    out.pack_array(2 + items.size()).pack(tag).pack(detail);
    for (const Value& item : items) value(item, depth + 1);
  }

  void tensor(const at::Tensor& tensor) {
    if (const auto problem = ops::problem_with(tensor)) throw ArgumentError(*problem);
    const at::Tensor flat = ops::flat_input(tensor.detach()).cpu();
    const bool attached = attachments != nullptr && flat.nbytes() >= kSmallestAttachment;
    tagged(attached ? kAttachedTensor : kTensor, TensorMeta::of(tensor));
    if (attached) {
      attachments->push_back(ops::bytes_of(flat));
    } else {
      tail += ops::view_of(flat);
    }
  }

  void dict(const c10::Dict<c10::IValue, c10::IValue>& dict, int depth) {
    std::vector<Value> items;
    for (const auto& entry : dict) {
      if (!can_be_key(entry.key()))
        throw ArgumentError("a dictionary's keys must be strings, numbers or bools");
      items.insert(items.end(), {entry.key(), entry.value()});
    }
    tagged(kDict, std::pair(code_of(dict.keyType()), code_of(dict.valueType())), items, depth);
  }
};

struct Decoder {
  /// The bytes of strings and tensors that have not been read yet.
  std::string_view tail;
  /// The attachments that have not been used yet.
  at::TensorList attachments;
  at::Device device;

  static void expect(bool holds, const char* otherwise) {
    if (!holds) throw MalformedMessage(otherwise);
  }

  Value value(const msgpack::object& in) {
    if (in.is_nil()) return {};
    if (in.type == msgpack::type::BOOLEAN) return in.as<bool>();
    if (in.type != msgpack::type::ARRAY) return in.as<std::int64_t>();
    const std::span parts(in.via.array.ptr, in.via.array.size);
    expect(parts.size() >= 2, "a value has no tag");
    const auto tag = parts[0].as<std::uint8_t>();
    const msgpack::object& detail = parts[1];
    if (tag == kDouble) return std::bit_cast<double>(detail.as<std::uint64_t>());
    if (tag == kString) return std::string(take(detail.as<std::size_t>()));
    if (tag == kBytes) return bytes_value(take(detail.as<std::size_t>()));
    if (tag == kTensor || tag == kAttachedTensor) {
      const auto meta = detail.as<TensorMeta>();
      const at::Tensor tensor = tag == kTensor ? copied(meta) : attached(meta);
      return meta.on_device ? tensor.to(device) : tensor;
    }

    std::vector<Value> items;
    for (const msgpack::object& item : parts.subspan(2)) items.push_back(value(item));
    if (tag == kTuple) return c10::ivalue::Tuple::create(std::move(items));
    if (tag == kList) return list(type_of(detail.as<std::size_t>()), items);
    expect(tag == kDict && items.size() % 2 == 0, "it holds an unknown kind of value");
    const auto [keys, values] = detail.as<std::pair<std::size_t, std::size_t>>();
    return dict(type_of(keys), type_of(values), items);
  }

  std::string_view take(std::size_t count) {
    expect(count <= tail.size(), "it is cut short");
    return std::exchange(tail, tail.substr(count)).substr(0, count);
  }

  at::Tensor copied(const TensorMeta& meta) {
    const std::string_view data = take(meta.bytes());
    at::Tensor tensor = meta.allocate(at::kCPU);
    std::ranges::copy(data, static_cast<char*>(tensor.data_ptr()));
    return tensor;
  }

  at::Tensor attached(const TensorMeta& meta) {
    expect(!attachments.empty() && attachments.front().nbytes() == meta.bytes(),
           "a tensor's data does not match its shape");
    const at::Tensor bytes = std::exchange(attachments, attachments.slice(1)).front();
    return at::empty({0}, meta.dtype).set_(bytes.storage(), 0, meta.shape);
  }

  static const ElementType& type_of(std::size_t code) {
    expect(code < element_types().size(), "it names an unknown element type");
    return element_types()[code];
  }

  static Value list(const ElementType& type, const std::vector<Value>& items) {
    expect(std::ranges::all_of(items, type.holds), "an element is not of its list's type");
    c10::List<c10::IValue> list(type.type);
    for (const Value& item : items) list.push_back(item);
    return list;
  }

  static Value dict(const ElementType& keys, const ElementType& values,
                    const std::vector<Value>& items) {
    c10::Dict<c10::IValue, c10::IValue> dict(keys.type, values.type);
    for (std::size_t i = 0; i < items.size(); i += 2) {
      expect(can_be_key(items[i]) && keys.holds(items[i]) && values.holds(items[i + 1]),
             "an entry is not of its dictionary's type");
      dict.insert(items[i], items[i + 1]);
    }
    return dict;
  }
};

}  // namespace

std::string encode_value(const Value& value, Tensors* attachments) {
  Encoder encoder{attachments};
  encoder.value(value, 0);
  return std::move(encoder.head.bytes) + std::move(encoder.tail);
}

Value decode_value(std::string_view bytes, at::Device device, at::TensorList attachments) {
  constexpr int kTensorNesting = 3;
  std::size_t offset = 0;
  return unpack(bytes, offset, kMaxValueDepth + kTensorNesting, [&](const msgpack::object& in) {
    Decoder decoder{bytes.substr(offset), attachments, device};
    Value value = decoder.value(in);
    Decoder::expect(decoder.tail.empty() && decoder.attachments.empty(),
                    "it has data after the end of its value");
    return value;
  });
}

}  // namespace rankmesh::detail
