#pragma once

#include <optional>
#include <set>
#include <string>

#include "rankmesh/cli/import/foreign_config.h"

/// Where programs keep their models in a config. The section of the model at the top is "".
namespace rankmesh::cli {

bool is_within(const std::string& path, const std::string& section);

/// Whether the section sets environment variables, as `ENV_VARS` does.
bool holds_variables(const std::string& section);

/// The sections of the models that have a parallel size.
std::set<std::string> models_in(const ForeignConfig& config);

/// The one that is `wanted`, or begins with it. By default, the one that is trained. Throws
/// SpecError if that is not clear.
std::string choose_model(const std::set<std::string>& models,
                         const std::optional<std::string>& wanted, const ForeignConfig& config);

/// The sections in which that model's arguments may be.
std::set<std::string> sections_of(const std::string& model, const ForeignConfig& config);

/// Whether the section's name gives it a job that `model` does not have, as `teacher` does.
bool has_another_role(const std::string& section, const std::string& model);

}  // namespace rankmesh::cli
