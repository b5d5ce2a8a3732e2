#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/reader/document.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// A value in a spec, read as the type that its key calls for. A value of another form is a
/// SpecError at its place in the file.
class Field {
 public:
  /// The whole document. The places of the keys that are read go into `spec.locations`.
  /// A value from another program's file has the `path` by which errors call it.
  Field(Node::Ptr root, const std::string& file, Spec& spec, std::string path = "");

  /// The key as it was spelled, normalized.
  [[nodiscard]] const std::string& spelling() const { return spelling_; }
  [[nodiscard]] bool is_auto() const;
  [[nodiscard]] bool is_list() const { return node_->kind == Node::Kind::kList; }
  [[nodiscard]] bool is_map() const { return node_->kind == Node::Kind::kMap; }
  /// Whether it is a map into which `<<` has merged another.
  [[nodiscard]] bool is_merged() const;
  /// The value of a map's key, unless that is null or missing.
  [[nodiscard]] std::optional<Field> find(const std::string& key) const;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool boolean() const;
  /// A decimal whole number from `least` to kMaxWorldSize.
  [[nodiscard]] int integer(int least) const;
  /// This whole number over `divisor`, which must divide it. Errors call the divisor `what`.
  [[nodiscard]] int quotient(const std::string& what, int divisor) const;
  /// A number with a unit, or a sum such as `1h30m`. A bare number needs `bare_unit`.
  [[nodiscard]] Duration duration(std::optional<Duration> bare_unit = std::nullopt) const;
  /// The index in `words` of this value, in any case.
  [[nodiscard]] int choice(const std::vector<std::string>& words) const;

  /// A YAML list, or a scalar that spells one: `2 2`, `"[2, 2]"`, or parts between `separators`.
  [[nodiscard]] std::vector<Field> list(const std::string& separators = "") const;

  /// Reads a map. `canonical` says which spellings are one key. A repeated key is an error, and a
  /// null value is no value.
  void read_entries(const std::function<std::string(const Node& key)>& canonical,
                    const std::function<void(const std::string&, const Field&)>& read) const;

  [[noreturn]] void fail(const std::string& problem, const std::string& fix) const;
  /// For a key of this map.
  [[noreturn]] void refuse_unknown(const Node& key, const std::string& fix) const;

 private:
  [[nodiscard]] Field child(Node::Ptr node, const std::string& name) const;
  [[nodiscard]] SourceLocation location(const Node& node) const;
  [[nodiscard]] std::string name() const;
  [[noreturn]] void expected(const std::string& what, const std::string& fix) const;

  Node::Ptr node_;
  const std::string* file_;
  Spec* spec_;
  std::string path_;
  std::string spelling_;
};

}  // namespace rankmesh::detail
