#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>
#include <c10/util/Type.h>

#include "rankmesh/comm/types/errors.h"

namespace rankmesh {

/// Any object that can be sent to another rank. It is none, a bool, an integer, a float, a string,
/// bytes, a tensor, or a list, tuple or dictionary of these.
using Value = c10::IValue;

/// The counterpart of Python's `bytes`. Inside a Value it is held as a c10::Storage.
using Bytes = std::vector<std::byte>;

/// Defines how a C++ type converts to and from a Value. To send a type of your own, specialize it
/// with the static methods `Value to_value(const T&)` and `T from_value(const Value&)`.
template <typename T>
struct Convert;

/// Converts `object` to a Value.
template <typename T>
Value to_value(const T& object) {
  return Convert<T>::to_value(object);
}

/// Converts `value` to a T. Throws MismatchError if it is of another type, or does not fit in a T.
template <typename T>
T from_value(const Value& value) {
  return Convert<T>::from_value(value);
}

namespace detail {

/// Returns the word that messages use for the value's type, such as "int", "string" or "list".
std::string kind_of(const Value& value);
/// Unless `holds` is true, throws a MismatchError that says what was expected and what was found.
void expect_value(bool holds, std::string_view expected, const Value& value);

/// Returns a Value that holds a copy of `bytes`.
Value bytes_value(std::string_view bytes);
/// Returns a view of the bytes that `value` holds. Throws ArgumentError if they are not on the CPU.
std::string_view bytes_in(const Value& value);

/// The type in which an argument of type T is returned. It is T itself, except that string literals
/// and views come back as std::string.
template <typename T>
using Owned = std::conditional_t<
    std::is_convertible_v<std::add_lvalue_reference_t<const T>, std::string_view>, std::string, T>;

template <typename T>
concept MapLike = requires { typename T::mapped_type; };

template <typename T>
concept ListLike = !MapLike<T> && !std::is_convertible_v<const T&, std::string_view> &&
                   requires(T list, T::value_type item) { list.insert(list.end(), item); };

template <typename T>
concept TupleLike = requires { sizeof(std::tuple_size<T>); };

/// Returns the name that messages use for T, in the same words as kind_of().
template <typename T>
std::string type_name() {
  if constexpr (std::same_as<T, Value>)
    return "any";
  else if constexpr (std::same_as<T, bool>)
    return "bool";
  else if constexpr (std::integral<T>)
    return "int";
  else if constexpr (std::floating_point<T>)
    return "float";
  else if constexpr (std::same_as<T, std::string>)
    return "string";
  else if constexpr (std::same_as<T, Bytes>)
    return "bytes";
  else if constexpr (std::same_as<T, at::Tensor>)
    return "tensor";
  else if constexpr (MapLike<T>)
    return "dictionary of " + type_name<typename T::mapped_type>();
  else if constexpr (ListLike<T>)
    return "list of " + type_name<typename T::value_type>();
  else if constexpr (TupleLike<T>)
    return "tuple of " + std::to_string(std::tuple_size_v<T>);
  else if constexpr (requires(T maybe) { maybe.has_value(); })
    return "optional " + type_name<typename T::value_type>();
  else
    return c10::demangle_type<T>();
}

}  // namespace detail

template <>
struct Convert<Value> {
  static Value to_value(const Value& value) { return value; }
  static Value from_value(const Value& value) { return value; }
};

template <>
struct Convert<bool> {
  static Value to_value(bool flag) { return flag; }
  static bool from_value(const Value& value) {
    detail::expect_value(value.isBool(), "a bool", value);
    return value.toBool();
  }
};

/// Integers are sent as signed 64-bit numbers. One that is too large throws ArgumentError.
template <std::integral T>
struct Convert<T> {
  using Number = decltype(+T());  // std::in_range refuses character types

