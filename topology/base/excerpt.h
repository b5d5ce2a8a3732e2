#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace rankmesh::detail {

/// For a message that holds text from a user or a parser: `text`, with its middle left out if it is
/// longer than `limit` bytes. No UTF-8 character is cut in two.
inline std::string excerpt(std::string_view text, std::size_t limit = 256) {
  if (text.size() <= limit) return std::string(text);
  const auto is_inside_character = [&](std::size_t at) {
    return at < text.size() && (static_cast<unsigned char>(text[at]) & 0xc0U) == 0x80U;
  };
  std::size_t head = limit / 2;
  std::size_t tail = text.size() - (limit / 2);
  while (head > 0 && is_inside_character(head)) --head;
  while (is_inside_character(tail)) ++tail;
  return std::string(text.substr(0, head)).append("...").append(text.substr(tail));
}

}  // namespace rankmesh::detail
