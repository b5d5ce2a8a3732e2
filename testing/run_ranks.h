#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "rankmesh/groups/process_group_collection.h"

namespace testing {
class ScopedTrace;
}  // namespace testing

namespace rankmesh {

/// Makes a rank die or stall as it is about to make a call. That call throws AbortedError on it,
/// and what it does afterwards counts for nothing.
struct Fault {
  enum class Kind : std::uint8_t {
    kDie,    ///< ranks that need it get a PeerError
    kStall,  ///< they get a TimeoutError, as soon as nothing else can go on
  };

  Kind kind = Kind::kDie;
  int rank = 0;       ///< as at the start; the spares follow the ranks
  std::string group;  ///< empty for any
  /// Such as "all_reduce", or empty for any. It can also be a step, whatever the group: "connect",
  /// "suspend", "resume", "commit_step", "regroup", "shrink", or "close" as the body returns.
  std::string operation;
  int occurrence = 1;  ///< which of the rank's calls that match
};

struct RunOptions {
  std::optional<int> world_size;  ///< where the spec leaves it open
  /// Delays each rank's calls at random, differently for each seed. $RANKMESH_SEED replaces it.
  std::optional<std::uint32_t> seed;
  /// Each rank's host, and then each spare's. By default `cluster.ranks_per_node` places them, or
  /// all share one.
  std::vector<std::string> hosts;
  std::vector<Fault> faults;
  /// With `hosts`, each rank's NVLink domain. By default that is its host.
  std::vector<std::string> domains;
};

/// A rank's body threw. The message names the rank and the seed.
class RankError : public Error {
 public:
  RankError(const std::string& message, GlobalRank rank, std::exception_ptr cause)
      : Error(message), rank_(rank), cause_(std::move(cause)) {}

  [[nodiscard]] GlobalRank rank() const { return rank_; }
  [[nodiscard]] std::exception_ptr cause() const { return cause_; }

 private:
  GlobalRank rank_;
  std::exception_ptr cause_;
};

/// No rank can go on. The message shows who waits for whom.
class DeadlockError : public CommunicationError {
 public:
  using CommunicationError::CommunicationError;
};

namespace detail {

/// `label` names the rank and the seed. `interrupted` is asked now and then, and ends the run.
/// Returns how many ranks there were at first.
using RankBody = std::function<void(ProcessGroupCollection& pgs, const std::string& label)>;
int run_in_process(const Spec& spec, const RankBody& body, const RunOptions& options,
                   const std::function<bool()>& interrupted = {});

}  // namespace detail

/// Runs `body(pgs)` for every rank of the spec, each on a thread with a real collection on the CPU,
/// and with the mismatch check on. No socket is opened. The first exception or a deadlock releases
/// the other ranks, and is thrown once all have ended.
///
/// Where GoogleTest is included, a failed assertion names its rank too.
template <typename Body, typename Trace = ::testing::ScopedTrace>
void run_ranks(const Spec& spec, Body body, const RunOptions& options = {},
               [[maybe_unused]] std::source_location where = std::source_location::current()) {
  const auto labelled = [&](ProcessGroupCollection& pgs,
                            [[maybe_unused]] const std::string& label) {
    if constexpr (requires { sizeof(Trace); }) {
      const Trace trace(where.file_name(), static_cast<int>(where.line()), label);
      body(pgs);
    } else {
      body(pgs);
    }
  };
  detail::run_in_process(spec, labelled, options);
}

/// The same from the spec's text.
template <typename Body>
void run_ranks(std::string_view spec, Body body, const RunOptions& options = {},
               std::source_location where = std::source_location::current()) {
  run_ranks(parse_spec(spec), std::move(body), options, where);
}

}  // namespace rankmesh
