// Resolves `${...}` in a foreign config, as the shell, OmegaConf and Primus write it.

#include <algorithm>
#include <regex>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/cli/import/foreign_config.h"
#include "rankmesh/topology/base/environment.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {
namespace {

using detail::Node;

// These limits are far above what a real config needs to give its parallel sizes.
constexpr std::size_t kLongestText = 2048;
constexpr int kMostReferences = 64;

}  // namespace

ForeignConfig::Argument ForeignConfig::argument(const std::string& path, const Leaf& leaf) const {
  Argument argument{leaf.key, "", {leaf.file, leaf.value->line, leaf.value->column}};
  int budget = kMostReferences;
  argument.text = text_of(*leaf.value, split_path(path).first, argument, budget);
  return argument;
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
      R"(((?:oc\.)?env:\s*|oc\.select:\s*)?([\w.]+)\s*(?:(?::-|:=|,)\s*['"]?(.*?)['"]?)?)");
  // Primus's form, with the same groups. In lower case it would be a call of an OmegaConf resolver.
  static const std::regex kNameAndBareDefault(R"((env:)?([A-Z_][A-Z\d_]*):(?![+?])(.*))");
  std::smatch parts;
  // `${DP:-1}` has the default -1 in Primus, and 1 in the shell.
  const bool is_primus = section.starts_with("modules.");
  const bool is_plain = (is_primus && std::regex_match(reference, parts, kNameAndBareDefault)) ||
                        std::regex_match(reference, parts, kNameAndDefault) ||
                        std::regex_match(reference, parts, kNameAndBareDefault);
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
  if (leaf != leaves_.end()) {
    // A key that exists only to be referred to counts as read, since its value is used here.
    if (split_path(leaf->first).second.find("parallel") == std::string::npos)
      read_.insert(leaf->first);
    return text_of(*leaf->second.value, split_path(leaf->first).first, asked, budget);
  }

  const auto exported = may_be_variable ? detail::process_environment(name) : std::nullopt;
  if (!exported && !(is_plain && parts[3].matched)) {
    asked.refuse(
        fmt::format("refers to {}, which is neither a key of the file nor a variable that is set",
                    detail::quote("${" + reference + "}")),
        may_be_variable ? "export " + detail::excerpt(name) + ", or write the value out"
                        : "write the value out");
  }
  return text_of({.kind = Node::Kind::kScalar, .text = exported.value_or(parts[3])}, section, asked,
                 budget);
}

}  // namespace rankmesh::cli
