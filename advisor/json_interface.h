#pragma once

#include <string>

/// The advisor with JSON text on both sides, for other languages. These functions throw SpecError
/// or ArgumentError for bad input.
namespace rankmesh::advisor {

/// `request` has the options of `rankmesh advise`, with `_` for `-`. Its `model` is either the path
/// of a JSON or YAML file, or a map of the model's settings. Returns what `--json` prints.
std::string advise_in_json(const std::string& request);

/// Returns the line that `rankmesh estimate` prints for one run.
std::string estimate_in_json(const std::string& run);

}  // namespace rankmesh::advisor
