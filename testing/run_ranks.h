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

/// Makes a rank die or stall just before it makes a call. On that rank the call throws
/// AbortedError, and whatever the rank does afterwards is ignored. If none of a rank's faults is
/// ever triggered, run_ranks() throws ArgumentError.
struct Fault {
  enum class Kind : std::uint8_t {
    kDie,    ///< The ranks that need it get a PeerError.
    kStall,  ///< The ranks that need it get a TimeoutError, as soon as no rank can make progress.
  };

  Kind kind = Kind::kDie;
  /// The number that the rank has at the start. Spares are numbered after the ranks.
  int rank = 0;
  /// The name of the group in which the call is made. An empty name matches any.
  std::string group;
  /// The operation, such as "all_reduce". An empty name matches any. It can also be one of these
  /// steps, for which `group` is ignored: "connect", "suspend", "resume", "commit_step", "regroup",
  /// "shrink", or "close", which happens when the body returns.
  std::string operation;
  /// Which of the rank's matching calls triggers the fault, counting from 1.
  int occurrence = 1;
};

/// The options of run_ranks().
struct RunOptions {
  /// The number of ranks, if the spec leaves it open.
  std::optional<int> world_size;
  /// If this is set, each rank's calls are delayed at random, in a different way for each seed.
  /// $RANKMESH_SEED overrides it.
  std::optional<std::uint32_t> seed;
  /// The name of each rank's host, followed by that of each spare's. By default the ranks are
  /// placed by `cluster.ranks_per_node`, or else all share one host.
  std::vector<std::string> hosts;
  /// The faults to inject.
  std::vector<Fault> faults;
  /// The NVLink domain for each entry of `hosts`. By default each host is a domain of its own.
  std::vector<std::string> domains;
};

/// Thrown by run_ranks() if the body threw on some rank. The message names the rank and the seed.
class RankError : public Error {
 public:
  RankError(const std::string& message, GlobalRank rank, std::exception_ptr cause)
      : Error(message), rank_(rank), cause_(std::move(cause)) {}

  /// Returns the rank on which the body threw.
  [[nodiscard]] GlobalRank rank() const { return rank_; }
  /// Returns the exception that the body threw.
  [[nodiscard]] std::exception_ptr cause() const { return cause_; }

 private:
  GlobalRank rank_;
  std::exception_ptr cause_;
};

/// Thrown by run_ranks() if no rank can make progress. The message shows which rank waits for
/// which.
class DeadlockError : public CommunicationError {
 public:
  using CommunicationError::CommunicationError;
};

namespace detail {

/// The code that each rank runs. `label` names the rank and the seed.
using RankBody = std::function<void(ProcessGroupCollection& pgs, const std::string& label)>;
/// Implements run_ranks(), and returns the number of ranks that the job started with. It polls
/// `interrupted`, and ends the run with AbortedError if that returns true.
int run_in_process(const Spec& spec, const RankBody& body, const RunOptions& options,
                   const std::function<bool()>& interrupted = {});

}  // namespace detail

/// Runs `body(pgs)` once for every rank of the spec, each on its own thread, and returns when all
/// have finished. Each rank gets a real collection on the CPU, with the mismatch check turned on.
/// No socket is opened.
///
/// If a rank throws or the ranks deadlock, the other ranks are released, and RankError or
/// DeadlockError is thrown once all have ended. Invalid options cause an ArgumentError. If
/// GoogleTest is included, a failed assertion also names its rank.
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

/// Does the same, given the text of a spec.
template <typename Body>
void run_ranks(std::string_view spec, Body body, const RunOptions& options = {},
               std::source_location where = std::source_location::current()) {
  run_ranks(parse_spec(spec), std::move(body), options, where);
}

}  // namespace rankmesh
