#include "rankmesh/cli/foreign_config.h"

#include <algorithm>
#include <array>
#include <regex>

#include <fmt/format.h>

#include "rankmesh/topology/spec/environment.h"
#include "rankmesh/topology/spec/spelling.h"

namespace rankmesh::cli {
namespace {

using detail::Node;

/// Where the three programs keep the arguments of the model that they train.
constexpr std::array kSections = {
    "",     "model_args", "model",    "model.config",     "model.optim",
    "dist", "ddp",        "strategy", "trainer.strategy", "trainer.strategy.ddp"};

/// No size needs more text, or more references to reach it.
constexpr std::size_t kLongestText = 256;
constexpr int kMostReferences = 64;

std::string path_of(const std::string& section, const std::string& key) {
  return section.empty() ? detail::normalize(key) : section + "." + detail::normalize(key);
}

std::string parent_of(const std::string& path) {
  const auto dot = path.rfind('.');
  return dot == std::string::npos ? "" : path.substr(0, dot);
}

}  // namespace

ForeignConfig::ForeignConfig(const std::filesystem::path& file) : file_(file.string()) {
  flatten(*detail::parse_document(detail::read_document(file), file_, /*foreign=*/true), "");
}

std::optional<ForeignConfig::Argument> ForeignConfig::find(const std::string& name) const {
  std::optional<Argument> found;
  for (const char* section : kSections) {
    for (auto [entry, end] = leaves_.equal_range(path_of(section, name)); entry != end; ++entry) {
      const Leaf& leaf = entry->second;
      Argument argument{leaf.key, "", {file_, leaf.value->line, leaf.value->column}};
      int budget = kMostReferences;
      argument.text = text_of(*leaf.value, leaf.section, argument, budget);
      if (found && found->text != argument.text) {
        argument.refuse(fmt::format("is {} here, but {} on line {}", detail::quote(argument.text),
                                    detail::quote(found->text), found->where.line),
                        "make the two agree, or remove one");
      }
      found = argument;
    }
  }
  return found;
}

void ForeignConfig::flatten(const Node& map, const std::string& section) {
  std::map<std::string, int> strongest;
  for (const auto& [key, value, source] : map.entries) {
    const std::string path = path_of(section, key->text);
    // What a map says itself replaces what `<<` merges into it.
    if (path.size() > kLongestText || strongest.emplace(path, source).first->second != source)
      continue;
    leaves_.emplace(path, Leaf{key->text, parent_of(path), value});
    flatten(*value, path);
  }
}

std::string ForeignConfig::text_of(const Node& value, const std::string& section,
                                   const Argument& asked, int& budget) const {
  if (--budget < 0 || value.text.size() > kLongestText)
    asked.refuse("is too long, or its references go round in a circle", "write the value out");
  if (value.kind == Node::Kind::kNull) return "null";
  if (value.kind == Node::Kind::kMap) return "{...}";
  std::string text = value.text;
  for (const Node::Ptr& item : value.items)
    text += (text.empty() ? "" : " ") + text_of(*item, section, asked, budget);

  static const std::regex kInnermost(R"(\$\{\s*([^${}]*?)\s*\}|\$(\w+))");
  for (std::smatch match; std::regex_search(text, match, kInnermost);) {
    const std::string resolved = look_up(match[1].str() + match[2].str(), section, asked, budget);
    text = match.prefix().str() + resolved + match.suffix().str();
  }
  return text;
}

std::string ForeignConfig::look_up(const std::string& reference, const std::string& section,
                                   const Argument& asked, int& budget) const {
  static const std::regex kVariable(
      R"((?:oc\.env:\s*)?(\w+)\s*(?:(?::-|:=|,)\s*['"]?(.*?)['"]?)?)");
  std::smatch variable;
  const bool is_variable = std::regex_match(reference, variable, kVariable);

  // Each leading dot after the first goes up one section.
  const auto dots = std::min(reference.find_first_not_of('.'), reference.size());
  std::string base = dots == 0 ? "" : section;
  for (std::size_t up = 1; up < dots; ++up) base = parent_of(base);
  auto leaf = leaves_.find(path_of(base, reference.substr(dots)));
  if (leaf == leaves_.end() && is_variable) leaf = leaves_.find(path_of("env_vars", variable[1]));
  if (leaf != leaves_.end())
    return text_of(*leaf->second.value, leaf->second.section, asked, budget);

  const auto exported = is_variable ? detail::process_environment(variable[1]) : std::nullopt;
  if (!exported && !(is_variable && variable[2].matched)) {
    asked.refuse(
        fmt::format("refers to {}, which is no key of the file and no variable that is set",
                    detail::quote("${" + reference + "}")),
        is_variable ? "export " + variable[1].str() + ", or write the value out"
                    : "write the value out");
  }
  return text_of({.kind = Node::Kind::kScalar, .text = exported.value_or(variable[2])}, section,
                 asked, budget);
}

}  // namespace rankmesh::cli
