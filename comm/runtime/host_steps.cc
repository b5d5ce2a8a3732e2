#include "rankmesh/comm/runtime/host_steps.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>

#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/comm/runtime/disagreement.h"
#include "rankmesh/comm/types/errors.h"
#include "rankmesh/control/encoding.h"

namespace rankmesh::detail {
namespace {

class HostSteps {
 public:
  HostSteps(const std::shared_ptr<Channels>& channels, const Task& task, const Deadline& deadline)
      : channels_(channels), task_(task), record_(*task.record), deadline_(deadline) {
    if (!record_.digest) return;
    CallHeader& header = header_.emplace(*record_.digest, record_.operation());
    if (const TensorTypes& tensors = record_.signature.uniform; record_.route && !tensors.empty())
      header.describe(tensors[0].dtype, tensors[0].shape, tensors[0].on_device);
  }

  Result run(bool checking) {
    const auto run_on_cpu = std::bind_front(&HostSteps::run_primitive, this);
    PrimitiveRunner runner(channels_->group(), run_on_cpu);
    runner.start_transfers = [this](auto transfers) {
      return start_transfers(std::move(transfers));
    };
    try {
      if (checking) compare_before_sending(runner);
    } catch (const CallsDiffer& differ) {
      throw MismatchError(channels_->group().context(record_.operation()) + ": " +
                          explain(runner, differ).text);
    }
    try {
      Result result = task_.algorithm(runner);
      compare_if_nothing_has();
      return result;
    } catch (const CallsDiffer& differ) {
      const Verdict verdict = explain(runner, differ);
      throw PeerError(differ.what(), verdict);
    }
  }

 private:
  std::shared_ptr<HostCommunicator> communicator(std::optional<int> link) {
    std::shared_ptr<HostCommunicator> found = channels_->host_communicator(link);
    if (!found->notices_deaths() && !std::exchange(is_watched_, true))
      watch_for_deaths(channels_, task_.record);
    return found;
  }

  void run_primitive(Primitive& primitive) {
    std::optional<int> link;
    if (primitive.is_transfer())
      link = std::exchange(primitive.peer, channels_->group().rank_in_link(primitive.peer));
    primitive.header = header_ ? &*header_ : nullptr;
    has_compared_ = true;
    communicator(link)->start(primitive, deadline_)->wait(deadline_);
  }

  /// Compares the call with those of the other members, or of the transfer's other end, before any
  /// data is sent. It runs empty primitives, whose headers do the comparing. If the calls differ,
  /// it throws CallsDiffer on every member, which includes the sender of a transfer.
  void compare_before_sending(PrimitiveRunner& runner) const {
    using enum Primitive::Kind;
    if (!record_.route) return runner.run({.kind = kBarrier});
    const auto [peer, direction, tag] = *record_.route;
    if (peer == runner.group().rank || peer == kAnyPeer) return;

    // Only a receiver compares, so a header goes each way. The answer has a tag of its own, since
    // it travels against the route's direction, beside that direction's own messages.
    const int answer_tag = tag + kLargestTag + 1;
    const at::Tensor nothing = ops::buffer_of(0);
    const bool sends = direction == Transfer::Direction::kSend;
    std::exception_ptr differ;
    try {
      runner.run({sends ? kSend : kRecv, nothing, nothing, {}, peer, tag});
    } catch (const CallsDiffer&) {
      differ = std::current_exception();
    }
    runner.run({sends ? kRecv : kSend, nothing, nothing, {}, peer, answer_tag});
    if (differ) std::rethrow_exception(differ);
  }

  /// A member that has nothing to send must still compare. Otherwise the others would match this
  /// call with its next one.
  void compare_if_nothing_has() {
    if (has_compared_ || record_.route || channels_->group().size() == 1) return;
    Primitive barrier{.kind = Primitive::Kind::kBarrier};
    run_primitive(barrier);
  }

  std::function<void()> start_transfers(std::vector<Primitive> transfers) {
    // Comparing also connects the group, which the others cannot do without this member, even if it
    // has no transfer.
    compare_if_nothing_has();
    const std::shared_ptr<HostCommunicator> whole_group = communicator(std::nullopt);
    // A group that spans nodes may so far have connected only its leaders. Planning and comparing
    // replicas both begin with a step in which every member comes here.
    whole_group->connect(deadline_);
    // A backend that dials on demand may block on the peer, so all take the pairs in one order.
    std::ranges::stable_sort(transfers, {}, &Primitive::peer);
    std::vector<std::shared_ptr<Work>> works;
    for (Primitive& transfer : transfers) {
      transfer.tag = kCollectiveTag;
      works.push_back(whole_group->start(transfer, deadline_));
    }
    return [this, works = std::move(works)] {
      for (const auto& work : works) work->wait(deadline_);
    };
  }

  /// Returns a verdict that says who passed what, after a primitive of the call has thrown
  /// `differ`. In a collective, every member must call it.
  Verdict explain(PrimitiveRunner& runner, const CallsDiffer& differ) {
    if (record_.route) return verdict_on(record_, differ.sent.value());
    header_.emplace();  // An empty header is the same on every member.
    const bool is_cut_short = task_.call.uniform.size() > record_.signature.uniform.size();
    const Signature signature = is_cut_short ? Signature(task_.call) : record_.signature;
    std::vector<Declaration> declarations;
    for (const std::string& each :
         ops::all_gather_messages(runner, encode(Declaration::of(record_, signature))))
      declarations.push_back(decode<Declaration>(each));
    return verdict_on(std::move(declarations));
  }

  const std::shared_ptr<Channels>& channels_;
  const Task& task_;
  const Record& record_;
  const Deadline& deadline_;
  std::optional<CallHeader> header_;
  bool has_compared_ = false;
  bool is_watched_ = false;
};

}  // namespace

Result run_on_host(const std::shared_ptr<Channels>& channels, const Task& task, bool checking,
                   const Deadline& deadline) {
  // Collectives are outside autograd, and may write to parameters and inference tensors.
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  // A backend's own ranges would show the steps of the call as if they were calls.
  // Switching them off costs a fifth of a small call, so only while somebody listens.
  std::optional<at::DisableRecordFunctionGuard> outside_profiles;
  if (at::hasCallbacks()) outside_profiles.emplace();
  c10::OptionalDeviceGuard on_device;
  if (!channels->group().device.is_cpu()) on_device.reset_device(channels->group().device);
  return HostSteps(channels, task, deadline).run(checking);
}

void watch_for_deaths(const std::shared_ptr<Channels>& channels,
                      const std::shared_ptr<Record>& call) {
  if (!channels->generation().peers) return;
  channels->job().watchdog->watch([weak = std::weak_ptr(channels), call] {
    const std::shared_ptr<Channels> group = weak.lock();
    if (!group || group->failed() || !call->is_open() || call->is_failing) return false;
    const bool stands = call->route && !call->awaited && call->waiters == 0;
    if (stands || call->deadline.elapsed() < kStalledAfter) return true;
    group->generation().peers->request_news();
    if (!group->generation().ended->block(*call)) return true;
    group->fail_unobserved(*call, PeerError("lost a peer while connecting"));
    return false;
  });
}

}  // namespace rankmesh::detail
