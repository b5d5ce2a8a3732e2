#include "rankmesh/comm/backends/gloo/process_group.h"

#include <sched.h>

#include <utility>

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "rankmesh/comm/backends/direct_collective.h"
#include "rankmesh/comm/backends/issue.h"
#include "rankmesh/control/descriptors.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/topology/spec/environment.h"

namespace rankmesh::detail {
namespace {

using c10d::ProcessGroupGloo;

/// Each member's Gloo sets one key, its address, and then gets the others'. So that is the roll
/// call's payload.
class AddressExchange final : public c10d::HashStore {
 public:
  /// Of a kind that c10d neither logs nor wraps.
  struct Failed {
    std::exception_ptr cause;
  };

  /// It needs the rendezvous for its one set() alone.
  explicit AddressExchange(const Rendezvous& rendezvous) : rendezvous_(&rendezvous) {}

  void set(const std::string& key, const std::vector<std::uint8_t>& value) override try {
    if (rendezvous_ == nullptr) throw SetupError("this libtorch's Gloo sets more than one key");
    using Entry = std::pair<std::string, std::vector<std::uint8_t>>;
    for (const auto& each :
         std::exchange(rendezvous_, {})->call_the_roll(encode(Entry(key, value)))) {
      const auto [their_key, address] = decode<Entry>(each);
      HashStore::set(their_key, address);
    }
  } catch (const Error&) {
    throw Failed{std::current_exception()};
  }

 private:
  const Rendezvous* rendezvous_;
};

/// A constructor that times out leaves its device a callback, which crashes if the peer connects
/// after all. So on a device that is shared it has no timeout, and the caller gives up instead.
/// Transfers would inherit that, and get the group's here.
class GlooGroup final : public ProcessGroupGloo {
 public:
  using ProcessGroupGloo::ProcessGroupGloo;
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  WorkPtr send(Tensors& tensors, int to, int tag) override {
    return bounded(ProcessGroupGloo::send(tensors, to, tag));
  }
  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    return bounded(ProcessGroupGloo::recv(tensors, from, tag));
  }
  WorkPtr recvAnysource(Tensors& tensors, int tag) override {
    return bounded(ProcessGroupGloo::recvAnysource(tensors, tag));
  }

 private:
  struct Bounded final : c10d::Work {
    Bounded(WorkPtr work, Duration timeout) : work(std::move(work)), usual(timeout) {}

    bool wait(Duration limit) override { return work->wait(limit == kNoTimeout ? usual : limit); }
    bool isCompleted() override { return work->isCompleted(); }
    bool isSuccess() const override { return work->isSuccess(); }
    std::exception_ptr exception() const override { return work->exception(); }
    int sourceRank() const override { return work->sourceRank(); }
    void abort() override { work->abort(); }

    WorkPtr work;
    Duration usual;
  };

  WorkPtr bounded(WorkPtr work) {
    return c10::make_intrusive<Bounded>(std::move(work), getOptions()->timeout);
  }
};

/// Gloo's event thread spins on a lock that a sender holds, so it must not preempt that sender when
/// it wakes. It inherits the policy of the thread that makes the device.
auto make_device(const std::string& address, bool dials_on_demand) {
  const sched_param no_priority{};
  const bool normal = sched_getscheduler(0) == SCHED_OTHER;
  if (normal) sched_setscheduler(0, SCHED_BATCH, &no_priority);
  auto device = ProcessGroupGloo::createDeviceForHostname(address, dials_on_demand);
  if (normal) sched_setscheduler(0, SCHED_OTHER, &no_priority);
  return device;
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> GlooConnector::connect(const Rendezvous& rendezvous) try {
  const CommunicatorSpec& spec = rendezvous.spec;
  // One for each peer that it is likely to dial, one for each in the roll call, and a device's.
  const DescriptorReservation descriptors((2 * std::min(spec.members.size(), kLargestFullMesh)) +
                                          2);
  if (const auto shortage = descriptors.shortage()) rendezvous.refuse(*shortage);
  const auto options = ProcessGroupGloo::Options::create();
  describe_to(*options, spec);
  options->threads = spec.is_link ? 0 : 1;
  // A large group dials only the peers that its operations use. It then knows a caller by its rank
  // alone, as every group does with that variable, so another group's would pass for its own.
  const bool dials_on_demand = spec.members.size() > kLargestFullMesh;
  if (dials_on_demand || process_environment("GLOO_ENABLE_RANK_AS_SEQUENCE_NUMBER")) {
    options->devices = {make_device(address_, dials_on_demand)};
    options->timeout = std::max(rendezvous.deadline.remaining(), Duration(1000));
  } else {
    const std::scoped_lock lock(mutex_);
    auto device = std::static_pointer_cast<gloo::transport::Device>(shared_device_.lock());
    if (!device) shared_device_ = device = make_device(address_, false);
    options->devices = {device};
    options->timeout = kMaxTimeout;
  }
  return c10::make_intrusive<GlooGroup>(c10::make_intrusive<AddressExchange>(rendezvous),
                                        spec.members.rank, spec.members.size(), options);
} catch (const AddressExchange::Failed& failed) {
  std::rethrow_exception(failed.cause);
}

}  // namespace rankmesh::detail
