#include "rankmesh/cli/import/foreign_model.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/cli/import/model_sections.h"
#include "rankmesh/cli/import/parallelism_keys.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/reader/pasted.h"

namespace rankmesh::cli {

ForeignModel::ForeignModel(const ForeignConfig& config, const std::optional<std::string>& wanted)
    : config_(config), models_(models_in(config)) {
  section_ = choose_model(models_, wanted, config);
  sections_ = sections_of(section_, config);
  // Sizes inside the model's section are for a part of it, such as a stage or an encoder, unless
  // the name of their own section says otherwise.
  const std::string extent = section_.empty() ? detail::normalize(wanted.value_or("")) : section_;
  for (const std::string& model : models_) {
    if (!sections_.contains(model) &&
        (!is_within(model, extent) || has_another_role(model, section_)))
      other_models_.insert(model);
  }
  for (const auto& [path, leaf] : config.leaves()) {
    const auto [section, name] = split_path(path);
    if (!sections_.contains(section) || !is_parallel_size(name, *leaf.value)) continue;
    if (is_for_another_engine(name)) {
      other_engines_.push_back(name);
    } else {
      sizes_.insert(name);
    }
  }
  refuse_unread_configs();
  if (!section_.empty()) refuse_unused();
}

ForeignModel ForeignModel::only_in(const std::vector<std::string>& parts) const {
  ForeignModel model = *this;
  if (!parts.empty()) model.sections_.clear();
  for (const std::string& part : parts)
    model.sections_.insert(part.empty() ? section_ : path_of(section_, part));
  return model;
}

std::vector<std::string> ForeignModel::others() const {
  std::vector<std::string> others(other_models_.begin(), other_models_.end());
  if (other_models_.contains("")) others.front() = "the sizes at the top";
  others.insert(others.end(), other_engines_.begin(), other_engines_.end());
  return others;
}

// NeMo RL and verl keep Megatron's section beside that of another engine.
void ForeignModel::refuse_unused() const {
  const auto require = [&](const std::string& path, const char* value) {
    for (const Argument& argument : config_.at(path)) {
      if (detail::normalize(argument.text) == value) continue;
      argument.refuse(fmt::format("is {}, so the sizes in {} are not used",
                                  detail::quote(argument.text), section_),
                      "import a file that uses them, or choose another section with --model");
    }
  };
  require(path_of(section_, "enabled"), "true");
  if (const auto [parent, name] = split_path(section_); name == "megatron")
    require(path_of(parent, "strategy"), "megatron");
}

void ForeignModel::refuse_unread_configs() const {
  for (const auto& [place, argument] : config_.unread_hydra_configs()) {
    const auto is_filled = [&, &place = place](const std::string& each) {
      return is_within(each, place);
    };
    if (std::ranges::any_of(sections_, is_filled) || models_.empty()) {
      argument.refuse(fmt::format("names the Hydra config {}, which may have sizes too",
                                  detail::quote(argument.text)),
                      "import what the program prints when it is given `--cfg job`");
    }
  }
}

bool ForeignModel::has_megatron_size() const {
  return sizes_.contains("tensor_model_parallel_size") ||
         sizes_.contains("pipeline_model_parallel_size") ||
         sizes_.contains("expert_model_parallel_size");
}

bool ForeignModel::is_inference_engine() const {
  const std::string name = split_path(section_).second;
  return name == "rollout" || has_word(name, "vllm") || has_word(name, "sglang");
}

bool ForeignModel::is_of_ms_swift() const {
  const auto& leaves = config_.leaves();
  const auto after_model = leaves.lower_bound("model.");
  const bool model_is_section =
      after_model != leaves.end() && is_within(after_model->first, "model");
  return leaves.contains("tuner_type") || leaves.contains("train_type") ||
         leaves.contains("rlhf_type") || leaves.contains("mcore_model") ||
         leaves.contains("split_dataset_ratio") ||
         (leaves.contains("model") && leaves.contains("dataset") && !model_is_section);
}

bool ForeignModel::has(const std::string& name) const {
  return std::ranges::any_of(sections_, [&](const std::string& section) {
    return config_.leaves().contains(path_of(section, name));
  });
}

std::optional<ForeignModel::Argument> ForeignModel::find(const std::string& name) const {
  std::optional<Argument> found;
  for (const std::string& section : sections_) {
    for (const Argument& argument : config_.at(path_of(section, name))) {
      if (argument.key.starts_with('-') && detail::normalize(argument.text) == "false") continue;
      if (found && found->text != argument.text) {
        const SourceLocation& other = found->where;
        argument.refuse(fmt::format("is given twice: it is {} here, but {} {}",
                                    detail::quote(argument.text), detail::quote(found->text),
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
  const auto& [key, text, where] = argument;
  detail::refuse_odd_space(text, where);
  const detail::Node value{detail::Node::Kind::kScalar, where.line, where.column, text};
  return {std::make_shared<detail::Node>(value), where.file, unused_, key};
}

bool ForeignModel::is_of_another_model(std::string section) const {
  if (sections_.contains(section)) return false;
  if (has_another_role(section, section_)) return true;
  for (; !sections_.contains(section); section = split_path(section).first) {
    if (other_models_.contains(section)) return true;
    if (section.empty() || section == section_) break;
  }
  return false;
}

bool ForeignModel::changes_nothing(const std::string& name, const Argument& argument) const {
  const std::string word = detail::normalize(argument.text);
  if (word.empty() || word == "null" || word == "none" || word == "false") return true;
  // A part of the model may repeat a size that the importer has read, but not give another.
  const bool is_read = std::ranges::any_of(sections_, [&](const std::string& section) {
    return config_.was_read(path_of(section, name));
  });
  if (const auto own = is_read ? given(name) : std::nullopt) return own->text == argument.text;
  if (name.starts_with("hetero_") || name.ends_with("_per_process_mesh"))
    return switched("enable_hetero", /*on=*/false).has_value();
  return argument.text == "0" || (argument.text == "1" && !name.starts_with("enable_"));
}

void ForeignModel::refuse_unread_keys(
    const std::string& known, const std::function<bool(const std::string&)>& also_matters) const {
  for (const auto& [path, leaf] : config_.leaves()) {
    const auto [section, name] = split_path(path);
    const bool is_size =
        is_parallel_size(name, *leaf.value) || (also_matters && also_matters(name));
    if ((!is_size && !is_parallelism_option(name, *leaf.value)) || config_.was_read(path) ||
        is_derived_size(section, name, *leaf.value) || is_for_another_engine(name) ||
        holds_variables(section) || is_of_another_model(section))
      continue;
    const Argument argument = config_.argument(path, leaf);
    if (changes_nothing(name, argument)) continue;
    if (name.find("hetero") != std::string::npos) {
      argument.refuse("gives pipeline stages different sizes, which one mesh cannot express",
                      "write the spec by hand, with an entry of `meshes` for each set of sizes");
    }
    if (!is_size) {
      argument.refuse("affects the groups, but rankmesh cannot interpret it here",
                      "remove it, or write the spec by hand");
    }
    const bool is_model = !sections_.contains(section) && models_.contains(section);
    argument.refuse(fmt::format("is not among the {} that rankmesh knows here", known),
                    is_model ? "if its section is another model's, choose one with --model. If "
                               "parts of one model differ in size, write `meshes` by hand"
                             : "check its spelling and its place, or write the spec by hand");
  }
}

}  // namespace rankmesh::cli
