#pragma once

#include <ranges>
#include <string>
#include <string_view>
#include <vector>

namespace rankmesh::detail {

/// Lower case, with `_` for `-` and no leading dashes: `--Tensor-Size` becomes `tensor_size`.
std::string normalize(std::string_view word);

/// User text for a message: quoted, escaped and cut short.
std::string quote(std::string_view text);

/// "did you mean 'x'? The choices are a, b, x", or the second sentence alone if none is near.
/// `synonyms` may be suggested but are not listed.
std::string suggest(std::string_view word, const std::vector<std::string>& choices,
                    const std::vector<std::string>& synonyms = {});

/// Returns the `name` of each item, such as the choices for suggest().
template <typename Item>
std::vector<std::string> names_of(const std::vector<Item>& items) {
  const auto names = std::views::transform(items, &Item::name);
  return {names.begin(), names.end()};
}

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
