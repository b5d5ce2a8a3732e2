#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/advisor/model.h"
#include "rankmesh/advisor/settings.h"

namespace rankmesh::cli {

/// The options that `advise` and `plan --model` share, as they were typed.
struct AdvisorOptions {
  std::optional<std::string> model_file;
  std::vector<std::string> model_flags;  ///< the words after `--`
  /// The other options, by their flags, such as "--seq-length". The advisor checks their values.
  std::map<std::string, std::optional<std::string>> values;
  bool uneven_stages = false;

  [[nodiscard]] bool has_model() const { return model_file || !model_flags.empty(); }
  /// Reads a Hugging Face config, or Megatron's arguments as `rankmesh import` reads them. The
  /// flags take precedence over the file.
  [[nodiscard]] advisor::Model model() const;
  [[nodiscard]] advisor::Settings settings() const;
};

}  // namespace rankmesh::cli
