#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/topology/error.h"
#include "rankmesh/topology/reader/document.h"

namespace rankmesh::cli {

/// Another program's settings, read from its config files or its flags.
///
/// Each setting is found by its path, which is its normalized keys joined with dots. A value is
/// interpreted only when it is asked for, so the other values may hold anything. Every failure
/// throws SpecError.
class ForeignConfig {
 public:
  /// The value of one setting, and where it was written.
  struct Argument {
    std::string key;  ///< as it was written
    /// The value, with its references resolved. The items of a list are separated by spaces, and
    /// the lists in a list of lists by `|`. A null value is "null".
    std::string text;
    SourceLocation where;

    /// Throws a SpecError that points at this setting. `problem` completes a sentence that begins
    /// with the key.
    [[noreturn]] void refuse(const std::string& problem, const std::string& fix) const {
      throw SpecError(where, key + " " + problem, fix);
    }
  };

  /// A value or a section as it was written, with its references unresolved.
  struct Leaf {
    std::string key;
    std::string file;
    detail::Node::Ptr value;
  };
  using Leaves = std::multimap<std::string, Leaf>;

  /// Reads a TOML, YAML or JSON file, and the files that it inherits from. Its own values take
  /// precedence.
  static ForeignConfig of_file(const std::filesystem::path& file);
  /// Reads a command line, which may have `--name value`, `--name=value`, `-n value`, `--switch`
  /// and Hydra's `a.b=value`. It also reads a config file that `--config` or the command names, and
  /// the flags take precedence over that.
  static ForeignConfig of_flags(const std::vector<std::string>& words);

  [[nodiscard]] const SourceLocation& where() const { return where_; }
  /// Returns every value and section, by path. A map inside a list has its index as its key.
  [[nodiscard]] const Leaves& leaves() const { return leaves_; }
  /// Returns the words that are neither flags nor their values, such as `vllm serve`, and the
  /// module that `-m` names.
  [[nodiscard]] const std::vector<std::string>& command() const { return command_; }
  /// Returns the values at `path`, and marks it as read. There are several if the key is repeated.
  [[nodiscard]] std::vector<Argument> at(const std::string& path) const;
  /// Resolves a leaf's references, without marking its path as read.
  [[nodiscard]] Argument argument(const std::string& path, const Leaf& leaf) const;
  /// Returns whether at() has been called for `path`, or a reference has led to it.
  [[nodiscard]] bool was_read(const std::string& path) const { return read_.contains(path); }
  /// Returns the Primus presets that the config names but that were not found, by the section that
  /// each would fill.
  [[nodiscard]] const std::map<std::string, Argument>& missing_presets() const {
    return missing_presets_;
  }
  /// Returns the Hydra configs that the config names, which rankmesh cannot read, by the section
  /// that each would fill.
  [[nodiscard]] const std::map<std::string, Argument>& unread_hydra_configs() const {
    return unread_hydra_configs_;
  }

 private:
  static void flatten(const detail::Node& node, const std::string& section, const std::string& file,
                      Leaves& leaves);
  static Leaves leaves_in(const std::filesystem::path& file);
  /// Adds the entries of `inherited` that `leaves` does not override.
  static void inherit(Leaves& leaves, Leaves inherited);
  Leaves read(const std::filesystem::path& file, int& files_left);
  void read_parents(const Leaf& list, Leaves& leaves, int& files_left);
  void read_primus_presets(const std::filesystem::path& file, int& files_left);
  void add_file(const std::filesystem::path& file);

  // These two are defined in references.cc.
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

/// Returns whether the file has the extension of YAML, JSON or TOML.
bool is_config_file(const std::filesystem::path& file);

/// Returns the path of `key` in `section`, with the key normalized.
std::string path_of(const std::string& section, const std::string& key);
/// Splits a path into its section and its last key.
std::pair<std::string, std::string> split_path(const std::string& path);

}  // namespace rankmesh::cli
