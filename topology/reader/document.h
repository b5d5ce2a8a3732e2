#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/topology/error.h"

namespace rankmesh::detail {

/// The limit on how deeply lists and maps may nest.
inline constexpr int kMaxNesting = 32;
/// The limit on a document's values, counted with every alias expanded. Without aliases, even the
/// largest text that is allowed stays below it.
inline constexpr std::int64_t kMaxValues = 1 << 20;

/// A YAML value, with its position in the text. Scalars are kept as text, because YAML's own
/// conversions (octal numbers, `no` as a boolean) are not what the author of a spec means.
struct Node {
  enum class Kind : std::uint8_t { kNull, kScalar, kList, kMap };
  using Ptr = std::shared_ptr<const Node>;
  struct Entry {
    Ptr key;
    Ptr value;
    /// Says which map the entry came from. It is 0 for this map, and counts up through the maps
    /// that `<<` merged in. An entry with a lower source takes precedence.
    int source = 0;
  };

  Kind kind = Kind::kNull;
  int line = 1;
  int column = 1;
  std::string text;
  std::vector<Ptr> items;
  std::vector<Entry> entries;  ///< ordered by source; keys are scalars, and may repeat
  /// Where the value was written, if that was not in the file: a `--set` option, for example.
  std::shared_ptr<const std::string> origin;
};

/// Parses one JSON or YAML document, and resolves its aliases and merges. Throws SpecError for bad
/// syntax, for a second document, and for input that exceeds the limits above.
///
/// `foreign` is true for another program's config file. There, an entry whose key is not a scalar
/// is dropped and not refused.
Node::Ptr parse_document(std::string_view text, const std::string& file, bool foreign = false);

/// Returns the text of a file. It stops one byte after kMaxSpecBytes, so that parse_document()
/// refuses a longer file. Throws SpecError if the file cannot be read.
std::string read_document(const std::filesystem::path& file);

}  // namespace rankmesh::detail
