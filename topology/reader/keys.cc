#include "rankmesh/topology/reader/keys.h"

#include <algorithm>

#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::detail {
namespace {

const Key* key_spelled(const Keys& keys, const std::string& spelling) {
  const auto found =
      std::ranges::find_if(keys, [&](const Key& key) { return key.is_spelled(spelling); });
  return found == keys.end() ? nullptr : &*found;
}

std::string suggest_key(const Keys& keys, const std::string& written) {
  std::vector<std::string> names;
  std::vector<std::string> synonyms;
  for (const Key& key : keys) {
    if (key.in_place_of) {
      synonyms.push_back(key.name);
    } else {
      names.push_back(key.name);
    }
    synonyms.insert(synonyms.end(), key.synonyms.begin(), key.synonyms.end());
  }
  return suggest(written, names, synonyms);
}

}  // namespace

Parser<int> as_integer(int least) {
  return {{ValueType::Kind::kInteger, least},
          [least](const Field& field) { return field.integer(least); }};
}

Parser<std::optional<int>> as_size_or_auto() {
  return {{ValueType::Kind::kSizeOrAuto, 1}, [](const Field& field) {
            return field.is_auto() ? std::nullopt : std::optional(field.integer(1));
          }};
}

Parser<bool> as_boolean() {
  return {{ValueType::Kind::kBoolean}, &Field::boolean};
}

Parser<std::string> as_text() {
  return {{ValueType::Kind::kText}, &Field::text};
}

Parser<Duration> as_duration() {
  return {{ValueType::Kind::kDuration}, [](const Field& field) { return field.duration(); }};
}

Parser<Duration> as_minutes() {
  return {{ValueType::Kind::kMinutes},
          [](const Field& field) { return field.duration(std::chrono::minutes(1)); }};
}

bool Key::is_spelled(const std::string& spelling) const {
  return name == spelling || std::ranges::count(synonyms, spelling) > 0;
}

ValueReader section(Keys keys, UnknownKeyAdvice advice) {
  ValueType type{ValueType::Kind::kSection};
  for (const Key& key : keys) {
    ValueType& part = type.parts.emplace_back(key.value.type);
    part.spellings = key.synonyms;
    part.spellings.insert(part.spellings.begin(), key.name);
    part.is_required = key.is_required;
  }
  return {std::move(type), [keys = std::move(keys), advice = std::move(advice)](const Field& map) {
            const auto canonical = [&](const Node& written) {
              const std::string spelling = normalize(written.text);
              if (const Key* key = key_spelled(keys, spelling))
                return key->in_place_of.value_or(key->name);
              const std::string usual = suggest_key(keys, written.text);
              map.refuse_unknown(written, advice ? advice(spelling, usual) : usual);
            };
            map.read_entries(canonical, [&](const std::string& /*name*/, const Field& value) {
              key_spelled(keys, value.spelling())->value.read(value);
            });
          }};
}

}  // namespace rankmesh::detail
