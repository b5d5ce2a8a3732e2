#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/error.h"
#include "rankmesh/topology/spec/field.h"

namespace rankmesh::cli {

/// Another program's settings, by their paths: normalized, with dots between the levels. A value is
/// read only when it is asked for, so the others may hold anything. Failures are a SpecError.
class ForeignConfig {
 public:
  struct Argument {
    std::string key;  ///< as it was written
    /// With references resolved. A list's items have spaces between them, and those of a list of
    /// lists have bars. A null value is "null".
    std::string text;
    SourceLocation where;

    [[noreturn]] void refuse(const std::string& problem, const std::string& fix) const {
      throw SpecError(where, key + " " + problem, fix);
    }
    /// So that it is read as a spec's own value would be. It must not outlive this, or `unused`.
    [[nodiscard]] detail::Field field(Spec& unused) const;
  };

  /// A TOML or YAML file, over the files that its `defaults` names.
  static ForeignConfig of_file(const std::filesystem::path& file);
  /// `--name value`, `--name=value`, `--switch` and Hydra's `a.b=value`. Other words are passed
  /// over.
  static ForeignConfig of_flags(const std::vector<std::string>& words);

  [[nodiscard]] const SourceLocation& where() const { return where_; }
  /// Of every value and section.
  [[nodiscard]] std::vector<std::string> paths() const;
  /// There are several where a key is repeated.
  [[nodiscard]] std::vector<Argument> at(const std::string& path) const;
  /// By the section that they would fill: the Hydra configs that it names, and cannot read.
  [[nodiscard]] const std::map<std::string, Argument>& unread() const { return unread_; }

 private:
  struct Leaf {
    std::string key;
    std::string file;
    detail::Node::Ptr value;
  };
  using Leaves = std::multimap<std::string, Leaf>;

  static void flatten(const detail::Node& map, const std::string& section, const std::string& file,
                      Leaves& leaves);
  static Leaves leaves_in(const std::filesystem::path& file);
  Leaves read(const std::filesystem::path& file, int& files_left);
  [[nodiscard]] std::string text_of(const detail::Node& value, const std::string& section,
                                    const Argument& asked, int& budget) const;
  [[nodiscard]] std::string look_up(const std::string& reference, const std::string& section,
                                    const Argument& asked, int& budget) const;

  SourceLocation where_;
  Leaves leaves_;
  std::map<std::string, Argument> unread_;
};

std::string path_of(const std::string& section, const std::string& key);
/// The section of a path, and its last key.
std::pair<std::string, std::string> split_path(const std::string& path);

}  // namespace rankmesh::cli
