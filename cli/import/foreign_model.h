#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/cli/import/foreign_config.h"
#include "rankmesh/topology/reader/field.h"

namespace rankmesh::cli {

/// The arguments of one of the models in a config, by names such as "context_parallel_size". Each
/// section that has a parallel size is a model, together with the usual parts under it.
class ForeignModel {
 public:
  using Argument = ForeignConfig::Argument;

  /// The one whose section is `wanted`, or begins with it. By default, the one that is trained.
  ForeignModel(const ForeignConfig& config, const std::optional<std::string>& wanted);

  /// The same model, whose arguments are looked for only in these parts of its section. With no
  /// parts, they are looked for in all.
  [[nodiscard]] ForeignModel only_in(const std::vector<std::string>& parts) const;

  [[nodiscard]] const ForeignConfig& config() const { return config_; }
  /// Empty for the model at the top of the config.
  [[nodiscard]] const std::string& section() const { return section_; }
  /// The sections of the config's other models, and the sizes of engines beside this one.
  [[nodiscard]] std::vector<std::string> others() const;
  /// The names of its parallel sizes, whichever program they are for.
  [[nodiscard]] const std::set<std::string>& sizes() const { return sizes_; }
  /// Whether it has a size whose name ends in `_model_parallel_size`, as only Megatron's do.
  [[nodiscard]] bool has_megatron_size() const;
  /// Whether its section is that of an engine beside the trainer, such as verl's `rollout`.
  [[nodiscard]] bool is_inference_engine() const;
  [[nodiscard]] bool is_of_ms_swift() const;

  /// Whether the argument is there. Unlike the functions below, this does not count as reading it.
  [[nodiscard]] bool has(const std::string& name) const;
  /// Nothing, for a flag that is `false`, since that is left off the command line.
  [[nodiscard]] std::optional<Argument> find(const std::string& name) const;
  /// Nothing, too, for one that is null or `false`.
  [[nodiscard]] std::optional<Argument> given(const std::string& name) const;
  /// The argument, if it is there and has that value.
  [[nodiscard]] std::optional<Argument> switched(const std::string& name, bool on = true) const;

  /// So that it is read as a spec's own value would be.
  [[nodiscard]] detail::Field field(const Argument& argument) const;

  /// An importer's last step. Throws SpecError for a key that bears on the layout, that the
  /// importer has not read, and that is not another model's. `known` says what the importer reads,
  /// as in "size of Megatron's". `also_bears` is true of further names that matter to its program.
  void refuse_unread_keys(const std::string& known,
                          const std::function<bool(const std::string&)>& also_matters = {}) const;

 private:
  void refuse_unread_configs() const;
  void refuse_unused() const;
  [[nodiscard]] bool is_of_another_model(std::string section) const;
  [[nodiscard]] bool changes_nothing(const std::string& name, const Argument& argument) const;

  const ForeignConfig& config_;
  std::string section_;
  std::set<std::string> sections_;  // section_ and its parts
  std::set<std::string> sizes_;
  std::set<std::string> models_;
  std::set<std::string> other_models_;
  std::vector<std::string> other_engines_;
  mutable Spec unused_;
};

}  // namespace rankmesh::cli
