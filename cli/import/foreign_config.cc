#include "rankmesh/cli/import/foreign_config.h"

#include <algorithm>
#include <cctype>
#include <ranges>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/cli/import/parallelism_keys.h"
#include "rankmesh/cli/import/toml.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/reader/json.h"
#include "rankmesh/topology/reader/pasted.h"

namespace rankmesh::cli {
namespace {

using detail::Node;

// These limits are far above what a real config needs to give its parallel sizes.
constexpr std::size_t kLongestPath = 256;
constexpr int kMostFiles = 32;

bool is_yaml(const std::filesystem::path& file) {
  return file.extension() == ".yaml" || file.extension() == ".yml" || file.extension() == ".json";
}

void refuse_script(const std::filesystem::path& file, const std::string& text) {
  if (is_yaml(file) || detail::is_json(text)) return;
  const auto has = [&](const char* part) { return text.find(part) != std::string::npos; };
  if (file.extension() == ".sh" || text.starts_with("#!") || has("-parallel-size ") ||
      has("-parallel-size=") || has("_parallel_size ") || has("_parallel_size=")) {
    throw SpecError(
        {file.string(), 1, 1}, "this is a script, and rankmesh does not run it",
        "give its flags, with their values: rankmesh import -- --tensor-model-parallel-size 4 ...");
  }
}

/// Unknown keys are ignored, so a key that is indented with such spaces would be silently lost.
void refuse_odd_spaces(const Node& map, const std::string& file) {
  for (const auto& [key, value, source] : map.entries) {
    detail::refuse_odd_space(key->text, {file, key->line, key->column});
    refuse_odd_spaces(*value, file);
  }
}

/// An entry whose path is too long is dropped. This throws if a parallel size would be dropped with
/// it.
void refuse_sizes_in(const Node& key, const Node& value, const std::string& file) {
  if (is_parallel_size(detail::normalize(detail::excerpt(key.text)), value)) {
    throw SpecError({file, key.line, key.column},
                    fmt::format("the path of {} is longer than the limit of {} bytes",
                                detail::quote(key.text), kLongestPath),
                    "give its sections shorter names");
  }
  for (const Node::Entry& entry : value.entries) refuse_sizes_in(*entry.key, *entry.value, file);
  for (const Node::Ptr& item : value.items) refuse_sizes_in(Node(), *item, file);
}

/// A flag is `--name`, or a short form such as `-tp`. A negative number is not a flag.
bool is_flag(const std::string& word) {
  return word.starts_with("--") || (word.size() > 1 && word[0] == '-' &&
                                    std::isalpha(static_cast<unsigned char>(word[1])) != 0);
}

}  // namespace

bool is_config_file(const std::filesystem::path& file) {
  return is_yaml(file) || file.extension() == ".toml";
}

std::string path_of(const std::string& section, const std::string& key) {
  return section.empty() ? detail::normalize(key) : section + "." + detail::normalize(key);
}

std::pair<std::string, std::string> split_path(const std::string& path) {
  const auto dot = path.rfind('.');
  return {dot == std::string::npos ? "" : path.substr(0, dot), path.substr(dot + 1)};
}

ForeignConfig ForeignConfig::of_file(const std::filesystem::path& file) {
  ForeignConfig config;
  config.where_ = {file.string(), 1, 1};
  config.add_file(file);
  return config;
}

void ForeignConfig::add_file(const std::filesystem::path& file) {
  int files_left = kMostFiles;
  Leaves beneath = read(file, files_left);
  std::erase_if(beneath, [&](const auto& leaf) { return leaves_.contains(leaf.first); });
  leaves_.merge(beneath);
  read_primus_presets(file, files_left);
}

ForeignConfig::Leaves ForeignConfig::leaves_in(const std::filesystem::path& file) {
  const std::string text = detail::read_document(file);
  const bool is_toml = detail::normalize(file.extension().string()) == ".toml";
  if (!is_toml) refuse_script(file, text);
  Leaves leaves;
  detail::explain_paste_errors(text, file.string(), [&] {
    const Node::Ptr root = is_toml ? parse_toml(text, file.string())
                                   : detail::parse_document(text, file.string(), /*foreign=*/true);
    if (!detail::is_json(text)) refuse_odd_spaces(*root, file.string());
    flatten(*root, "", file.string(), leaves);
  });
  return leaves;
}

ForeignConfig::Leaves ForeignConfig::read(const std::filesystem::path& file, int& files_left) {
  Leaves leaves = leaves_in(file);
  for (const char* key : {"defaults", "extends", "_base_"}) {
    if (const auto named = leaves.extract(key)) read_parents(named.mapped(), leaves, files_left);
  }
  return leaves;
}

// NeMo RL and Primus list files, of which later ones take precedence. Hydra lists the names of
// configs.
void ForeignConfig::read_parents(const Leaf& list, Leaves& leaves, int& files_left) {
  const std::filesystem::path file = list.file;
  const Node::Ptr& named = list.value;
  const auto entries = named->kind == Node::Kind::kScalar ? std::vector{named} : named->items;
  for (const Node::Ptr& entry : std::views::reverse(entries)) {
    const Argument argument{list.key, entry->text, {file.string(), entry->line, entry->column}};
    if (!is_yaml(entry->text)) {
      const std::string& config =
          entry->entries.empty() ? entry->text : entry->entries[0].key->text;
      const auto at = config.find('@');
      const bool is_at_top = at == std::string::npos && entry->entries.empty();
      if (config != "_self_")
        unread_hydra_configs_[is_at_top ? "" : detail::normalize(config.substr(at + 1))] = {
            list.key, config, argument.where};
      continue;
    }
    if (--files_left < 0)
      argument.refuse(fmt::format("leads to more than {} files", kMostFiles), "look for a circle");
    const std::filesystem::path parent = file.parent_path() / entry->text;
    if (std::error_code absent; !std::filesystem::is_regular_file(parent, absent))
      argument.refuse("names " + detail::excerpt(parent.string()) + ", which is not there",
                      "import the file from its original folder");
    inherit(leaves, read(parent, files_left));
  }
}

void ForeignConfig::inherit(Leaves& leaves, Leaves inherited) {
  std::erase_if(inherited, [&](const auto& leaf) {
    for (std::string path = split_path(leaf.first).first; !path.empty();
         path = split_path(path).first) {
      const auto own = leaves.find(path);
      if (own != leaves.end() &&
          (own->second.value->kind != Node::Kind::kMap || leaves.contains(path + "._override_")))
        return true;
    }
    return leaves.contains(leaf.first);
  });
  leaves.merge(inherited);
}

// A module of a Primus experiment names two presets, and has `overrides` for them. The presets are
// in Primus's checkout, which is one of the folders that contain the experiment.
void ForeignConfig::read_primus_presets(const std::filesystem::path& file, int& files_left) {
  for (const std::string module : {"modules.pre_trainer", "modules.post_trainer"}) {
    const std::vector<Argument> framework = at(module + ".framework");
    if (framework.empty() || !leaves_.contains(module + ".config")) continue;
    std::error_code absent;
    std::filesystem::path checkout = std::filesystem::absolute(file).lexically_normal();
    while (checkout.has_relative_path() && !is_directory(checkout / "primus/configs", absent))
      checkout = checkout.parent_path();

    for (const auto& [key, folder] : {std::pair{"config", "modules"}, {"model", "models"}}) {
      for (const Argument& name : at(path_of(module, key))) {
        const std::filesystem::path preset = checkout / "primus/configs" / folder /
                                             framework[0].text /
                                             (is_yaml(name.text) ? name.text : name.text + ".yaml");
        if (!is_regular_file(preset, absent)) {
          missing_presets_[module + ".overrides"] = name;
          continue;
        }
        Leaves inherited;
        for (const auto& [path, leaf] : read(preset, files_left))
          inherited.emplace(fmt::format("{}.overrides.{}", module, path), leaf);
        inherit(leaves_, std::move(inherited));
      }
    }
  }
}

ForeignConfig ForeignConfig::of_flags(const std::vector<std::string>& words) {
  ForeignConfig config;
  config.where_ = {"<flags>"};
  const auto add = [&](const std::string& key, const std::string& text) {
    const auto value = std::make_shared<Node>(Node{Node::Kind::kScalar, 0, 0, text});
    const std::string path =
        detail::normalize(detail::excerpt(key.substr(key.find_first_not_of('+'))));
    config.leaves_.erase(path);  // The last one wins, as in argparse.
    config.leaves_.emplace(path, Leaf{detail::excerpt(key), config.where_.file, value});
    return value;
  };
  std::shared_ptr<Node> open;
  for (bool names_module = false; const std::string& word : words) {
    const auto equals = word.find('=');
    const std::string key = word.substr(0, equals);
    if (word.starts_with("--") && key.find_first_of(" \t\n") != std::string::npos)
      throw SpecError(config.where_, detail::quote(word) + " is several flags in one word",
                      "leave out the quotes");
    if (std::exchange(names_module, word == "-m") || word == "-m") {
      config.command_.push_back(word);
      open = nullptr;
    } else if (equals != std::string::npos && key.find_first_not_of('+') != std::string::npos) {
      add(key, word.substr(equals + 1));
      open = nullptr;
    } else if (is_flag(word)) {
      open = add(word, "true");
    } else if (open) {
      open->text.clear();
      open->items.push_back(std::make_shared<Node>(Node{Node::Kind::kScalar, 0, 0, word}));
    } else {
      config.command_.push_back(word);
    }
  }
  std::vector<std::string> files = config.command_;
  for (const char* key : {"job.config_file", "config_file", "config"}) {
    const auto flag = config.leaves_.find(key);
    if (flag != config.leaves_.end()) files.push_back(first_text(*flag->second.value));
  }
  for (const std::string& file : std::views::reverse(files)) {
    if (is_config_file(file)) config.add_file(file);
  }
  return config;
}

std::vector<ForeignConfig::Argument> ForeignConfig::at(const std::string& path) const {
  std::vector<Argument> found;
  for (auto [entry, end] = leaves_.equal_range(path); entry != end; ++entry) {
    read_.insert(path);
    found.push_back(argument(path, entry->second));
  }
  return found;
}

void ForeignConfig::flatten(const Node& node, const std::string& section, const std::string& file,
                            Leaves& leaves) {
  std::map<std::string, int> strongest;
  for (const auto& [key, value, source] : node.entries) {
    const std::string path = path_of(section, key->text);
    if (path.size() > kLongestPath) {
      refuse_sizes_in(*key, *value, file);
      continue;
    }
    // A map's own entries take precedence over those that `<<` merges into it.
    if (strongest.emplace(path, source).first->second != source) continue;
    leaves.emplace(path, Leaf{key->text, file, value});
    flatten(*value, path, file, leaves);
  }
  for (std::size_t i = 0; i < node.items.size(); ++i) {
    if (node.items[i]->kind != Node::Kind::kScalar)
      flatten(*node.items[i], path_of(section, std::to_string(i)), file, leaves);
  }
}

}  // namespace rankmesh::cli
