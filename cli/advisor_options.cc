#include "rankmesh/cli/advisor_options.h"

#include <filesystem>

#include "rankmesh/advisor/model_readers.h"
#include "rankmesh/cli/import/foreign_model.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {
namespace {

std::optional<advisor::Setting> to_setting(const std::optional<ForeignConfig::Argument>& argument) {
  const std::string word = argument ? detail::normalize(argument->text) : "null";
  if (word == "null" || word == "none") return std::nullopt;
  return advisor::Setting{argument.value().key, argument->text, argument->where};
}

/// Returns a model's file. A folder stands for its config.json, as it does in transformers.
std::string config_file(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::is_directory(path, absent) ? path / "config.json" : path;
}

ForeignConfig read_config(const AdvisorOptions& options) {
  if (!options.model_file) return ForeignConfig::of_flags(options.model_flags);
  const std::string file = config_file(*options.model_file);
  if (options.model_flags.empty()) return ForeignConfig::of_file(file);
  if (!is_config_file(file))
    throw ArgumentError(
        "to be combined with flags, the model's file must end in .json, .yaml or .toml");
  std::vector<std::string> words = options.model_flags;
  words.push_back("--config=" + file);
  return ForeignConfig::of_flags(words);
}

}  // namespace

advisor::Model AdvisorOptions::model() const {
  if (!has_model())
    throw ArgumentError("give the model: --model config.json, or Megatron's flags after `--`");
  const ForeignConfig config = read_config(*this);
  const ForeignModel foreign(config, std::nullopt);
  return advisor::read_model(
      {[&](const std::string& name) { return to_setting(foreign.find(name)); }, config.where()});
}

advisor::Settings AdvisorOptions::settings() const {
  const SourceLocation where{"rankmesh"};
  auto given = values;
  if (uneven_stages) given["--uneven-stages"] = "true";
  return {[=](const std::string& name) -> std::optional<advisor::Setting> {
            const auto found = given.find("--" + detail::replaced(name, '_', "-"));
            if (found == given.end() || !found->second) return std::nullopt;
            return advisor::Setting{found->first, found->second.value(), where};
          },
          where};
}

}  // namespace rankmesh::cli
