#pragma once

#include <optional>
#include <set>
#include <string>

#include "rankmesh/cli/import/foreign_config.h"

/// Knows in which sections of a config various programs keep their models. The model at the top
/// level has the section "".
namespace rankmesh::cli {

/// Returns whether `path` is `section` itself or lies under it.
bool is_within(const std::string& path, const std::string& section);

/// Returns whether the section sets environment variables, as `ENV_VARS` does.
bool holds_variables(const std::string& section);

/// Returns the section of every model that has a parallel size.
std::set<std::string> models_in(const ForeignConfig& config);

/// Returns the one of `models` that is `wanted` or lies under it. By default it returns the model
/// that is trained. Throws SpecError if the choice is ambiguous.
std::string choose_model(const std::set<std::string>& models,
                         const std::optional<std::string>& wanted, const ForeignConfig& config);

/// Returns every section that may hold the settings of `model`.
std::set<std::string> sections_of(const std::string& model, const ForeignConfig& config);

/// Returns whether the section's name gives it a role that `model` does not have, such as
/// `teacher`.
bool has_another_role(const std::string& section, const std::string& model);

}  // namespace rankmesh::cli
