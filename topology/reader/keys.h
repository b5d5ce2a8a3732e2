#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "rankmesh/topology/reader/field.h"
#include "rankmesh/topology/reader/value_type.h"

/// The pieces from which the tables of a spec's keys are made. Each reads a value and also tells
/// its form, so the reader and the schema cannot drift apart.
namespace rankmesh::detail {

template <typename T>
struct Parser {
  ValueType type;
  std::function<T(const Field&)> parse;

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
Parser<Duration> as_minutes();

/// The words are in the order of the enumerators.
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

/// A parser that knows where its result goes.
struct ValueReader {
  ValueType type;
  std::function<void(const Field&)> read;
};

template <typename Target, typename T>
ValueReader into(Target& target, Parser<T> parser) {
  return {std::move(parser.type), [&target, parse = std::move(parser.parse)](const Field& field) {
            target = parse(field);
          }};
}

struct Key {
  std::string name;
  ValueReader value;
  std::vector<std::string> synonyms;
  /// The key whose value it gives in another form. A map may hold only one of the two.
  std::optional<std::string> in_place_of;
  bool is_required = false;

  [[nodiscard]] bool is_spelled(const std::string& spelling) const;
};
using Keys = std::vector<Key>;

/// The fix for an unknown key, from one who may know where it belongs. `usual` names the nearest.
using UnknownKeyAdvice =
    std::function<std::string(const std::string& key, const std::string& usual)>;

/// A map of these keys and no others.
ValueReader section(Keys keys, UnknownKeyAdvice advice = {});

/// A map whose keys are the user's own. Each adds an item with that `name` to the list, which the
/// Value from `value_of(item)` fills. `canonical` says which spellings are one name.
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
