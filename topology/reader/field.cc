#include "rankmesh/topology/reader/field.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <regex>

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::detail {
namespace {

/// Longer text is refused before it is matched, because std::regex recurses once for each
/// character. No real number or duration is this long.
constexpr std::size_t kLongestNumber = 64;

std::string trim(const std::string& text) {
  const auto first = text.find_first_not_of(" \t\r\n");
  return first == std::string::npos
             ? ""
             : text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

std::optional<Duration> unit_named(const std::string& name) {
  using namespace std::chrono_literals;
  static const std::map<std::string, Duration> kUnits = {
      {"ms", 1ms},       {"s", 1s},    {"sec", 1s},   {"secs", 1s},   {"second", 1s},
      {"seconds", 1s},   {"m", 1min},  {"min", 1min}, {"mins", 1min}, {"minute", 1min},
      {"minutes", 1min}, {"h", 1h},    {"hr", 1h},    {"hour", 1h},   {"hours", 1h},
      {"d", 24h},        {"day", 24h}, {"days", 24h}};
  const auto found = kUnits.find(normalize(name));
  return found == kUnits.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

Field::Field(Node::Ptr root, const std::string& file, Spec& spec, std::string path)
    : node_(std::move(root)), file_(&file), spec_(&spec), path_(std::move(path)) {
  spec.locations[""] = location(*node_);
}

bool Field::is_auto() const {
  const std::string word = trim(node_->text);
  return word == "-1" || (!word.starts_with('-') && normalize(word) == "auto");
}

bool Field::is_merged() const {
  return !node_->entries.empty() && node_->entries.back().source > 0;
}

std::optional<Field> Field::find(const std::string& key) const {
  const auto found = std::ranges::find(
      node_->entries, key, [](const Node::Entry& entry) { return normalize(entry.key->text); });
  if (found == node_->entries.end() || found->value->kind == Node::Kind::kNull) return std::nullopt;
  return child(found->value, key);
}

std::string Field::text() const {
  if (node_->kind != Node::Kind::kScalar || trim(node_->text).empty()) {
    expected("a single value", "write one, or leave the key out");
  }
  return trim(node_->text);
}

bool Field::boolean() const {
  const std::string word = normalize(text());
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  expected("true or false", "write one of the two");
}

int Field::integer(int least) const {
  // Spreadsheets and JSON writers turn 8 into 8.0. Three zeros may be a thousands separator.
  static const std::regex kWholeNumber(R"(\+?(-?\d+(_\d+)*)(\.0{1,2})?)");
  const std::string word = trim(node_->text);
  std::smatch match;
  if (word.size() > kLongestNumber || !std::regex_match(word, match, kWholeNumber)) {
    expected("a whole number", fmt::format("write a decimal number, {} or more", least));
  }
  std::string digits = match[1];
  std::erase(digits, '_');
  int value = 0;
  const bool fits =
      std::from_chars(digits.data(), digits.data() + digits.size(), value).ec == std::errc();
  if (fits ? value < least : digits.starts_with('-')) {
    expected(fmt::format("at least {}", least), fmt::format("write {} or more", least));
  }
  if (!fits || value > kMaxWorldSize) {
    expected(fmt::format("at most {}", kMaxWorldSize),
             "write a smaller number; the limit is 2^24 ranks");
  }
  return value;
}

int Field::quotient(const std::string& what, int divisor) const {
  const int whole = integer(1);
  if (whole % divisor != 0) {
    fail(fmt::format("{} is {}, which is not a multiple of {} {}",
                     spelling_.empty() ? name() : spelling_, whole, what, divisor),
         fmt::format("it includes the shards of {0}, so use a multiple of {1}", what, divisor));
  }
  return whole / divisor;
}

Duration Field::duration(std::optional<Duration> bare_unit) const {
  static const std::regex kTerm(R"(^(\d+(?:\.\d*)?|\.\d+) *([A-Za-z]*) *)");
  std::string rest = text();
  double milliseconds = 0;
  for (std::smatch term; !rest.empty(); rest = term.suffix()) {
    const bool matched = rest.size() <= kLongestNumber && std::regex_search(rest, term, kTerm);
    const bool bare = matched && term.str(1) == text();
    const auto unit = bare ? bare_unit : unit_named(matched ? term.str(2) : "");
    if (!unit) expected("a duration with its unit", "write, for example, 500ms, 30s, 10m or 1h");
    double count = 0;
    const std::string number = term[1];
    std::from_chars(number.data(), number.data() + number.size(), count);
    milliseconds += count * static_cast<double>(unit->count());
  }
  if (milliseconds < 1 || milliseconds > static_cast<double>(kMaxTimeout.count())) {
    expected("from 1ms to " + format_duration(kMaxTimeout), "write a duration in that range");
  }
  return Duration(std::llround(milliseconds));
}

int Field::choice(const std::vector<std::string>& words) const {
  const auto found = std::ranges::find(words, normalize(text()));
  if (found == words.end()) {
    fail(fmt::format("{} cannot be {}", name(), quote(text())), suggest(text(), words));
  }
  return static_cast<int>(found - words.begin());
}

std::vector<Field> Field::list(const std::string& separators) const {
  if (node_->kind == Node::Kind::kMap) expected("a list", "write [first, second]");
  std::vector<Field> items;
  const auto append = [&](Node::Ptr item) {
    items.push_back(child(std::move(item), std::to_string(items.size())));
  };
  if (node_->kind == Node::Kind::kList) {
    std::ranges::for_each(node_->items, append);
    return items;
  }
  const std::string words = text();
  const std::string gaps = "[], \t\r\n" + separators;
  Node word = *node_;  // Errors about a word point at the whole scalar.
  for (auto start = words.find_first_not_of(gaps); start != std::string::npos;) {
    const auto end = words.find_first_of(gaps, start);
    word.text = words.substr(start, end - start);
    append(std::make_shared<const Node>(word));
    start = words.find_first_not_of(gaps, end);
  }
  return items;
}

void Field::read_entries(const std::function<std::string(const Node& key)>& canonical,
                         const std::function<void(const std::string&, const Field&)>& read) const {
  if (node_->kind == Node::Kind::kNull) return;
  if (node_->kind != Node::Kind::kMap) {
    expected("a map of keys", "write `key: value`, with a space after the colon");
  }
  std::map<std::string, const Node::Entry*> seen;
  for (const Node::Entry& entry : node_->entries) {
    // As in Compose files, a top-level `x-` key is a place to keep anchors.
    if (path_.empty() && entry.key->text.starts_with("x-")) continue;
    const std::string key = canonical(*entry.key);
    const Node::Entry* earlier = std::exchange(seen[key], &entry);
    if (earlier != nullptr && earlier->source == entry.source) {
      throw SpecError(
          location(*entry.key),
          fmt::format("duplicate key {} in {}: line {} already has {}", quote(entry.key->text),
                      name(), earlier->key->line, quote(earlier->key->text)),
          "keep one of the two");
    }
    if (earlier != nullptr || entry.value->kind == Node::Kind::kNull) continue;
    Field value = child(entry.value, key);
    value.spelling_ = normalize(entry.key->text);
    const bool scalar = entry.value->kind == Node::Kind::kScalar;
    spec_->locations[value.path_] = location(scalar ? *entry.value : *entry.key);
    read(key, value);
  }
}

void Field::fail(const std::string& problem, const std::string& fix) const {
  throw SpecError(location(*node_), problem, fix);
}

void Field::refuse_unknown(const Node& key, const std::string& fix) const {
  throw SpecError(location(key), fmt::format("unknown key {} in {}", quote(key.text), name()), fix);
}

Field Field::child(Node::Ptr node, const std::string& name) const {
  Field field = *this;
  field.node_ = std::move(node);
  field.path_ = path_.empty() ? name : path_ + "." + name;
  return field;
}

SourceLocation Field::location(const Node& node) const {
  return node.origin ? SourceLocation{*node.origin}
                     : SourceLocation{*file_, node.line, node.column};
}

std::string Field::name() const {
  return path_.empty() ? "the spec" : excerpt(path_);
}

void Field::expected(const std::string& what, const std::string& fix) const {
  std::string found = quote(node_->text);
  if (node_->kind == Node::Kind::kNull) found = "null";
  if (is_list()) found = "a list";
  if (is_map()) found = "a map";
  fail(fmt::format("{} must be {}, not {}", name(), what, found), fix);
}

}  // namespace rankmesh::detail
