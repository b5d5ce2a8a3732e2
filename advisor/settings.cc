#include "rankmesh/advisor/settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <memory>

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/reader/document.h"
#include "rankmesh/topology/reader/pasted.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::advisor {
namespace {

using detail::Node;
using SettingsByName = std::map<std::string, Setting>;

std::string text_of(const Node& value) {
  if (value.kind == Node::Kind::kMap) return Settings::kSection;
  std::string text = value.text;
  for (const Node::Ptr& item : value.items) {
    if (&item != &value.items.front()) text += item->kind == Node::Kind::kList ? "|" : " ";
    text += text_of(*item);
  }
  return text;
}

void collect_settings(const Node& map, const std::string& prefix, const SourceLocation& origin,
                      SettingsByName& settings) {
  for (const auto& [key, value, source] : map.entries) {
    if (value->kind == Node::Kind::kNull) continue;
    const SourceLocation where = origin.line > 0
                                     ? SourceLocation{origin.file, origin.line, key->column}
                                     : SourceLocation{origin.file, key->line, key->column};
    const std::string name = prefix + detail::normalize(detail::excerpt(key->text));
    const Setting setting{detail::excerpt(key->text), text_of(*value), where};
    const auto [earlier, is_new] = settings.emplace(name, setting);
    if (!is_new && source == 0 && earlier->second.text != setting.text)
      setting.refuse("but it was given before with another value", "remove one of the two");
    if (is_new) collect_settings(*value, name + ".", origin, settings);
  }
}

}  // namespace

void Setting::refuse(const std::string& problem, const std::string& fix) const {
  throw SpecError(where, fmt::format("{} is {}, {}", key, detail::quote(text), problem), fix);
}

Settings Settings::parse(std::string_view text, const SourceLocation& where) {
  Node::Ptr root;
  detail::explain_paste_errors(text, where.file, [&] {
    root = detail::parse_document(text, where.file, /*foreign=*/true);
    if (root->kind != Node::Kind::kMap)
      throw SpecError(where, "expected a map of keys and values", "write it as {\"key\": value}");
  });
  const auto values = std::make_shared<SettingsByName>();
  collect_settings(*root, "", where, *values);
  Settings settings(
      [values](const std::string& name) {
        const auto found = values->find(name);
        return found == values->end() ? std::nullopt : std::optional(found->second);
      },
      where);
  for (const auto& [name, value] : *values) settings.names_.push_back(name);
  return settings;
}

Settings Settings::of_file(const std::filesystem::path& file) {
  return parse(detail::read_document(file), {file.string()});
}

Settings Settings::section(const std::string& name) const {
  return {[lookup = lookup_, name](const std::string& key) { return lookup(name + "." + key); },
          where_};
}

void Settings::refuse_unknown(const std::vector<std::string>& known) const {
  for (const std::string& name : names_) {
    if (std::ranges::count(known, name.substr(0, name.find('.'))) > 0) continue;
    const Setting setting = require(name);
    throw SpecError(setting.where, "unknown key " + detail::quote(setting.key),
                    detail::suggest(name, known));
  }
}

Setting Settings::require(const std::string& name) const {
  if (auto setting = find(name)) return *setting;
  throw SpecError(where_, name + " is missing", "add it");
}

std::optional<std::string> Settings::text(const std::string& name) const {
  const auto setting = find(name);
  return setting ? std::optional(setting->text) : std::nullopt;
}

std::optional<bool> Settings::boolean(const std::string& name) const {
  const auto index = choice(name, {"false", "true"});
  return index ? std::optional(*index == 1) : std::nullopt;
}

std::optional<double> Settings::number(const std::string& name) const {
  const auto setting = find(name);
  if (!setting) return std::nullopt;
  const char* const end = setting->text.data() + setting->text.size();
  double value = 0;
  const auto [stop, error] = std::from_chars(setting->text.data(), end, value);
  if (error != std::errc() || stop != end || !std::isfinite(value) || value < 0)
    setting->refuse("which is not a number of 0 or more", "write only digits and a decimal point");
  return value;
}

std::optional<double> Settings::positive(const std::string& name) const {
  const auto value = number(name);
  if (value == 0) require(name).refuse("but it must be above 0", "correct it");
  return value;
}

std::optional<int> Settings::integer(const std::string& name, int least) const {
  const auto value = number(name);
  if (!value) return std::nullopt;
  if (*value < least || *value > kMaxWorldSize || *value != std::floor(*value)) {
    require(name).refuse(
        fmt::format("which is not a whole number from {} to {}", least, kMaxWorldSize),
        "correct it");
  }
  return static_cast<int>(*value);
}

int Settings::size(const std::string& name) const {
  std::ignore = require(name);
  return integer(name).value();
}

std::optional<int> Settings::choice(const std::string& name,
                                    const std::vector<std::string>& words) const {
  const auto setting = find(name);
  if (!setting) return std::nullopt;
  const auto found = std::ranges::find(words, detail::normalize(setting->text), detail::normalize);
  if (found == words.end())
    setting->refuse("which rankmesh does not know", detail::suggest(setting->text, words));
  return static_cast<int>(found - words.begin());
}

}  // namespace rankmesh::advisor
