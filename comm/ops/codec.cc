#include "rankmesh/comm/ops/codec.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include "rankmesh/comm/core/bytes.h"
#include "rankmesh/comm/ops/layout.h"
#include "rankmesh/comm/ops/tensor_meta.h"

namespace rankmesh::detail {
namespace {

enum class Tag : std::uint8_t {
  kNone,
  kBool,
  kInt,
  kDouble,
  kString,
  kTensor,
  kList,
  kTuple,
  kDict,
  kBytes,
  kAttachedTensor,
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

class Encoder {
 public:
  explicit Encoder(Tensors* attachments) : attachments_(attachments) {}

  void value(const Value& value, int depth) {
    if (depth > kMaxValueDepth)
      throw ArgumentError(
          fmt::format("the value nests deeper than the limit of {}", kMaxValueDepth));
    if (value.isNone()) {
      out.number(Tag::kNone);
    } else if (value.isBool()) {
      tagged(Tag::kBool, static_cast<std::uint8_t>(value.toBool()));
    } else if (value.isInt()) {
      tagged(Tag::kInt, value.toInt());
    } else if (value.isDouble()) {
      tagged(Tag::kDouble, value.toDouble());
    } else if (value.isString()) {
      out.number(Tag::kString);
      out.string(value.toStringRef());
    } else if (value.isStorage()) {
      out.number(Tag::kBytes);
      out.string(bytes_in(value));
    } else if (value.isTensor()) {
      tensor(value.toTensor());
    } else if (value.isList()) {
      tagged(Tag::kList, type_code(value.toList().elementType()));
      items(value.toListRef(), depth);
    } else if (value.isTuple()) {
      out.number(Tag::kTuple);
      items(value.toTupleRef().elements(), depth);
    } else if (value.isGenericDict()) {
      dict(value.toGenericDict(), depth);
    } else {
      throw ArgumentError(fmt::format(
          "a value of kind {} cannot travel; send none, bools, numbers, strings, bytes, "
          "tensors, and lists, tuples and dictionaries of these",
          value.tagKind()));
    }
  }

  ByteWriter out;

 private:
  template <typename T>
  void tagged(Tag tag, T number) {
    out.number(tag);
    out.number(number);
  }

  static std::uint8_t type_code(const c10::TypePtr& type) {
    const auto& types = element_types();
    const auto* found = std::ranges::find(
        types, type->kind(), [](const ElementType& known) { return known.type->kind(); });
    return found == types.end() ? 0 : found - types.begin();
  }

  void tensor(const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_quantized() ||
        tensor.is_nested() || tensor.is_meta()) {
      throw ArgumentError("undefined, sparse, quantized, nested and meta tensors cannot travel");
    }
    const at::Tensor flat = ops::flat_input(tensor.detach()).cpu();
    const bool attached = attachments_ != nullptr && flat.nbytes() >= kSmallestAttachment;
    out.number(attached ? Tag::kAttachedTensor : Tag::kTensor);
    TensorMeta::of(tensor).write(out);
    attached ? attachments_->push_back(ops::bytes_of(flat))
             : out.string({static_cast<const char*>(flat.const_data_ptr()), flat.nbytes()});
  }

  void items(c10::ArrayRef<Value> items, int depth) {
    out.number<std::uint64_t>(items.size());
    for (const Value& item : items) value(item, depth + 1);
  }

  void dict(const c10::impl::GenericDict& dict, int depth) {
    tagged(Tag::kDict, type_code(dict.keyType()));
    out.number(type_code(dict.valueType()));
    out.number<std::uint64_t>(dict.size());
    for (const auto& entry : dict) {
      if (!can_be_key(entry.key()))
        throw ArgumentError("a dictionary's keys must be strings, numbers or bools");
      value(entry.key(), depth + 1);
      value(entry.value(), depth + 1);
    }
  }

  Tensors* attachments_;
};

class Decoder {
 public:
  Decoder(std::string_view bytes, at::Device device, at::TensorList attachments)
      : in(bytes), attachments(attachments), device_(device) {}

