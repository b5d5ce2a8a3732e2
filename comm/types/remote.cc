#include "rankmesh/comm/types/remote.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmesh {

void Handler::refuse(const std::vector<std::string>& parameters, const CallArguments& arguments,
                     const std::string& why) {
  std::vector<std::string> given;
  for (const Value& value : arguments.positional) given.push_back(detail::kind_of(value));
  for (const auto& [name, value] : arguments.keywords)
    given.push_back(name + "=" + detail::kind_of(value));
  throw ArgumentError(fmt::format("it takes ({}), but was called with ({}){}",
                                  fmt::join(parameters, ", "), fmt::join(given, ", "), why));
}

}  // namespace rankmesh
