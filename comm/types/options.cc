#include "rankmesh/comm/types/options.h"

#include <algorithm>
#include <array>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/error.h"

namespace rankmesh {
namespace {

constexpr std::array<std::string_view, 8> kNames = {"sum", "product", "min", "max",
                                                    "avg", "band",    "bor", "bxor"};

ReduceOp::Kind kind_named(std::string_view name) {
  const auto* const found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    throw ArgumentError("there is no reduction " + detail::quote(name) + "; " +
                        detail::suggest(name, {kNames.begin(), kNames.end()}));
  }
  return static_cast<ReduceOp::Kind>(found - kNames.begin());
}

}  // namespace

ReduceOp::ReduceOp(std::string_view name) : kind_(kind_named(name)) {}

std::string_view ReduceOp::name() const {
  return kNames.at(kind_);
}

std::ostream& operator<<(std::ostream& out, ReduceOp op) {
  return out << op.name();
}

}  // namespace rankmesh
