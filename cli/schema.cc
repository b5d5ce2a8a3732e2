#include "rankmesh/cli/schema.h"

#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rankmesh/topology/reader/value_type.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::cli {
namespace {

using detail::ValueType;
using Schema = nlohmann::ordered_json;

constexpr const char* kNumberPattern = R"((\d+\.?\d*|\.\d+))";
constexpr const char* kUnitPattern = "(ms|s|secs?|seconds?|m|mins?|minutes?|h|hr|hours?|d|days?)";

class SchemaWriter {
 public:
  Schema document(const ValueType& type) {
    Schema schema = {{"$schema", "http://json-schema.org/draft-07/schema#"},
                     {"title", "rankmesh mesh spec"}};
    schema.update(of(type));
    schema["type"] = {"object", "null"};
    schema["patternProperties"] = {{"^x-", Schema::object()}};
    schema["definitions"] = definitions_;
    return schema;
  }

 private:
  /// Adds a scalar type to the schema's definitions, so that it is written only once, and returns a
  /// reference to it.
  Schema named(const std::string& name, const Schema& definition) {
    definitions_[name] = definition;
    return {{"$ref", "#/definitions/" + name}};
  }

  /// Numbers may be quoted.
  static Schema whole_number(int least, const std::string& or_words = "") {
    return {{"type", {"integer", "string"}},
            {"minimum", least},
            {"maximum", kMaxWorldSize},
            {"pattern", fmt::format(R"(^({}\d*{})$)", least > 0 ? "0*[1-9]" : R"(\d)", or_words)}};
  }

  static Schema any_of(const std::vector<Schema>& choices) { return {{"anyOf", choices}}; }

  /// A key whose value is null counts as left out.
  Schema nullable(const ValueType& type) {
    Schema null = {{"type", "null"}};
    if (type.kind == ValueType::Kind::kAnyOf && type.parts.empty()) return null;
    Schema strict = of(type);
    if (type.is_required) return strict;
    if (!strict.contains("$ref")) return any_of({strict, null});
    const std::string target = strict["$ref"];
    return named(target.substr(target.rfind('/') + 1) + "OrNull", any_of({strict, null}));
  }

  Schema section(const ValueType& type) {
    Schema schema = {{"type", "object"}, {"additionalProperties", false}};
    for (const ValueType& key : type.parts) {
      for (const std::string& spelling : key.spellings) {
        Schema& property = schema["properties"][spelling] = nullable(key);
        if (spelling != key.spellings[0])
          property["description"] = "The same as " + key.spellings[0];
      }
      if (key.is_required) schema["required"].push_back(key.spellings[0]);
    }
    return schema;
  }

  Schema of(const ValueType& type) {
    using enum ValueType::Kind;
    switch (type.kind) {
      case kInteger:
        return named(fmt::format("from{}", type.least), whole_number(type.least));
      case kConstant:
        return {{"enum", {type.least, std::to_string(type.least)}}};
      case kSizeOrAuto:
        return named("sizeOrAuto", any_of({whole_number(1, "|-1"), {{"enum", {"auto", -1}}}}));
      case kBoolean:
        return named("flag", {{"enum", {true, false, "true", "false", "yes", "no", "on", "off"}}});
      case kText:
        return named("text", {{"type", {"string", "number", "boolean"}}, {"pattern", R"(\S)"}});
      case kDuration:
        return named("duration",
                     {{"type", "string"},
                      {"pattern", fmt::format("^({} *{} *)+$", kNumberPattern, kUnitPattern)}});
      case kMinutes:
        return any_of({of({kDuration}),
                       {{"type", {"number", "string"}},
                        {"exclusiveMinimum", 0},
                        {"pattern", fmt::format("^{}$", kNumberPattern)}}});
      case kChoice:
        return {{"enum", type.words}};
      case kList:
        return any_of({of({.kind = kBracketedList, .parts = type.parts}), of({kText})});
      case kBracketedList:
        return {{"type", "array"}, {"items", of(type.parts[0])}};
      case kSection:
        return section(type);
      case kEntries:
        return {{"type", "object"}, {"additionalProperties", nullable(type.parts[0])}};
      case kAnyOf:
        break;
    }
    std::vector<Schema> choices;
    for (const ValueType& part : type.parts) choices.push_back(of(part));
    return any_of(choices);
  }

  std::map<std::string, Schema> definitions_;
};

}  // namespace

std::string spec_schema() {
  return SchemaWriter().document(detail::spec_value_type()).dump(1);
}

}  // namespace rankmesh::cli
