#pragma once

#include <optional>
#include <string>

#include "rankmesh/comm/control/store_client.h"
#include "rankmesh/groups/network.h"
#include "rankmesh/topology/ranks.h"

namespace rankmesh::detail {

/// A port on which a rank listens and never accepts. The kernel takes connections to it for as long
/// as the process exists, frozen or not, and refuses them afterwards. Thread-safe.
class Presence {
 public:
  Presence(const StoreClient& store, GlobalRank self, const std::string& address);
  Presence(const Presence&) = delete;
  Presence& operator=(const Presence&) = delete;
  ~Presence();

  /// False where that cannot be told, as without the store.
  [[nodiscard]] bool has_ended(GlobalRank rank) const;
  /// With both addresses, if the network does not lead from here to `rank`.
  [[nodiscard]] std::optional<std::string> why_unreachable(GlobalRank rank) const;
  /// From now on, this rank counts as ended.
  void withdraw();

 private:
  struct Knock {
    std::string address;
    int error = 0;
  };

  [[nodiscard]] Knock knock(GlobalRank rank, Duration patience) const;

  StoreClient store_;
  std::string address_;
  int descriptor_;
};

}  // namespace rankmesh::detail
