#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/mesh.h"
#include "rankmesh/topology/mesh/megatron_sizes.h"

namespace rankmesh::detail {
namespace {

struct Candidate {
  MeshSpec mesh;
  std::vector<std::string> changes;
  /// The sum of the logarithms of the changes' ratios, plus a small penalty for each change.
  double distance = 0;
};

/// The divisors of `world` on either side of `value`.
std::vector<int> divisors_near(int world, int value) {
  constexpr int kOnEachSide = 3;
  std::vector<int> all;
  for (int low = 1; low * low <= world; ++low) {
    if (world % low == 0) all.insert(all.end(), {low, world / low});
  }
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  const std::ptrdiff_t middle = std::ranges::lower_bound(all, value) - all.begin();
  return {all.begin() + std::max<std::ptrdiff_t>(middle - kOnEachSide, 0),
          all.begin() + std::min(middle + kOnEachSide, std::ssize(all))};
}

void vary(std::vector<Candidate>& candidates, const char* key, std::optional<int> MeshSpec::* size,
          int value, int world) {
  constexpr double kPerChange = 0.25;
  constexpr std::size_t kMostVaried = 2500;  // a limit that keeps the error quick
  std::ranges::stable_sort(candidates, {}, &Candidate::distance);
  const std::size_t unchanged = std::min(candidates.size(), kMostVaried);
  for (const int other : divisors_near(world, value)) {
    for (std::size_t i = 0; i < unchanged && other != value; ++i) {
      Candidate changed = candidates[i];
      changed.mesh.*size = other;
      changed.changes.push_back(fmt::format("{}: {}", key, other));
      changed.distance += kPerChange + std::abs(std::log(static_cast<double>(other) / value));
      candidates.push_back(std::move(changed));
    }
  }
}

/// Must be false for any sizes that Mesh refuses for not dividing the world, because that error
/// would call nearest_sizes() again.
bool divides(const MeshSpec& mesh, int world) {
  const std::optional<int> etp = mesh.etp ? mesh.etp : mesh.tp;
  for (const auto& grid : {std::array{mesh.tp, mesh.cp, mesh.gtp, mesh.pp},
                           std::array{etp, mesh.ep, mesh.egtp, mesh.pp}}) {
    int rest = world;
    for (const std::optional<int>& size : grid) {
      if (rest % size.value_or(1) != 0) return false;
      rest /= size.value_or(1);
    }
  }
  return true;
}

}  // namespace

std::vector<std::string> nearest_sizes(const Spec& spec, int world) {
  constexpr std::size_t kMostListed = 3;
  constexpr std::array kSizes = {
      std::pair{"tp", &MeshSpec::tp},   std::pair{"cp", &MeshSpec::cp},
      std::pair{"pp", &MeshSpec::pp},   std::pair{"ep", &MeshSpec::ep},
      std::pair{"gtp", &MeshSpec::gtp}, std::pair{"egtp", &MeshSpec::egtp}};
  const MeshSpec& given = spec.mesh;
  // Candidates hold only the sizes, since the mesh's lists may be long. The lists are added back
  // before a candidate is validated.
  std::vector<Candidate> candidates = {{{.tp = given.tp,
                                         .cp = given.cp,
                                         .pp = given.pp,
                                         .ep = given.ep,
                                         .etp = given.etp,
                                         .gtp = given.gtp,
                                         .egtp = given.egtp}}};
  for (const auto& [key, size] : kSizes) {
    if (given.*size) vary(candidates, key, size, *(given.*size), world);
  }
  if (given.ep || given.etp)
    vary(candidates, "etp", &MeshSpec::etp, given.etp.value_or(given.tp.value_or(1)), world);
  std::erase_if(candidates, [&](const Candidate& each) { return !divides(each.mesh, world); });
  std::ranges::stable_sort(candidates, {}, &Candidate::distance);

  std::vector<std::string> found;
  Spec changed{.mesh = given};
  changed.mesh.dp.reset();
  for (Candidate& candidate : candidates) {
    for (const auto& [key, size] : kSizes) changed.mesh.*size = candidate.mesh.*size;
    changed.mesh.etp = candidate.mesh.etp;
    try {
      const int dp = Mesh(changed, world).sizes().dp;
      if (given.dp.value_or(dp) != dp) candidate.changes.push_back(fmt::format("dp: {}", dp));
      found.push_back(fmt::format("{{{}}}", fmt::join(candidate.changes, ", ")));
    } catch (const SpecError&) {
      continue;
    }
    if (found.size() == kMostListed) break;
  }
  return found;
}

}  // namespace rankmesh::detail