  static Value to_value(T number) {
    if (!std::in_range<std::int64_t>(Number{number})) {
      throw ArgumentError(std::to_string(number) + " does not fit in a signed 64-bit integer");
    }
    return static_cast<std::int64_t>(number);
  }
  static T from_value(const Value& value) {
    detail::expect_value(value.isInt(), "an integer", value);
    const auto number = static_cast<T>(value.toInt());
    detail::expect_value(std::cmp_equal(Number{number}, value.toInt()),
                         "an integer that fits its type", value);
    return number;
  }
};

template <std::floating_point T>
struct Convert<T> {
  static Value to_value(T number) { return static_cast<double>(number); }
  static T from_value(const Value& value) {
    detail::expect_value(value.isDouble() || value.isInt(), "a number", value);
    return value.isInt() ? static_cast<T>(value.toInt()) : static_cast<T>(value.toDouble());
  }
};

template <std::convertible_to<std::string_view> T>
struct Convert<T> {
  static Value to_value(std::string_view text) { return std::string(text); }
  static std::string from_value(const Value& value) {
    detail::expect_value(value.isString(), "a string", value);
    return value.toStringRef();
  }
};

template <>
struct Convert<Bytes> {
  static Value to_value(const Bytes& bytes) {
    return detail::bytes_value({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
  static Bytes from_value(const Value& value) {
    detail::expect_value(value.isStorage(), "bytes", value);
    const auto bytes = std::as_bytes(std::span(detail::bytes_in(value)));
    return {bytes.begin(), bytes.end()};
  }
};

template <>
struct Convert<at::Tensor> {
  static Value to_value(const at::Tensor& tensor) { return tensor; }
  static at::Tensor from_value(const Value& value) {
    detail::expect_value(value.isTensor(), "a tensor", value);
    return value.toTensor();
  }
};

template <typename T>
struct Convert<std::optional<T>> {
  static Value to_value(const std::optional<T>& object) {
    return object ? rankmesh::to_value(*object) : Value();
  }
  static std::optional<T> from_value(const Value& value) {
    if (value.isNone()) return std::nullopt;
    return rankmesh::from_value<T>(value);
  }
};

template <detail::ListLike T>
struct Convert<T> {
  using Item = T::value_type;

  static Value to_value(const T& items) {
    c10::List<c10::IValue> list(c10::AnyType::get());
    for (const auto& item : items) list.push_back(rankmesh::to_value<Item>(item));
    return list;
  }
  static T from_value(const Value& value) {
    detail::expect_value(value.isList(), "a list", value);
    T items;
    for (const Value& item : value.toListRef())
      items.insert(items.end(), rankmesh::from_value<Item>(item));
    return items;
  }
};

template <detail::MapLike T>
struct Convert<T> {
  static Value to_value(const T& entries) {
    c10::Dict<c10::IValue, c10::IValue> dict(c10::AnyType::get(), c10::AnyType::get());
    for (const auto& [key, item] : entries)
      dict.insert(rankmesh::to_value(key), rankmesh::to_value(item));
    return dict;
  }
  static T from_value(const Value& value) {
    detail::expect_value(value.isGenericDict(), "a dictionary", value);
    T entries;
    for (const auto& entry : value.toGenericDict()) {
      entries.emplace(rankmesh::from_value<typename T::key_type>(entry.key()),
                      rankmesh::from_value<typename T::mapped_type>(entry.value()));
    }
    return entries;
  }
};

template <detail::TupleLike T>
struct Convert<T> {
  static constexpr std::size_t kSize = std::tuple_size_v<T>;

  static Value to_value(const T& tuple) {
    return std::apply(
        [](const auto&... items) {
          return c10::ivalue::Tuple::create(std::vector<Value>{rankmesh::to_value(items)...});
        },
        tuple);
  }
  static T from_value(const Value& value) {
    detail::expect_value(value.isTuple() && value.toTupleRef().size() == kSize,
                         "a tuple of " + std::to_string(kSize), value);
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return T{rankmesh::from_value<std::tuple_element_t<Index, T>>(
          value.toTupleRef().elements()[Index])...};
    }(std::make_index_sequence<kSize>());
  }
};

}  // namespace rankmesh