  Value value(int depth) {
    if (depth > kMaxValueDepth)
      throw MalformedMessage(fmt::format("it nests deeper than the limit of {}", kMaxValueDepth));
    switch (static_cast<Tag>(in.number<std::uint8_t>())) {
      case Tag::kNone:
        return {};
      case Tag::kBool:
        return in.number<std::uint8_t>() != 0;
      case Tag::kInt:
        return in.number<std::int64_t>();
      case Tag::kDouble:
        return in.number<double>();
      case Tag::kString:
        return std::string(in.string());
      case Tag::kTensor:
        return tensor();
      case Tag::kAttachedTensor:
        return attached_tensor();
      case Tag::kBytes:
        return bytes_value(in.string());
      case Tag::kList:
        return list(depth);
      case Tag::kTuple:
        return tuple(depth);
      case Tag::kDict:
        return dict(depth);
    }
    throw MalformedMessage("it holds an unknown kind of value");
  }

  ByteReader in;
  at::TensorList attachments;  ///< those that are left

 private:
  const ElementType& element_type() {
    const auto code = in.number<std::uint8_t>();
    if (code >= element_types().size()) throw MalformedMessage("it names an unknown element type");
    return element_types()[code];
  }

  Value element(const ElementType& type, int depth) {
    Value item = value(depth + 1);
    if (!type.holds(item)) throw MalformedMessage("an element is not of its container's type");
    return item;
  }

  at::Tensor tensor() {
    const TensorMeta meta = TensorMeta::read(in);
    const std::string_view data = in.string();
    if (data.size() != meta.bytes())
      throw MalformedMessage("a tensor's data does not match its shape");
    const at::Tensor tensor = meta.allocate(at::kCPU);
    std::ranges::copy(data, static_cast<char*>(tensor.data_ptr()));
    return meta.on_device ? tensor.to(device_) : tensor;
  }

  at::Tensor attached_tensor() {
    const TensorMeta meta = TensorMeta::read(in);
    if (attachments.empty() || attachments.front().nbytes() != meta.bytes())
      throw MalformedMessage("a tensor's data does not match its shape");
    const at::Tensor tensor =
        at::empty({0}, meta.dtype).set_(attachments.front().storage(), 0, meta.shape);
    attachments = attachments.slice(1);
    return meta.on_device ? tensor.to(device_) : tensor;
  }

  Value list(int depth) {
    const ElementType& type = element_type();
    c10::impl::GenericList list(type.type);
    for (std::size_t left = in.count(); left > 0; --left) list.push_back(element(type, depth));
    return list;
  }

  Value tuple(int depth) {
    std::vector<Value> items;
    for (std::size_t left = in.count(); left > 0; --left) items.push_back(value(depth + 1));
    return c10::ivalue::Tuple::create(std::move(items));
  }

  Value dict(int depth) {
    const ElementType& key_type = element_type();
    const ElementType& value_type = element_type();
    c10::impl::GenericDict dict(key_type.type, value_type.type);
    for (std::size_t left = in.count(); left > 0; --left) {
      Value key = element(key_type, depth);
      if (!can_be_key(key)) throw MalformedMessage("a key is not a string, a number or a bool");
      dict.insert(std::move(key), element(value_type, depth));
    }
    return dict;
  }

  at::Device device_;
};

}  // namespace

std::string encode_value(const Value& value, Tensors* attachments) {
  Encoder encoder(attachments);
  encoder.value(value, 0);
  return std::move(encoder.out.bytes);
}

Value decode_value(std::string_view bytes, at::Device device, at::TensorList attachments) {
  Decoder decoder(bytes, device, attachments);
  Value value = decoder.value(0);
  if (!decoder.in.at_end() || !decoder.attachments.empty())
    throw MalformedMessage("it has bytes after its end");
  return value;
}

}  // namespace rankmesh::detail
