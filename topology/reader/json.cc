#include "rankmesh/topology/reader/json.h"

#include <algorithm>
#include <regex>
#include <sstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <yaml-cpp/emitterstyle.h>
#include <yaml-cpp/mark.h>

namespace rankmesh::detail {
namespace {

/// Replaces each escaped surrogate pair with what `for_pair` makes of it. JSON also allows half a
/// pair, which Python writes for a file name that is not UTF-8. Neither parser takes that, so it
/// becomes the replacement character.
std::string rewrite_surrogates(std::string_view text, std::string (*for_pair)(const std::string&)) {
  static const std::regex kSurrogates(
      R"((\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2})|\\u[dD][89a-fA-F][[:xdigit:]]{2})");
  if (text.starts_with("\ufeff")) text.remove_prefix(3);
  std::string result;
  for (auto at = text.find('\\'); at != std::string_view::npos; at = text.find('\\')) {
    std::match_results<std::string_view::const_iterator> match;
    if (std::regex_search(text.begin() + at, text.end(), match, kSurrogates,
                          std::regex_constants::match_continuous)) {
      result.append(text.substr(0, at)).append(match[1].matched ? for_pair(match[1]) : "\\ufffd");
      text.remove_prefix(at + match.length());
    } else {
      result += text.substr(0, at + 2);
      text.remove_prefix(std::min(at + 2, text.size()));
    }
  }
  return result.append(text);
}

std::string without_lone_surrogates(std::string_view text) {
  return rewrite_surrogates(text, [](const std::string& pair) { return pair; });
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

std::string with_yaml_escapes(std::string_view text) {
  return rewrite_surrogates(text, [](const std::string& pair) {
    const auto bits = [&](std::size_t at) {
      return std::stoi(pair.substr(at, 4), nullptr, 16) % 0x400;
    };
    return fmt::format("\\U{:08x}", 0x10000 + (bits(2) * 0x400) + bits(8));
  });
}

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
