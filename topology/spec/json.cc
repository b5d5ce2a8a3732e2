#include "rankmesh/topology/spec/json.h"

#include <algorithm>
#include <regex>
#include <sstream>
#include <string>

#include <nlohmann/json.hpp>
#include <yaml-cpp/emitterstyle.h>
#include <yaml-cpp/mark.h>

namespace rankmesh::detail {
namespace {

/// JSON allows half a surrogate pair, which Python writes for a file name that is not UTF-8.
/// nlohmann does not, so such an escape becomes that of the replacement character.
std::string without_lone_surrogates(std::string_view json) {
  static const std::regex kSurrogates(R"((\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f][\da-f]{2})",
                                      std::regex::icase);
  std::string text(json.substr(json.starts_with("\ufeff") ? 3 : 0));
  for (auto at = text.find('\\'); at != std::string::npos;) {
    std::cmatch match;
    const bool found = std::regex_search(text.c_str() + at, match, kSurrogates,
                                         std::regex_constants::match_continuous);
    if (found && !match[1].matched) std::ranges::copy(std::string_view("fffd"), &text[at + 2]);
    at = text.find('\\', at + (found ? match.length() : 2));
  }
  return text;
}

/// Passes the events of nlohmann's SAX parser on as YAML's, each with its place in the text.
class JsonEvents {
 public:
  JsonEvents(std::istringstream& in, YAML::EventHandler& handler) : in_(in), handler_(handler) {}

  bool null() {
    handler_.OnNull(next_mark(), YAML::NullAnchor);
    return true;
  }
  bool string(const std::string& text) {
    handler_.OnScalar(next_mark(), "", YAML::NullAnchor, text);
    return true;
  }
  bool key(const std::string& text) { return string(text); }
  bool boolean(bool value) { return string(value ? "true" : "false"); }
  bool number_integer(std::int64_t value) { return string(std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) { return string(std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& text) { return string(text); }

  bool start_object(std::size_t /*size*/) {
    handler_.OnMapStart(next_mark(), "", YAML::NullAnchor, YAML::EmitterStyle::Flow);
    return true;
  }
  bool end_object() {
    handler_.OnMapEnd();
    return true;
  }
  bool start_array(std::size_t /*size*/) {
    handler_.OnSequenceStart(next_mark(), "", YAML::NullAnchor, YAML::EmitterStyle::Flow);
    return true;
  }
  bool end_array() {
    handler_.OnSequenceEnd();
    return true;
  }

  // Neither occurs in valid JSON.
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  static bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                          const nlohmann::json::exception& /*error*/) {
    return false;
  }

 private:
  /// Where the token that the parser has just read begins.
  YAML::Mark next_mark() {
    const std::string_view text = in_.view();
    const auto start = static_cast<int>(text.find_first_not_of(" \t\r\n,:]}", last_end_));
    for (; mark_.pos < start; ++mark_.pos) {
      const bool ends_line = text[mark_.pos] == '\n';
      mark_.line += ends_line ? 1 : 0;
      mark_.column = ends_line ? 0 : mark_.column + 1;
    }
    last_end_ = in_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    return mark_;
  }

  std::istringstream& in_;
  YAML::EventHandler& handler_;
  YAML::Mark mark_;
  std::size_t last_end_ = 0;
};

}  // namespace

bool is_json(std::string_view text) {
  // nlohmann takes a null byte for the end of the text.
  return text.find('\0') == std::string_view::npos &&
         nlohmann::json::accept(without_lone_surrogates(text));
}

void parse_json(std::string_view text, YAML::EventHandler& handler) {
  std::istringstream in(without_lone_surrogates(text));
  JsonEvents events(in, handler);
  nlohmann::json::sax_parse(in, &events);
}

}  // namespace rankmesh::detail
