#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "rankmesh/topology/error.h"
#include "rankmesh/topology/spec/document.h"

namespace rankmesh::cli {

/// Megatron's arguments in a YAML file of Megatron's, NeMo's or Megatron-Bridge's. A value is read
/// only when it is asked for, so the others may hold anything. Failures are a SpecError.
class ForeignConfig {
 public:
  struct Argument {
    std::string key;   ///< as it was written
    std::string text;  ///< with references resolved; a list's items have spaces between them
    SourceLocation where;

    [[noreturn]] void refuse(const std::string& problem, const std::string& fix) const {
      throw SpecError(where, key + " " + problem, fix);
    }
  };

  explicit ForeignConfig(const std::filesystem::path& file);

  /// Takes a name such as "tensor_model_parallel_size". A null value has the text "null".
  [[nodiscard]] std::optional<Argument> find(const std::string& name) const;

 private:
  struct Leaf {
    std::string key;
    std::string section;  ///< normalized and dotted
    detail::Node::Ptr value;
  };

  void flatten(const detail::Node& map, const std::string& section);
  [[nodiscard]] std::string text_of(const detail::Node& value, const std::string& section,
                                    const Argument& asked, int& budget) const;
  [[nodiscard]] std::string look_up(const std::string& reference, const std::string& section,
                                    const Argument& asked, int& budget) const;

  std::string file_;
  std::multimap<std::string, Leaf> leaves_;  ///< by normalized, dotted path
};

}  // namespace rankmesh::cli
