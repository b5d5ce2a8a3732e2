#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {

/// Appends numbers in the machine's byte order, as tensors travel, and strings after their length.
class ByteWriter {
 public:
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  void number(T value) {
    bytes.resize(bytes.size() + sizeof(T));
    std::memcpy(bytes.data() + bytes.size() - sizeof(T), &value, sizeof(T));
  }

  void string(std::string_view text) {
    number<std::uint64_t>(text.size());
    bytes += text;
  }

  std::string bytes;
};

/// Reads what a ByteWriter wrote. Anything else is an Error, never a read out of bounds.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  template <typename T>
    requires std::is_arithmetic_v<T>
  T number() {
    T value{};
    take(sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  std::string_view string() { return take(number<std::uint64_t>()); }

  /// A number of items that each take a byte or more, so it cannot ask for a huge allocation.
  std::size_t count() {
    const auto items = number<std::uint64_t>();
    if (items > rest_.size()) throw MalformedMessage("it is cut short");
    return items;
  }

  [[nodiscard]] std::string_view rest() const { return rest_; }
  [[nodiscard]] bool at_end() const { return rest_.empty(); }

 private:
  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) throw MalformedMessage("it is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace rankmesh::detail
