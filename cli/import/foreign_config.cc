#include "rankmesh/cli/import/foreign_config.h"

#include <algorithm>
#include <ranges>
#include <regex>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/cli/import/toml.h"
#include "rankmesh/topology/spec/environment.h"
#include "rankmesh/topology/spec/pasted.h"
#include "rankmesh/topology/spec/spelling.h"

namespace rankmesh::cli {
namespace {

using detail::Node;

// No layout needs more.
constexpr std::size_t kLongestPath = 256;
constexpr std::size_t kLongestText = 2048;
constexpr int kMostReferences = 64;
constexpr int kMostFiles = 32;

bool is_yaml(const std::filesystem::path& file) {
  return file.extension() == ".yaml" || file.extension() == ".yml" || file.extension() == ".json";
}

void refuse_script(const std::filesystem::path& file, const std::string& text) {
  if (is_yaml(file)) return;
  const auto has = [&](const char* part) { return text.find(part) != std::string::npos; };
  if (file.extension() == ".sh" || text.starts_with("#!") || has("-parallel-size ") ||
      has("-parallel-size=") || has("_parallel_size ") || has("_parallel_size=")) {
    throw SpecError({file.string(), 1, 1}, "this is a script, and rankmesh does not run it",
                    "give its flags, with their values: rankmesh import -- "
                    "--tensor-model-parallel-size 4 ...");
  }
}

}  // namespace

std::string path_of(const std::string& section, const std::string& key) {
  return section.empty() ? detail::normalize(key) : section + "." + detail::normalize(key);
}

std::pair<std::string, std::string> split_path(const std::string& path) {
  const auto dot = path.rfind('.');
  return {dot == std::string::npos ? "" : path.substr(0, dot), path.substr(dot + 1)};
}

detail::Field ForeignConfig::Argument::field(Spec& unused) const {
  detail::refuse_odd_space(text, where);
  return {std::make_shared<Node>(Node{Node::Kind::kScalar, where.line, where.column, text}),
          where.file, unused, key};
}

ForeignConfig ForeignConfig::of_file(const std::filesystem::path& file) {
  ForeignConfig config;
  config.where_ = {file.string(), 1, 1};
  int files_left = kMostFiles;
  config.leaves_ = config.read(file, files_left);
  return config;
}

ForeignConfig::Leaves ForeignConfig::leaves_in(const std::filesystem::path& file) {
  const std::string text = detail::read_document(file);
  const bool is_toml = detail::normalize(file.extension().string()) == ".toml";
  if (!is_toml) refuse_script(file, text);
  Leaves leaves;
  detail::explaining_pasted(text, file.string(), [&] {
    flatten(is_toml ? *parse_toml(text, file.string())
                    : *detail::parse_document(text, file.string(), /*foreign=*/true),
            "", file.string(), leaves);
  });
  return leaves;
}

ForeignConfig::Leaves ForeignConfig::read(const std::filesystem::path& file, int& files_left) {
  Leaves leaves = leaves_in(file);
  const auto defaults = leaves.extract("defaults");
  if (!defaults) return leaves;

  // NeMo RL names files here, of which later ones have the say. Hydra names configs.
  const Node::Ptr& named = defaults.mapped().value;
  const auto entries = named->kind == Node::Kind::kScalar ? std::vector{named} : named->items;
  for (const Node::Ptr& entry : std::views::reverse(entries)) {
    const Argument argument{"defaults", entry->text, {file.string(), entry->line, entry->column}};
    if (!is_yaml(entry->text)) {
      const std::string& config =
          entry->entries.empty() ? entry->text : entry->entries[0].key->text;
      const auto at = config.find('@');
      const bool is_at_top = at == std::string::npos && entry->entries.empty();
      if (config != "_self_")
        unread_[is_at_top ? "" : detail::normalize(config.substr(at + 1))] = {"defaults", config,
                                                                              argument.where};
      continue;
    }
    if (--files_left < 0)
      argument.refuse(fmt::format("leads to more than {} files", kMostFiles), "look for a circle");
    const std::filesystem::path parent = file.parent_path() / entry->text;
    if (!std::filesystem::is_regular_file(parent))
      argument.refuse("names " + parent.string() + ", which is not there",
                      "import the file in its own folder");
    const auto is_replaced = [&](const auto& inherited) {
      for (std::string path = split_path(inherited.first).first; !path.empty();
           path = split_path(path).first) {
        const auto own = leaves.find(path);
        if (own != leaves.end() &&
            (own->second.value->kind != Node::Kind::kMap || leaves.contains(path + "._override_")))
          return true;
      }
      return leaves.contains(inherited.first);
    };
    Leaves inherited = read(parent, files_left);
    std::erase_if(inherited, is_replaced);
    leaves.merge(inherited);
  }
  return leaves;
}

ForeignConfig ForeignConfig::of_flags(const std::vector<std::string>& words) {
  ForeignConfig config;
  config.where_ = {"<flags>"};
  const auto add = [&](const std::string& key, const std::string& text) {
    const auto value = std::make_shared<Node>(Node{Node::Kind::kScalar, 0, 0, text});
    const std::string path = detail::normalize(key.substr(key.find_first_not_of('+')));
    config.leaves_.erase(path);  // The last has the say, as in argparse.
    config.leaves_.emplace(path, Leaf{key, config.where_.file, value});
    return value;
  };
  std::shared_ptr<Node> open;
  for (const std::string& word : words) {
    const auto equals = word.find('=');
    const std::string key = word.substr(0, equals);
    if (word.starts_with("--") && key.find_first_of(" \t\n") != std::string::npos)
      throw SpecError(config.where_, detail::quote(word) + " is several flags in one word",
                      "leave out the quotes");
    if (equals != std::string::npos && key.find_first_not_of('+') != std::string::npos) {
      add(key, word.substr(equals + 1));
      open = nullptr;
    } else if (word.starts_with("--")) {
      open = add(word, "true");
    } else if (open) {
      open->text.clear();
      open->items.push_back(std::make_shared<Node>(Node{Node::Kind::kScalar, 0, 0, word}));
    }
  }
  // torchtitan's flags replace the keys of its file.
  for (const Argument& file : config.at("job.config_file")) {
    for (const auto& [path, leaf] : leaves_in(file.text)) {
      if (!config.leaves_.contains(path)) config.leaves_.emplace(path, leaf);
    }
  }
  return config;
}

std::vector<std::string> ForeignConfig::paths() const {
  const auto all = std::views::keys(leaves_);
  return {all.begin(), all.end()};
}

std::vector<ForeignConfig::Argument> ForeignConfig::at(const std::string& path) const {
  std::vector<Argument> found;
  for (auto [entry, end] = leaves_.equal_range(path); entry != end; ++entry) {
    const auto& [key, file, value] = entry->second;
    Argument& argument =
        found.emplace_back(key, "", SourceLocation{file, value->line, value->column});
    int budget = kMostReferences;
    argument.text = text_of(*value, split_path(path).first, argument, budget);
  }
  return found;
}

void ForeignConfig::flatten(const Node& map, const std::string& section, const std::string& file,
                            Leaves& leaves) {
  std::map<std::string, int> strongest;
  for (const auto& [key, value, source] : map.entries) {
    // Unknown keys are passed over, and this one would be taken for such a one.
    detail::refuse_odd_space(key->text, {file, key->line, key->column});
    const std::string path = path_of(section, key->text);
    // What a map says itself replaces what `<<` merges into it.
    if (path.size() > kLongestPath || strongest.emplace(path, source).first->second != source)
      continue;
    leaves.emplace(path, Leaf{key->text, file, value});
    flatten(*value, path, file, leaves);
  }
}

std::string ForeignConfig::text_of(const Node& value, const std::string& section,
                                   const Argument& asked, int& budget) const {
  if (value.kind == Node::Kind::kNull) return "null";
  if (value.kind == Node::Kind::kMap) return "{...}";
  std::string text = value.text;
  const auto check_length = [&] {
    if (budget < 0 || text.size() > kLongestText)
      asked.refuse("is too long, or its references go round in a circle", "write the value out");
  };
  for (bool first = true; const Node::Ptr& item : value.items) {
    if (!std::exchange(first, false)) text += item->kind == Node::Kind::kList ? "|" : " ";
    text += text_of(*item, section, asked, budget);
    check_length();
  }

  static const std::regex kInnermost(R"(\$\{\s*([^${}]*?)\s*\}|\$(\w+))");
  for (std::smatch match; check_length(), std::regex_search(text, match, kInnermost);) {
    const std::string resolved = look_up(match[1].str() + match[2].str(), section, asked, --budget);
    text = match.prefix().str() + resolved + match.suffix().str();
  }
  return text;
}

std::string ForeignConfig::look_up(const std::string& reference, const std::string& section,
                                   const Argument& asked, int& budget) const {
  static const std::regex kNameAndDefault(
      R"((oc\.env:\s*|oc\.select:\s*)?([\w.]+)\s*(?:(?::-|:=|,)\s*['"]?(.*?)['"]?)?)");
  std::smatch parts;
  const bool is_plain = std::regex_match(reference, parts, kNameAndDefault);
  const std::string name = is_plain ? parts[2].str() : reference;
  const bool selects = parts[1].str().starts_with("oc.select");
  const bool may_be_key = selects || (!parts[1].matched && !parts[3].matched);
  const bool may_be_variable = is_plain && !selects && name.find('.') == std::string::npos;

  // Each leading dot after the first goes up one section.
  const auto dots = std::min(name.find_first_not_of('.'), name.size());
  std::string base = dots == 0 ? "" : section;
  for (std::size_t up = 1; up < dots; ++up) base = split_path(base).first;
  auto leaf = may_be_key ? leaves_.find(path_of(base, name.substr(dots))) : leaves_.end();
  if (leaf == leaves_.end() && may_be_variable) leaf = leaves_.find(path_of("env_vars", name));
  if (leaf != leaves_.end())
    return text_of(*leaf->second.value, split_path(leaf->first).first, asked, budget);

  const auto exported = may_be_variable ? detail::process_environment(name) : std::nullopt;
  if (!exported && !(is_plain && parts[3].matched)) {
    asked.refuse(
        fmt::format("refers to {}, which is no key of the file and no variable that is set",
                    detail::quote("${" + reference + "}")),
        may_be_variable ? "export " + name + ", or write the value out" : "write the value out");
  }
  return text_of({.kind = Node::Kind::kScalar, .text = exported.value_or(parts[3])}, section, asked,
                 budget);
}

}  // namespace rankmesh::cli
