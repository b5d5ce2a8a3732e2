#include "rankmesh/topology/spec/factor.h"

#include <algorithm>
#include <cstdint>
#include <ranges>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmesh::detail {

std::string Factor::text() const {
  return fmt::format("{} {} ({})", name, value, origin);
}

Factor factor_at(const Spec& spec, const std::string& path, std::optional<int> value,
                 const std::string& origin) {
  const std::string section = path.starts_with("mesh.axes.") ? "mesh.axes." : "mesh.";
  Factor factor{path.starts_with(section) ? path.substr(section.size()) : path, value.value_or(1),
                value ? origin : "defaulted", path};
  if (factor.value < 1 || factor.value > kMaxWorldSize) {
    throw SpecError(spec.where(path), factor.text() + " is out of range",
                    fmt::format("use a size from 1 to {}", kMaxWorldSize));
  }
  return factor;
}

std::optional<Factor> known_world(const Spec& spec, std::optional<int> launched, bool is_named) {
  const std::string path = is_named ? "mesh.size" : "world_size";
  if (!spec.world_size) {
    if (!launched) return std::nullopt;
    return factor_at(spec, path, launched, is_named ? "the rest of the world" : "the job's");
  }
  Factor world = factor_at(spec, path, spec.world_size);
  if (launched.value_or(world.value) == world.value) return world;
  throw SpecError(spec.where(path),
                  fmt::format("the spec has {}, but the job has {} ranks", world.text(), *launched),
                  fmt::format("start {} ranks, or leave world_size out", world.value));
}

int Product::value() const {
  std::int64_t product = 1;
  for (const Factor& factor : factors_)
    product = std::min<std::int64_t>(product * factor.value, kMaxWorldSize + 1);
  return static_cast<int>(product);
}

std::string Product::text() const {
  return fmt::format("{} {} {}", fmt::join(std::views::transform(factors_, &Factor::text), " x "),
                     value() > kMaxWorldSize ? '>' : '=', std::min(value(), kMaxWorldSize));
}

std::string Product::names() const {
  return fmt::format("{}", fmt::join(std::views::transform(factors_, &Factor::name), " x "));
}

const Factor& Product::factor_to_blame(int whole) const {
  const Factor* last = &factors_.front();
  for (const Factor& factor : factors_) {
    if (factor.given() && whole % factor.value != 0) return factor;
    if (factor.given() && factor.value > 1) last = &factor;
  }
  return *last;
}

std::optional<int> Product::largest_fitting_value(const Factor& factor, int whole) const {
  std::vector<Factor> others = factors_;
  std::erase_if(others, [&](const Factor& other) { return other.name == factor.name; });
  const int rest = Product(std::move(others)).value();
  if (whole % rest != 0) return std::nullopt;
  int value = std::min(factor.value, whole / rest);
  while (whole / rest % value != 0) --value;
  return value;
}

}  // namespace rankmesh::detail
