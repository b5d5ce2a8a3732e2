#include "rankmesh/cli/import/model_sections.h"

#include <algorithm>
#include <array>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/cli/import/parallelism_keys.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {
namespace {

/// Where Megatron, NeMo and Megatron-Bridge keep the arguments of their one model. Each may also be
/// under MODEL_ARGS.
constexpr std::array kOwnSections = {
    "",     "model", "model.config", "model.optim",      "model_parallel",      "language_model",
    "dist", "ddp",   "strategy",     "trainer.strategy", "trainer.strategy.ddp"};

/// Where NeMo RL, verl, ms-swift and torchforge keep the model that they train, beside others.
constexpr std::array kTrainers = {"policy.megatron_cfg", "actor_rollout_ref.actor.megatron",
                                  "megatron", "train", "trainer"};

/// The subsections in which programs keep some of a model's settings.
constexpr std::array kParts = {
    // NeMo RL and verl
    "distributed_data_parallel_config", "model_overrides", "override_ddp_config",
    "override_transformer_config",
    // torchtitan, which before 0.1 had its degrees in the last two
    "parallelism", "training", "experimental",
    // FlagScale, Accelerate and DeepSpeed
    "system", "parallelism_config", "tensor_parallel", "zero_optimization"};

constexpr std::array kRoles = {
    "teacher", "ref",        "reference", "critic",     "reward",     "value",  "judge",
    "rollout", "generation", "generator", "inference",  "vllm",       "sglang", "speculative",
    "draft",   "eval",       "export",    "conversion", "evaluation", "tuner",  "search"};

/// The model to which a section's arguments belong.
std::string model_of(std::string section) {
  if (const auto [parent, name] = split_path(section); std::ranges::count(kParts, name) > 0)
    section = parent;
  const auto is_it = [&](const std::string& own) {
    return section == own || section == "model_args" || section == "model_args." + own;
  };
  return std::ranges::any_of(kOwnSections, is_it) ? "" : section;
}

}  // namespace

bool is_within(const std::string& path, const std::string& section) {
  return section.empty() || path == section || path.starts_with(section + ".");
}

bool holds_variables(const std::string& section) {
  const std::string name = split_path(section).second;
  return has_word(name, "env") || has_word(name, "envs") || has_word(name, "environment");
}

bool has_another_role(const std::string& section, const std::string& model) {
  return std::ranges::any_of(
      kRoles, [&](const char* role) { return has_word(section, role) && !has_word(model, role); });
}

std::set<std::string> models_in(const ForeignConfig& config) {
  std::set<std::string> models;
  for (const auto& [path, leaf] : config.leaves()) {
    const auto [section, name] = split_path(path);
    // A bare `tp` at the top of a file is often just a value for other keys to refer to.
    const bool is_variable = holds_variables(section) || (section.empty() && name.size() <= 3);
    if (is_parallel_size(name, *leaf.value) && !is_for_another_engine(name) && !is_variable &&
        !is_derived_size(section, name, *leaf.value))
      models.insert(model_of(section));
  }
  return models;
}

std::string choose_model(const std::set<std::string>& models,
                         const std::optional<std::string>& wanted, const ForeignConfig& config) {
  std::string path = detail::normalize(wanted.value_or(""));
  if (!wanted && (models.empty() || models.contains(""))) return "";

  std::vector<std::string> matches;
  std::ranges::copy_if(models, std::back_inserter(matches),
                       [&](const std::string& each) { return is_within(each, path); });
  if (wanted && matches.size() == 1) return matches[0];
  if (const auto* trainer = std::ranges::find_first_of(kTrainers, matches);
      trainer != kTrainers.end())
    return *trainer;
  std::vector<std::string> trained = matches;
  std::erase_if(trained, [&](const std::string& each) { return has_another_role(each, path); });
  // The trained model may well be in a Hydra config that was not read.
  if (!wanted && !config.unread_hydra_configs().empty()) trained.clear();
  // NeMo RL and verl keep a model's sizes for Megatron beside those for FSDP.
  const auto is_megatrons = [](const std::string& each) { return has_word(each, "megatron"); };
  if (std::ranges::count_if(trained, is_megatrons) == 1)
    return *std::ranges::find_if(trained, is_megatrons);
  if (models.contains(path)) return path;
  if (trained.size() == 1) return trained[0];
  if (matches.empty() && models.contains(model_of(path))) return model_of(path);

  if (!wanted) {
    constexpr std::size_t kLongestList = 800;
    throw SpecError(
        config.where(), "cannot tell which model is the one being trained",
        detail::excerpt(fmt::format("choose with --model: {}", fmt::join(matches, ", ")),
                        kLongestList));
  }
  if (matches.empty()) matches.assign(models.upper_bound(""), models.end());
  throw SpecError(config.where(),
                  fmt::format("--model {} is not the section of one model", detail::quote(*wanted)),
                  matches.empty() ? "leave it out" : detail::suggest(path, matches));
}

std::set<std::string> sections_of(const std::string& model, const ForeignConfig& config) {
  std::set<std::string> sections = {model};
  if (model.empty()) {
    for (const std::string section : kOwnSections)
      sections.insert({section, section.empty() ? "model_args" : "model_args." + section});
  }
  for (const std::string& section : std::set(sections)) {
    for (const char* part : kParts) sections.insert(path_of(section, part));
  }

  // FlagScale makes a flag of every key in these two, however deep it lies.
  const std::string system = path_of(model, "system");
  if (!config.leaves().contains(system + ".tensor_model_parallel_size") &&
      !config.leaves().contains(system + ".pipeline_model_parallel_size"))
    return sections;
  for (const auto& [path, leaf] : config.leaves()) {
    const std::string section = split_path(path).first;
    if (is_within(section, system) || is_within(section, path_of(model, "model")))
      sections.insert(section);
  }
  return sections;
}

}  // namespace rankmesh::cli
