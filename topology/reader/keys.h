#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "rankmesh/topology/reader/field.h"
#include "rankmesh/topology/reader/value_type.h"

/// The building blocks for the tables of a spec's keys. Each block both reads a value and describes
/// its type, so the reader and the JSON Schema cannot drift apart.
namespace rankmesh::detail {

/// Converts a value in a spec to a T. `parse` throws SpecError if the value is malformed.
template <typename T>
struct Parser {
  ValueType type;
  std::function<T(const Field&)> parse;

  /// Returns a parser that passes this one's result through `convert`.
  template <typename Convert>
  [[nodiscard]] auto then(Convert convert) const {
    return Parser<std::decay_t<std::invoke_result_t<Convert, T>>>{
        type, [convert, first = parse](const Field& field) { return convert(first(field)); }};
  }
};

Parser<int> as_integer(int least);
Parser<std::optional<int>> as_size_or_auto();
Parser<bool> as_boolean();
Parser<std::string> as_text();
Parser<Duration> as_duration();
/// Like as_duration(), but also accepts a number without a unit, as minutes.
Parser<Duration> as_minutes();

/// Parses one of `words`, which must be listed in the order of the enumerators.
template <typename Enum>
Parser<Enum> as_choice(const std::vector<std::string>& words) {
  return {{.kind = ValueType::Kind::kChoice, .words = words},
          [words](const Field& field) { return static_cast<Enum>(field.choice(words)); }};
}

template <typename T>
Parser<std::vector<T>> as_list(const Parser<T>& item, const std::string& separators = "") {
  return {{.kind = ValueType::Kind::kList, .parts = {item.type}}, [=](const Field& field) {
            std::vector<T> values;
            for (const Field& each : field.list(separators)) values.push_back(item.parse(each));
            return values;
          }};
}

/// A parser that stores its result.
struct ValueReader {
  ValueType type;
  std::function<void(const Field&)> read;
};

/// Returns a reader that stores the result of `parser` in `target`, which must outlive it.
template <typename Target, typename T>
ValueReader into(Target& target, Parser<T> parser) {
  return {std::move(parser.type), [&target, parse = std::move(parser.parse)](const Field& field) {
            target = parse(field);
          }};
}

/// One row of a table of keys.
struct Key {
  std::string name;
  ValueReader value;
  std::vector<std::string> synonyms;
  /// If set, this key is another way to give the value of the named key, and a map may hold only
  /// one of the two.
  std::optional<std::string> in_place_of;
  bool is_required = false;

  [[nodiscard]] bool is_spelled(const std::string& spelling) const;
};
using Keys = std::vector<Key>;

/// Returns the fix to suggest for an unknown key, for a section that may know where the key
/// belongs. `usual` is the default advice, which names the closest key.
using UnknownKeyAdvice =
    std::function<std::string(const std::string& key, const std::string& usual)>;

/// Returns a reader for a map that may have these keys and no others.
ValueReader section(Keys keys, UnknownKeyAdvice advice = {});

/// Returns a reader for a map whose keys are names that the user chose. For each entry it appends
/// an item with that `name` to `items`, and fills it in with the reader `value_of(item)`.
/// `canonical` converts each spelling of a name to one form.
template <typename Item, typename ValueOf, typename Canonical>
ValueReader entries(std::vector<Item>& items, ValueOf value_of, Canonical canonical) {
  Item unused;
  return {{.kind = ValueType::Kind::kEntries, .parts = {value_of(unused).type}},
          [&items, value_of, canonical](const Field& map) {
            map.read_entries([&](const Node& key) { return canonical(key.text); },
                             [&](const std::string& name, const Field& entry) {
                               value_of(items.emplace_back(Item{.name = name})).read(entry);
                             });
          }};
}

}  // namespace rankmesh::detail
