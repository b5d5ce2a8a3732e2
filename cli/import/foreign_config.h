#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/topology/error.h"
#include "rankmesh/topology/reader/field.h"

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

  struct Leaf {
    std::string key;
    std::string file;
    detail::Node::Ptr value;
  };
  using Leaves = std::multimap<std::string, Leaf>;

  /// A TOML, YAML or JSON file, over the files that it inherits from.
  static ForeignConfig of_file(const std::filesystem::path& file);
  /// `--name value`, `--name=value`, `-n value`, `--switch` and Hydra's `a.b=value`, over the file
  /// that `--config` or the command names.
  static ForeignConfig of_flags(const std::vector<std::string>& words);

  [[nodiscard]] const SourceLocation& where() const { return where_; }
  /// Every value and section, as it was written. A map in a list has its index as its key.
  [[nodiscard]] const Leaves& leaves() const { return leaves_; }
  /// The words that are neither flags nor their values, such as `vllm serve`, and what `-m` names.
  [[nodiscard]] const std::vector<std::string>& command() const { return command_; }
  /// There are several where a key is repeated.
  [[nodiscard]] std::vector<Argument> at(const std::string& path) const;
  [[nodiscard]] Argument argument(const std::string& path, const Leaf& leaf) const;
  /// Whether at() has been asked for it, or a reference has led to it.
  [[nodiscard]] bool was_read(const std::string& path) const { return read_.contains(path); }
  /// By the section that they would fill: the presets of Primus's that were not found.
  [[nodiscard]] const std::map<std::string, Argument>& missing_presets() const {
    return missing_presets_;
  }
  /// By the section that they would fill: the Hydra configs that it names, and cannot read.
  [[nodiscard]] const std::map<std::string, Argument>& unread_hydra_configs() const {
    return unread_hydra_configs_;
  }

 private:
  static void flatten(const detail::Node& node, const std::string& section, const std::string& file,
                      Leaves& leaves);
  static Leaves leaves_in(const std::filesystem::path& file);
  /// Adds those of `inherited` that `leaves` does not replace.
  static void inherit(Leaves& leaves, Leaves inherited);
  Leaves read(const std::filesystem::path& file, int& files_left);
  void read_parents(const Leaf& list, Leaves& leaves, int& files_left);
  void read_primus_presets(const std::filesystem::path& file, int& files_left);
  void add_file(const std::filesystem::path& file);

  // In references.cc.
  [[nodiscard]] std::string text_of(const detail::Node& value, const std::string& section,
                                    const Argument& asked, int& budget) const;
  [[nodiscard]] std::string look_up(const std::string& reference, const std::string& section,
                                    const Argument& asked, int& budget) const;

  SourceLocation where_;
  Leaves leaves_;
  std::vector<std::string> command_;
  std::map<std::string, Argument> unread_hydra_configs_;
  std::map<std::string, Argument> missing_presets_;
  mutable std::set<std::string> read_;
};

/// Whether its extension is that of YAML, JSON or TOML.
bool is_config_file(const std::filesystem::path& file);

std::string path_of(const std::string& section, const std::string& key);
/// The section of a path, and its last key.
std::pair<std::string, std::string> split_path(const std::string& path);

}  // namespace rankmesh::cli
