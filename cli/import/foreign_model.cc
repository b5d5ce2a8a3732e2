#include "rankmesh/cli/import/foreign_model.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/spec/spelling.h"

namespace rankmesh::cli {
namespace {

/// Where Megatron, NeMo and Megatron-Bridge keep the arguments of their one model. Each may also be
/// under MODEL_ARGS.
constexpr std::array kOwnSections = {
    "",     "model", "model.config", "model.optim",      "model_parallel",      "language_model",
    "dist", "ddp",   "strategy",     "trainer.strategy", "trainer.strategy.ddp"};

/// Where NeMo RL, verl and ms-swift keep the model that they train, beside others.
constexpr std::array kTrainers = {"policy.megatron_cfg", "actor_rollout_ref.actor.megatron",
                                  "megatron", "train"};
/// What those have under a model's section.
constexpr std::array kParts = {"distributed_data_parallel_config", "model_overrides",
                               "override_ddp_config", "override_transformer_config"};

std::vector<std::string> own_sections() {
  std::vector<std::string> sections(kOwnSections.begin(), kOwnSections.end());
  for (const std::string section : kOwnSections)
    sections.push_back(section.empty() ? "model_args" : "model_args." + section);
  return sections;
}

bool is_within(const std::string& path, const std::string& section) {
  return section.empty() || path == section || path.starts_with(section + ".");
}

/// Those that have one of Megatron's sizes. The one model's are all "".
std::set<std::string> sections_with_sizes(const ForeignConfig& config) {
  const std::vector<std::string> own = own_sections();
  std::set<std::string> sections;
  for (const std::string& path : config.paths()) {
    const auto [section, name] = split_path(path);
    const bool is_own = std::ranges::count(own, section) > 0;
    const bool is_known = is_own || std::ranges::count(kTrainers, section) > 0;
    // Other engines have a context_parallel_size too.
    if (name == "tensor_model_parallel_size" || name == "pipeline_model_parallel_size" ||
        name == "expert_model_parallel_size" || (is_known && name == "context_parallel_size"))
      sections.insert(is_own ? "" : section);
  }
  return sections;
}

std::string choose(const std::set<std::string>& sections, const std::optional<std::string>& wanted,
                   const SourceLocation& where) {
  std::vector<std::string> named(sections.begin(), sections.end());
  std::erase(named, "");
  if (!wanted) {
    if (sections.contains("") || named.empty()) return "";
    const auto trainer = std::ranges::find_first_of(kTrainers, named);
    if (trainer != kTrainers.end()) return *trainer;
    throw SpecError(where, "no section is known to be the trained model's",
                    fmt::format("choose with --model: {}", fmt::join(named, ", ")));
  }
  std::string path = detail::normalize(*wanted);
  std::vector<std::string> matches;
  std::ranges::copy_if(named, std::back_inserter(matches),
                       [&](const std::string& each) { return is_within(each, path); });
  if (sections.contains(path)) return path;
  if (matches.size() == 1) return matches[0];
  if (const auto trainer = std::ranges::find_first_of(matches, kTrainers); trainer != matches.end())
    return *trainer;
  throw SpecError(
      where, fmt::format("--model {} is not the section of one model", detail::quote(*wanted)),
      named.empty() ? "leave it out" : detail::suggest(path, matches.empty() ? named : matches));
}

}  // namespace

ForeignModel::ForeignModel(const ForeignConfig& config, const std::optional<std::string>& wanted)
    : config_(config) {
  std::set<std::string> sections = sections_with_sizes(config);
  const std::string chosen = choose(sections, wanted, config.where());
  sections_ = chosen.empty() ? own_sections() : std::vector{chosen};
  for (const char* part : kParts) sections_.push_back(path_of(chosen, part));
  std::ranges::copy_if(sections, std::back_inserter(others_), [&](const std::string& each) {
    return !each.empty() && std::ranges::count(sections_, each) == 0;
  });
  refuse_unread();
  if (!chosen.empty()) refuse_unused(chosen);
}

// NeMo RL and verl keep Megatron's section beside that of another engine.
void ForeignModel::refuse_unused(const std::string& section) const {
  const auto require = [&](const std::string& path, const char* value) {
    for (const Argument& argument : config_.at(path)) {
      if (detail::normalize(argument.text) == value) continue;
      argument.refuse(fmt::format("is {}, so the sizes in {} are not used",
                                  detail::quote(argument.text), section),
                      "import a file that trains with Megatron");
    }
  };
  require(path_of(section, "enabled"), "true");
  if (const auto [parent, name] = split_path(section); name == "megatron")
    require(path_of(parent, "strategy"), "megatron");
}

void ForeignModel::refuse_unread() const {
  for (const auto& [place, argument] : config_.unread()) {
    const auto is_filled = [&, &place = place](const std::string& each) {
      return is_within(each, place);
    };
    if (std::ranges::any_of(sections_, is_filled) ||
        (others_.empty() && sections_with_sizes(config_).empty())) {
      argument.refuse(fmt::format("names the Hydra config {}, which may have sizes too",
                                  detail::quote(argument.text)),
                      "import what the program prints when it is given `--cfg job`");
    }
  }
}

std::vector<std::string> ForeignModel::names() const {
  std::vector<std::string> names;
  for (const std::string& path : config_.paths()) {
    const auto [section, name] = split_path(path);
    if (std::ranges::count(sections_, section) > 0) names.push_back(name);
  }
  return names;
}

bool ForeignModel::is_of_ms_swift() const {
  const std::vector<std::string> paths = config_.paths();
  const auto has = [&](const char* path) { return std::ranges::binary_search(paths, path); };
  const auto has_under = [&](const std::string& path) { return path.starts_with("model."); };
  return has("tuner_type") || has("train_type") || has("rlhf_type") || has("mcore_model") ||
         has("split_dataset_ratio") ||
         (has("model") && has("dataset") && std::ranges::none_of(paths, has_under));
}

std::optional<ForeignModel::Argument> ForeignModel::find(const std::string& name) const {
  std::optional<Argument> found;
  for (const std::string& section : sections_) {
    for (const Argument& argument : config_.at(path_of(section, name))) {
      if (argument.key.starts_with('-') && detail::normalize(argument.text) == "false") continue;
      if (found && found->text != argument.text) {
        const SourceLocation& other = found->where;
        argument.refuse(fmt::format("is {} here, but {} {}", detail::quote(argument.text),
                                    detail::quote(found->text),
                                    other.file == argument.where.file && other.line > 0
                                        ? fmt::format("on line {}", other.line)
                                        : "as " + found->key + " in " + other.to_string()),
                        "make the two agree, or remove one");
      }
      found = argument;
    }
  }
  return found;
}

std::optional<ForeignModel::Argument> ForeignModel::given(const std::string& name) const {
  const std::optional<Argument> argument = find(name);
  const std::string word = argument ? detail::normalize(argument->text) : "null";
  return word == "null" || word == "none" || word == "false" ? std::nullopt : argument;
}

std::optional<ForeignModel::Argument> ForeignModel::switched(const std::string& name,
                                                             bool on) const {
  const std::optional<Argument> argument = find(name);
  const std::string word = argument ? detail::normalize(argument->text) : "";
  // A flag with dashes and no value may well mean "on".
  if (!argument || ((word == "null" || word == "none") && !argument->key.starts_with('-')))
    return std::nullopt;
  if (word != "true" && word != "false")
    argument->refuse("is " + detail::quote(argument->text), "write true or false");
  return (word == "true") == on ? argument : std::nullopt;
}

detail::Field ForeignModel::field(const Argument& argument) const {
  return argument.field(unused_);
}

}  // namespace rankmesh::cli
