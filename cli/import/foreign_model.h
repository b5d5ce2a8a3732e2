#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/cli/import/foreign_config.h"
#include "rankmesh/topology/spec/field.h"

namespace rankmesh::cli {

/// Megatron's arguments for one of the models in a config, by names such as
/// "context_parallel_size".
class ForeignModel {
 public:
  using Argument = ForeignConfig::Argument;

  /// The one whose section is `wanted`, or begins with it. By default, the one that is trained.
  ForeignModel(const ForeignConfig& config, const std::optional<std::string>& wanted);

  /// The sections of the config's other models.
  [[nodiscard]] const std::vector<std::string>& others() const { return others_; }
  /// Of all its arguments.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool is_of_ms_swift() const;

  /// Nothing, for a flag that is `false`, since that is left off the command line.
  [[nodiscard]] std::optional<Argument> find(const std::string& name) const;
  /// Nothing, too, for one that is null or `false`.
  [[nodiscard]] std::optional<Argument> given(const std::string& name) const;
  /// The argument, if it is there and has that value.
  [[nodiscard]] std::optional<Argument> switched(const std::string& name, bool on = true) const;

  /// So that it is read as a spec's own value would be.
  [[nodiscard]] detail::Field field(const Argument& argument) const;

 private:
  void refuse_unread() const;
  void refuse_unused(const std::string& section) const;

  const ForeignConfig& config_;
  std::vector<std::string> sections_;
  std::vector<std::string> others_;
  mutable Spec unused_;
};

}  // namespace rankmesh::cli
