#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/topology/error.h"

namespace rankmesh::detail {

inline constexpr int kMaxNesting = 32;
/// Counted with every alias expanded. Text of the largest size cannot reach it without aliases.
inline constexpr std::int64_t kMaxValues = 1 << 20;

/// A YAML value with its place in the text. Scalars stay text, since YAML's own guesses (octal
/// numbers, `no` as a boolean) are not what the author of a spec means.
struct Node {
  enum class Kind : std::uint8_t { kNull, kScalar, kList, kMap };
  using Ptr = std::shared_ptr<const Node>;
  struct Entry {
    Ptr key;
    Ptr value;
    /// Which map it came from: 0 for this one, then those merged in by `<<`, strongest first.
    int source = 0;
  };

  Kind kind = Kind::kNull;
  int line = 1;
  int column = 1;
  std::string text;
  std::vector<Ptr> items;
  std::vector<Entry> entries;  ///< ordered by source; keys are scalars, and may repeat
  std::shared_ptr<const std::string> origin;  ///< where it was written, if not in the file
};

/// Parses one JSON or YAML document, with aliases and merges resolved. Throws SpecError for bad
/// syntax, a second document, and input past the limits above.
///
/// In a `foreign` document, which is another program's, entries whose key is no name are dropped.
Node::Ptr parse_document(std::string_view text, const std::string& file, bool foreign = false);

/// The text of a document, of kMaxSpecBytes at most. Throws SpecError.
std::string read_document(const std::filesystem::path& file);

}  // namespace rankmesh::detail
