#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/reader/document.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// A value in a spec, with methods that convert it to the type that its key calls for. If the value
/// does not have that type, they throw a SpecError that points at it in the file.
class Field {
 public:
  /// Wraps a whole document. The position of each key that is read is recorded in `spec.locations`.
  /// For a single value from another program's file, `path` is the name that errors give it. `file`
  /// and `spec` must outlive the field.
  Field(Node::Ptr root, const std::string& file, Spec& spec, std::string path = "");

  /// Returns the spelling of the key that the document used, normalized.
  [[nodiscard]] const std::string& spelling() const { return spelling_; }
  /// Returns whether the value is `auto` or -1.
  [[nodiscard]] bool is_auto() const;
  [[nodiscard]] bool is_list() const { return node_->kind == Node::Kind::kList; }
  [[nodiscard]] bool is_map() const { return node_->kind == Node::Kind::kMap; }
  /// Returns whether the value is a map into which `<<` has merged another.
  [[nodiscard]] bool is_merged() const;
  /// Returns the value of a key of this map, or nothing if it is null or missing.
  [[nodiscard]] std::optional<Field> find(const std::string& key) const;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool boolean() const;
  /// Reads a decimal integer from `least` to kMaxWorldSize.
  [[nodiscard]] int integer(int least) const;
  /// Reads an integer that must be a multiple of `divisor`, and returns it divided by that. Errors
  /// call the divisor `what`.
  [[nodiscard]] int quotient(const std::string& what, int divisor) const;
  /// Reads a number with a unit, or a sum such as `1h30m`. A number without a unit is accepted only
  /// if `bare_unit` is given.
  [[nodiscard]] Duration duration(std::optional<Duration> bare_unit = std::nullopt) const;
  /// Reads one of `words`, ignoring case, and returns its index.
  [[nodiscard]] int choice(const std::vector<std::string>& words) const;

  /// Reads a YAML list, or a scalar that spells one out, such as `2 2` or `"[2, 2]"`. The
  /// characters in `separators` divide such a scalar too.
  [[nodiscard]] std::vector<Field> list(const std::string& separators = "") const;

  /// Reads a map, and calls `read` for each entry whose value is not null. `canonical` converts
  /// each spelling of a key to one name. Throws SpecError if two entries have the same name.
  void read_entries(const std::function<std::string(const Node& key)>& canonical,
                    const std::function<void(const std::string&, const Field&)>& read) const;

  /// Throws a SpecError that points at this value.
  [[noreturn]] void fail(const std::string& problem, const std::string& fix) const;
  /// Throws a SpecError that says that `key`, in this map, is unknown.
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
