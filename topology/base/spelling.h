#pragma once

#include <ranges>
#include <string>
#include <string_view>
#include <vector>

/// Helpers for matching the words that users type, and for showing their text in messages.
namespace rankmesh::detail {

/// Converts a word to lower case, drops its leading dashes, and replaces any other `-` with `_`.
/// For example, `--Tensor-Size` becomes `tensor_size`.
std::string normalize(std::string_view word);

/// Prepares a user's text for a message: puts it in quotes, escapes it, and truncates it if it is
/// long.
std::string quote(std::string_view text);

/// Returns advice for a word that was not recognised, such as "did you mean 'x'? The choices are a,
/// b, x". The question is left out if no choice is close. `synonyms` may be suggested too, but are
/// not listed.
std::string suggest(std::string_view word, const std::vector<std::string>& choices,
                    const std::vector<std::string>& synonyms = {});

/// Returns `text` with every `character` replaced by `with`.
std::string replaced(std::string_view text, char character, std::string_view with);

/// Returns the `name` of each item, such as the choices for suggest().
template <typename Item>
std::vector<std::string> names_of(const std::vector<Item>& items) {
  const auto names = std::views::transform(items, &Item::name);
  return {names.begin(), names.end()};
}

/// Shortens text from a user or a parser for a message. If `text` is longer than `limit` bytes, its
/// middle is replaced with "...". A UTF-8 character is never split.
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
