#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace rankmesh::detail {

using Settings = std::map<std::string, std::string>;

/// What a process says about itself on arrival.
struct Arrival {
  int rank = 0;
  int world_size = 1;
  std::string fingerprint;  ///< of its settings
  std::string host;
  int pid = 0;
  std::string address;
  bool hosts_store = false;

  /// One line.
  [[nodiscard]] std::string encode() const;
  static std::vector<Arrival> decode_all(const std::string& lines);
};

/// "rank 3", or "ranks 0-2, 5".
std::string name_ranks(const std::set<int>& ranks);

/// Why these arrivals do not make a job, in lines that name the ranks.
struct Objections {
  std::vector<std::string> conflicts;  ///< duplicate ranks, and settings that differ
  std::optional<std::string> absence;
};

Objections find_objections(
    const std::vector<Arrival>& arrivals,
    const std::function<Settings(const std::string& fingerprint)>& settings_of);

}  // namespace rankmesh::detail
