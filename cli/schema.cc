#include "rankmesh/cli/schema.h"

#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rankmesh/topology/reader/reader.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::cli {
namespace {

using detail::Form;
using Schema = nlohmann::ordered_json;

constexpr const char* kNumberPattern = R"((\d+\.?\d*|\.\d+))";
constexpr const char* kUnitPattern = "(ms|s|secs?|seconds?|m|mins?|minutes?|h|hr|hours?|d|days?)";

class SchemaWriter {
 public:
  Schema document(const Form& form) {
    Schema schema = {{"$schema", "http://json-schema.org/draft-07/schema#"},
                     {"title", "rankmesh mesh spec"}};
    schema.update(of(form));
    schema["type"] = {"object", "null"};
    schema["patternProperties"] = {{"^x-", Schema::object()}};
    schema["definitions"] = definitions_;
    return schema;
  }

 private:
  /// The few forms of single values are written once each.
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

  static Schema duration() {
    return {{"type", "string"},
            {"pattern", fmt::format("^({} *{} *)+$", kNumberPattern, kUnitPattern)}};
  }

  static Schema any_of(const std::vector<Schema>& choices) { return {{"anyOf", choices}}; }

  /// A key whose value is null counts as left out.
  Schema nullable(const Form& form) {
    Schema null = {{"type", "null"}};
    if (form.kind == Form::Kind::kAnyOf && form.parts.empty()) return null;
    Schema strict = of(form);
    if (form.is_required) return strict;
    if (!strict.contains("$ref")) return any_of({strict, null});
    const std::string target = strict["$ref"];
    return named(target.substr(target.rfind('/') + 1) + "OrNull", any_of({strict, null}));
  }

  Schema section(const Form& form) {
    Schema schema = {{"type", "object"}, {"additionalProperties", false}};
    for (const Form& key : form.parts) {
      for (const std::string& spelling : key.spellings) {
        Schema& property = schema["properties"][spelling] = nullable(key);
        if (spelling != key.spellings[0])
          property["description"] = "The same as " + key.spellings[0];
      }
      if (key.is_required) schema["required"].push_back(key.spellings[0]);
    }
    return schema;
  }

  Schema of(const Form& form) {
    using enum Form::Kind;
    switch (form.kind) {
      case kInteger:
        return named(fmt::format("from{}", form.least), whole_number(form.least));
      case kConstant:
        return {{"enum", {form.least, std::to_string(form.least)}}};
      case kSizeOrAuto:
        return named("sizeOrAuto", any_of({whole_number(1, "|-1"), {{"enum", {"auto", -1}}}}));
      case kBoolean:
        return named("flag", {{"enum", {true, false, "true", "false", "yes", "no", "on", "off"}}});
      case kText:
        return named("text", {{"type", {"string", "number", "boolean"}}, {"pattern", R"(\S)"}});
      case kDuration:
        return named("duration", duration());
      case kMinutes:
        return any_of({of({kDuration}),
                       {{"type", {"number", "string"}},
                        {"exclusiveMinimum", 0},
                        {"pattern", fmt::format("^{}$", kNumberPattern)}}});
      case kChoice:
        return {{"enum", form.words}};
      case kList:
        return any_of({of({.kind = kBracketedList, .parts = form.parts}), of({kText})});
      case kBracketedList:
        return {{"type", "array"}, {"items", of(form.parts[0])}};
      case kSection:
        return section(form);
      case kEntries:
        return {{"type", "object"}, {"additionalProperties", nullable(form.parts[0])}};
      case kAnyOf:
        break;
    }
    std::vector<Schema> choices;
    choices.reserve(form.parts.size());
    for (const Form& part : form.parts) choices.push_back(of(part));
    return any_of(choices);
  }

  std::map<std::string, Schema> definitions_;
};

}  // namespace

std::string spec_schema() {
  return SchemaWriter().document(detail::form_of_a_spec()).dump(1);
}

}  // namespace rankmesh::cli
