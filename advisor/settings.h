#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/topology/error.h"

namespace rankmesh::advisor {

/// One value that a user gave, and where it was written.
struct Setting {
  std::string key;   ///< as it was written
  std::string text;  ///< the items of a list are separated by spaces
  SourceLocation where;

  /// Throws a SpecError that quotes the value. `problem` continues the sentence after it.
  [[noreturn]] void refuse(const std::string& problem, const std::string& fix) const;
};

/// Named values from a file, from flags or from a program. A name is in lower case, has `_` for
/// `-`, and has dots between its sections. A null value counts as absent. A method throws SpecError
/// if a value has the wrong type, or if it returns no optional and the value is absent.
class Settings {
 public:
  /// The text of a setting that is a map.
  static constexpr const char* kSection = "{...}";

  using Lookup = std::function<std::optional<Setting>(const std::string& name)>;

  Settings(Lookup lookup, SourceLocation where)
      : lookup_(std::move(lookup)), where_(std::move(where)) {}

  /// Reads a map in JSON or YAML. If `where` has a line, every value is reported on that line.
  static Settings parse(std::string_view text, const SourceLocation& where);
  static Settings of_file(const std::filesystem::path& file);

  [[nodiscard]] const SourceLocation& where() const { return where_; }

  [[nodiscard]] Settings section(const std::string& name) const;
  /// Throws SpecError for a name at the top level that is not among `known`.
  void refuse_unknown(const std::vector<std::string>& known) const;

  [[nodiscard]] std::optional<Setting> find(const std::string& name) const { return lookup_(name); }
  [[nodiscard]] Setting require(const std::string& name) const;
  [[nodiscard]] std::optional<std::string> text(const std::string& name) const;
  [[nodiscard]] std::optional<bool> boolean(const std::string& name) const;
  [[nodiscard]] bool is_on(const std::string& name) const { return boolean(name).value_or(false); }
  /// Reads a finite number that is not negative.
  [[nodiscard]] std::optional<double> number(const std::string& name) const;
  /// Reads a number above 0.
  [[nodiscard]] std::optional<double> positive(const std::string& name) const;
  /// Reads a whole number from `least` to kMaxWorldSize.
  [[nodiscard]] std::optional<int> integer(const std::string& name, int least = 1) const;
  [[nodiscard]] int size(const std::string& name) const;
  /// Reads one of `words`, ignoring case, and returns its index.
  [[nodiscard]] std::optional<int> choice(const std::string& name,
                                          const std::vector<std::string>& words) const;

 private:
  Lookup lookup_;
  SourceLocation where_;
  std::vector<std::string> names_;  // of all values and sections, if they were parsed
};

}  // namespace rankmesh::advisor
