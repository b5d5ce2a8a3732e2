#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/cli/import/foreign_config.h"
#include "rankmesh/topology/reader/field.h"

namespace rankmesh::cli {

/// The settings of one of the models in a config, which are looked up by names such as
/// "context_parallel_size". Any section that has a parallel size counts as a model, together with
/// the subsections in which programs usually keep such sizes.
class ForeignModel {
 public:
  using Argument = ForeignConfig::Argument;

  /// Selects the model whose section is `wanted` or lies under it. By default it selects the model
  /// that is trained. Throws SpecError if the choice is ambiguous, or if the model's sizes may be
  /// incomplete or unused.
  ForeignModel(const ForeignConfig& config, const std::optional<std::string>& wanted);

  /// Returns the same model, with lookups restricted to these subsections of its section. An empty
  /// list restricts nothing.
  [[nodiscard]] ForeignModel only_in(const std::vector<std::string>& parts) const;

  [[nodiscard]] const ForeignConfig& config() const { return config_; }
  /// Returns the model's section, which is empty for the model at the top level of the config.
  [[nodiscard]] const std::string& section() const { return section_; }
  /// Returns the sections of the config's other models, and the names of the sizes that belong to
  /// inference engines. The import ignores all of these.
  [[nodiscard]] std::vector<std::string> others() const;
  /// Returns the names of the model's parallel sizes, whichever program they are for.
  [[nodiscard]] const std::set<std::string>& sizes() const { return sizes_; }
  /// Returns whether the model has a size whose name ends in `_model_parallel_size`, as only
  /// Megatron's do.
  [[nodiscard]] bool has_megatron_size() const;
  /// Returns whether the section configures an inference engine that runs beside the trainer, such
  /// as verl's `rollout`.
  [[nodiscard]] bool is_inference_engine() const;
  [[nodiscard]] bool is_of_ms_swift() const;

  /// Returns whether the setting exists. Unlike the functions below, it does not mark it as read.
  [[nodiscard]] bool has(const std::string& name) const;
  /// Returns a setting, if it exists. A command-line flag whose value is `false` counts as absent,
  /// since programs leave such a flag off. Throws SpecError if the setting has two different
  /// values.
  [[nodiscard]] std::optional<Argument> find(const std::string& name) const;
  /// Like find(), but a setting that is null or `false` also counts as absent.
  [[nodiscard]] std::optional<Argument> given(const std::string& name) const;
  /// Returns a boolean setting, if it exists and its value equals `on`.
  [[nodiscard]] std::optional<Argument> switched(const std::string& name, bool on = true) const;

  /// Wraps a setting so that it is parsed in the same way as a value in a spec. The result must not
  /// outlive this model or `argument`.
  [[nodiscard]] detail::Field field(const Argument& argument) const;

  /// Every importer calls this last, so that no setting is silently ignored. It throws SpecError
  /// for any key that affects the groups, that the importer has not read, and that does not belong
  /// to another model.
  ///
  /// `known` tells the message what the importer reads, as in "Megatron sizes". `also_matters`
  /// selects further names that affect the groups of the importer's program.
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

/// A value for the spec, and the argument that it came from.
template <typename T>
struct Derived {
  T value;
  ForeignModel::Argument from;
};

}  // namespace rankmesh::cli
