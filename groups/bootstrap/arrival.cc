#include "rankmesh/groups/bootstrap/arrival.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/control/describe.h"

namespace rankmesh::detail {
namespace {

constexpr std::size_t kMostShown = 8;

void find_duplicates(const std::vector<Arrival>& arrivals, std::vector<std::string>& conflicts) {
  std::map<int, std::vector<std::string>> claims;
  for (const Arrival& arrival : arrivals)
    claims[arrival.rank].push_back(fmt::format("pid {} on {}", arrival.pid, arrival.host));
  for (auto& [rank, processes] : claims) {
    const std::size_t count = processes.size();
    processes.resize(std::min(count, kMostShown));
    if (count > 1) {
      conflicts.push_back(
          fmt::format("duplicate rank: {} processes claim to be rank {} ({}); is RANK exported by "
                      "hand, or do two jobs share MASTER_PORT?",
                      count, rank, fmt::join(processes, ", ")));
    }
  }
}

void find_differences(const std::vector<Arrival>& arrivals,
                      const std::function<Settings(const std::string&)>& settings_of,
                      std::vector<std::string>& conflicts) {
  constexpr std::size_t kLongestValue = 80;
  std::map<std::string, std::set<int>> by_fingerprint;
  for (const Arrival& arrival : arrivals) by_fingerprint[arrival.fingerprint].insert(arrival.rank);
  if (by_fingerprint.size() < 2) return;

  std::map<std::string, Settings> settings;
  std::set<std::string> keys;
  for (const auto& [fingerprint, ranks] : by_fingerprint) {
    for (const auto& [key, value] : settings[fingerprint] = settings_of(fingerprint))
      keys.insert(key);
  }
  for (const std::string& key : keys) {
    std::map<std::string, std::set<int>> by_value;
    for (const auto& [fingerprint, ranks] : by_fingerprint) {
      by_value[settings[fingerprint].try_emplace(key, "unset").first->second].insert(ranks.begin(),
                                                                                     ranks.end());
    }
    if (by_value.size() < 2) continue;
    std::vector<std::string> variants;
    for (const auto& [value, ranks] : by_value) {
      if (variants.size() < kMostShown)
        variants.push_back(
            fmt::format("{} on {}", value.substr(0, kLongestValue), name_ranks(ranks)));
    }
    conflicts.push_back(
        fmt::format("the specs differ: {} is {}", key, fmt::join(variants, ", but ")));
  }
}

}  // namespace

std::set<int> absent_ranks(const std::vector<Arrival>& arrivals) {
  const int world_size = std::ranges::max(arrivals, {}, &Arrival::world_size).world_size;
  std::set<int> absent;
  for (int rank = 0; rank < world_size; ++rank) absent.insert(absent.end(), rank);
  for (const Arrival& arrival : arrivals) absent.erase(arrival.rank);
  return absent;
}

std::vector<std::string> find_conflicts(
    const std::vector<Arrival>& arrivals,
    const std::function<Settings(const std::string&)>& settings_of) {
  std::vector<std::string> conflicts;
  find_duplicates(arrivals, conflicts);
  find_differences(arrivals, settings_of, conflicts);
  if (arrivals[0].needs_host && std::ranges::count(arrivals, 0, &Arrival::rank) > 0 &&
      std::ranges::none_of(arrivals, &Arrival::hosts_store))
    conflicts.emplace_back("another job hosts the store; choose another MASTER_PORT");
  conflicts.resize(std::min(conflicts.size(), 2 * kMostShown));
  return conflicts;
}

}  // namespace rankmesh::detail
