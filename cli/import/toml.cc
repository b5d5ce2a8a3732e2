#include "rankmesh/cli/import/toml.h"

#include <toml++/toml.h>

#include <sstream>

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {
namespace {

using detail::Node;

/// toml++ recurses once for each part of a dotted key. This limit keeps it from overflowing the
/// stack.
constexpr std::size_t kMaxTomlBytes = std::size_t{64} * 1024;

SourceLocation location_of(const toml::source_region& source, const std::string& file) {
  return {file, static_cast<int>(source.begin.line), static_cast<int>(source.begin.column)};
}

Node::Ptr node_of(const toml::node& value, const std::string& file, int depth) {
  const SourceLocation where = location_of(value.source(), file);
  if (depth > detail::kMaxNesting) {
    throw SpecError(where,
                    fmt::format("it is nested past the limit of {} levels", detail::kMaxNesting),
                    "import a flatter file");
  }
  Node node{Node::Kind::kScalar, where.line, where.column};
  if (const toml::table* table = value.as_table()) {
    node.kind = Node::Kind::kMap;
    for (const auto& [key, inner] : *table) {
      const SourceLocation at = location_of(key.source(), file);
      node.entries.push_back(
          {std::make_shared<Node>(Node{Node::Kind::kScalar, at.line, at.column, std::string(key)}),
           node_of(inner, file, depth + 1)});
    }
  } else if (const toml::array* array = value.as_array()) {
    node.kind = Node::Kind::kList;
    for (const toml::node& item : *array) node.items.push_back(node_of(item, file, depth + 1));
  } else if (value.is_string()) {
    node.text = value.value_or(std::string());
  } else if (value.is_integer()) {
    node.text = std::to_string(value.value_or(std::int64_t{0}));  // in decimal
  } else {
    std::ostringstream text;
    text << toml::toml_formatter(value);
    node.text = text.str();
  }
  return std::make_shared<Node>(std::move(node));
}

}  // namespace

Node::Ptr parse_toml(std::string_view text, const std::string& file) try {
  if (text.size() > kMaxTomlBytes)
    throw SpecError({file, 1, 1}, "the file is past the limit of 64 KiB for TOML",
                    "import a shorter file");
  return node_of(toml::parse(text), file, 0);
} catch (const toml::parse_error& error) {
  throw SpecError(location_of(error.source(), file), detail::excerpt(error.description()),
                  "correct the TOML syntax");
}

}  // namespace rankmesh::cli
