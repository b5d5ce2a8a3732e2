#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#define MSGPACK_NO_BOOST
#include <msgpack.hpp>

#include "rankmesh/control/errors.h"

/// Ranks encode their messages in MessagePack. A struct can be encoded if it has a method `auto
/// fields() { return std::tie(...); }`. If it also has a `validate()` method, that is called after
/// decoding, and should throw MalformedMessage for values that make no sense.
namespace rankmesh::detail {

/// A buffer for a msgpack::packer to write into.
struct Packed {
  std::string bytes;
  void write(const char* data, std::size_t size) { bytes.append(data, size); }
};

template <typename T>
concept HasFields = requires(T value) { value.fields(); };

template <typename T>
std::string encode(const T& value) {
  Packed out;
  msgpack::pack(out, value);
  return std::move(out.bytes);
}

/// Parses the object at `offset`, passes it to `read`, and moves `offset` past it. Throws
/// MalformedMessage if the bytes are not valid or nest deeper than `depth`. It never allocates more
/// than a fixed multiple of the length of `bytes`.
auto unpack(std::string_view bytes, std::size_t& offset, std::size_t depth, const auto& read) try {
  const std::size_t most = bytes.size();
  const auto in_place = [](auto... /*any*/) { return true; };
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size follows
  return read(*msgpack::unpack(bytes.data(), most, offset, in_place, nullptr,
                               msgpack::unpack_limit(most, most, most, most, 0, depth)));
} catch (const msgpack::unpack_error& error) {
  throw MalformedMessage(error.what());
} catch (const msgpack::type_error&) {
  throw MalformedMessage("a field has the wrong type");
}

/// Decodes the value at `offset`, and moves `offset` past it. Throws MalformedMessage.
template <typename T>
T decode(std::string_view bytes, std::size_t& offset) {
  return unpack(bytes, offset, /*depth=*/8, [](const msgpack::object& in) { return in.as<T>(); });
}

template <typename T>
T decode(std::string_view bytes) {
  std::size_t offset = 0;
  return decode<T>(bytes, offset);
}

}  // namespace rankmesh::detail

template <typename T>
struct msgpack::adaptor::pack<T, std::enable_if_t<rankmesh::detail::HasFields<T>>> {
  auto& operator()(auto& out, const T& value) const {
    return out.pack(const_cast<T&>(value).fields());
  }
};

template <typename T>
struct msgpack::adaptor::convert<T, std::enable_if_t<rankmesh::detail::HasFields<T>>> {
  const auto& operator()(const msgpack::object& in, T& value) const {
    if (in.type != type::ARRAY || in.via.array.size != std::tuple_size_v<decltype(value.fields())>)
      throw type_error();
    const msgpack::object* next = in.via.array.ptr;
    std::apply([&](auto&... fields) { ((next++)->convert(fields), ...); }, value.fields());
    if constexpr (requires { value.validate(); }) value.validate();
    return in;
  }
};
