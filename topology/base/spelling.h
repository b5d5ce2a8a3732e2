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

}  // namespace rankmesh::detail
