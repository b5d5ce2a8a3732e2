#include "rankmesh/comm/torch/gloo_compat.h"

#include <algorithm>
#include <utility>

#include <ATen/ThreadLocalState.h>
#include <ATen/record_function.h>
#include <fmt/ranges.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/comm/ops/arguments.h"

namespace rankmesh::detail {
namespace {

std::string_view gloo_name_for(const Call& call) {
  if (call.route && call.route->peer == kAnyPeer) return "recvAnySource";
  if (call.operation == Operation::kAllGatherV) return "all_gather";
  return call.operation == Operation::kAllReduceFused ? "all_reduce" : name_of(call.operation);
}

/// Returns the text with which Gloo's monitored barrier would fail.
std::string gloo_message(const GroupInfo& group, const Verdict& verdict, Duration timeout,
                         bool name_all) {
  if (group.rank != 0) {
    return fmt::format(
        "Rank {} successfully reached monitoredBarrier, but received errors while waiting for "
        "send/recv from rank 0, or for another member",
        group.rank);
  }
  std::vector<int> absent;
  for (const GlobalRank culprit : verdict.culprits) {
    const auto member = group.ranks.index_of(culprit);
    if (member && (name_all || absent.empty())) absent.push_back(*member);
  }
  if (absent.empty() || timeout == Duration::zero())
    return fmt::format("Rank 0 timed out in monitoredBarrier after {} ms", timeout.count());
  return fmt::format("Rank{} {} failed to pass monitoredBarrier in {} ms", name_all ? "s" : "",
                     fmt::join(absent, ", "), timeout.count());
}

class StubGloo final : public torch_private::GlooAccess<c10d::ProcessGroupGloo> {
 public:
  StubGloo() : GlooAccess(c10::make_intrusive<c10d::HashStore>(), 0, 1, without_workers()) {
    // Report the two threads that a real group has: one for its queue, and Gloo's worker.
    disconnect(/*threads=*/2);
  }

  void setTimeout(Duration /*timeout*/) override {}

 private:
  static c10::intrusive_ptr<Options> without_workers() {
    auto options = Options::create();
    options->devices = {createDeviceForHostname("127.0.0.1")};
    options->threads = 0;
    return options;
  }
};

}  // namespace

void profile_like_gloo(Task& task) {
  const Call& call = task.call;
  if (call.on_device) return;
  auto callbacks = at::getStepCallbacksUnlessEmpty(at::RecordScope::USER_SCOPE);
  if (!callbacks) return;
  const bool shows_output = call.sent.empty() && call.operation != Operation::kScatter;
  const TensorList& shown = shows_output ? call.written : call.sent;
  const std::vector<c10::IValue> inputs(shown.begin(), shown.end());

  const auto range = std::make_shared<at::RecordFunction>(std::move(*callbacks));
  torch_private::make_async(*range);
  range->before(fmt::format("gloo:{}", gloo_name_for(call)), &inputs);
  const std::shared_ptr<void> end_range(nullptr, [range, state = at::ThreadLocalState()](void*) {
    const at::ThreadLocalStateGuard as_on_the_caller(state);
    range->end();
  });
  task.algorithm = [end_range, algorithm = std::move(task.algorithm)](PrimitiveRunner& runner) {
    return algorithm(runner);
  };
}

void monitored_barrier(GroupImpl& group, Duration timeout, bool name_all) {
  const auto reworded = [&](const CommunicationError& error) {
    return gloo_message(group, error.verdict(), timeout, name_all) + ": " + error.what();
  };
  const Duration bounded = std::clamp(timeout, Duration(1), kMaxTimeout);
  try {
    group.run(
        Task{ops::Arguments(group, Operation::kBarrier, bounded).call, [](PrimitiveRunner& runner) {
               runner.run({.kind = Primitive::Kind::kBarrier});
               return Result();
             }});
  } catch (const TimeoutError& error) {
    throw TimeoutError(reworded(error), error.verdict());
  } catch (const PeerError& error) {
    throw PeerError(reworded(error), error.verdict());
  }
}

c10::intrusive_ptr<c10d::Backend> stub_gloo() {
  static c10d::Backend* const kOnly = c10::make_intrusive<StubGloo>().release();
  return c10::intrusive_ptr<c10d::Backend>::reclaim_copy(kOnly);
}

}  // namespace rankmesh::detail
