#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "rankmesh/comm/core/record.h"
#include "rankmesh/comm/runtime/peers.h"

namespace rankmesh::detail {

/// The ranks of one generation that have closed or died, by the last news from the job. Some waits
/// would never notice that by themselves: a group that is still connecting, and NCCL over NVLink,
/// have no socket that closes. Any thread may call update() and all(), but only the watchdog's
/// thread may call the others.
class EndedRanks {
 public:
  /// `peers` is null in a job of one rank.
  explicit EndedRanks(std::shared_ptr<Peers> peers) : peers_(std::move(peers)) {}

  void update(const Ranks& ended);
  [[nodiscard]] Ranks all();

  /// Returns whether one of them ended without doing its part in the call, which therefore can
  /// never finish.
  [[nodiscard]] bool block(const Record& call);
  /// Returns the status with which one of them closed, or nothing if it died.
  const std::optional<RankStatus>& last_status(GlobalRank rank);

 private:
  std::shared_ptr<Peers> peers_;
  std::mutex mutex_;
  Ranks ended_;
  std::map<GlobalRank, std::optional<RankStatus>> last_statuses_;
};

}  // namespace rankmesh::detail
