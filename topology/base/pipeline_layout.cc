#include "rankmesh/topology/base/pipeline_layout.h"

#include <regex>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::detail {

std::string unroll_pipeline_layout(const std::string& layout, const std::string& key,
                                   const SourceLocation& where) {
  constexpr std::size_t kMostLayers = 1 << 14;
  std::string text = layout;
  for (const auto& [name, letter] : {std::pair{"embedding", "E"},
                                     {"decoder", "t"},
                                     {"mtp", "m"},
                                     {"loss", "L"},
                                     {R"([\s,\\])", ""}})
    text = std::regex_replace(text, std::regex(name), letter);
  for (const std::regex& repetition :
       {std::regex(R"(\(([^)]+)\)\*(\d{1,5}))"), std::regex(R"((.)\*(\d{1,5}))")}) {
    std::string done;
    for (std::smatch match; std::regex_search(text, match, repetition); text = match.suffix()) {
      done += match.prefix();
      for (int times = std::stoi(match[2]); times > 0 && done.size() <= kMostLayers; --times)
        done += match[1];
    }
    if (text.insert(0, done).size() > kMostLayers)
      throw SpecError(where, fmt::format("{} has more than {} layers", key, kMostLayers),
                      "check its repetitions");
  }
  if (text.find_first_not_of("EtmL|") != std::string::npos)
    throw SpecError(where, key + " is " + quote(layout),
                    "write it as Megatron does, such as Et*3|(tt|)*6mL");
  return text;
}

}  // namespace rankmesh::detail
