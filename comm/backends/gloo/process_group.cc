#include "rankmesh/comm/backends/gloo/process_group.h"

#include <arpa/inet.h>
#include <sched.h>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "rankmesh/comm/backends/common/direct_collective.h"
#include "rankmesh/comm/backends/common/issue.h"
#include "rankmesh/control/descriptors.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/control/fork.h"
#include "rankmesh/control/log.h"
#include "rankmesh/topology/base/environment.h"

namespace rankmesh::detail {
namespace {

using c10d::ProcessGroupGloo;

/// Returns the port on which Gloo listens. Gloo reveals it only inside the opaque `address` that it
/// gives its peers, so this searches those bytes for a sockaddr of `host`.
std::optional<std::uint16_t> port_in(const std::vector<std::uint8_t>& address,
                                     const std::string& host) {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  const sa_family_t family = is_ipv6 ? AF_INET6 : AF_INET;
  const std::size_t offset =
      is_ipv6 ? offsetof(sockaddr_in6, sin6_addr) : offsetof(sockaddr_in, sin_addr);
  in6_addr wanted{};
  inet_pton(family, host.substr(0, host.find('%')).c_str(), &wanted);
  for (std::size_t start = 0; start + sizeof(sockaddr_in6) <= address.size(); ++start) {
    sockaddr_in found{};  // The family and the port have the same offsets in sockaddr_in6.
    std::memcpy(&found, &address[start], sizeof(found));
    if (found.sin_family == family &&
        std::memcmp(&address[start + offset], &wanted,
                    is_ipv6 ? sizeof(in6_addr) : sizeof(in_addr)) == 0)
      return ntohs(found.sin_port);
  }
  static std::once_flag warned;
  std::call_once(
      warned, report_warning,
      "cannot find the port on which Gloo listens, so forked children will keep its sockets open");
  return std::nullopt;
}

/// The store through which Gloo exchanges addresses. Each member's Gloo sets one key, its address,
/// and then reads the others' keys. So set() sends the address as the payload of the connect
/// barrier, and stores the addresses that come back. The Gloo group keeps this store alive, and
/// with it the claims that keep its sockets out of forked children.
class AddressExchange final : public c10d::HashStore {
 public:
  /// Carries one of our errors through c10d, which would log or wrap a std::exception.
  struct Failed {
    std::exception_ptr cause;
  };

  /// `connecting` only has to live until the one call of set() has returned.
  AddressExchange(const ConnectContext& connecting, std::string host)
      : connecting_(&connecting), host_(std::move(host)) {}

  void set(const std::string& key, const std::vector<std::uint8_t>& value) override try {
    if (connecting_ == nullptr)
      throw SetupError(
          "this libtorch is not supported: its Gloo sets more than one store key to connect");
    using Entry = std::tuple<std::string, std::vector<std::uint8_t>, std::string, std::uint16_t>;
    const std::uint16_t port = port_in(value, host_).value_or(0);
    if (port != 0) claims_.push_back(claim_listener(port));
    for (const auto& each :
         std::exchange(connecting_, {})->wait_for_members(encode(Entry(key, value, host_, port)))) {
      const auto [their_key, address, host, their_port] = decode<Entry>(each);
      claims_.push_back(claim_connections_to(host, their_port));
      HashStore::set(their_key, address);
    }
  } catch (const Error&) {
    throw Failed{std::current_exception()};
  }

  [[nodiscard]] const std::vector<Claim>& claims() const { return claims_; }

 private:
  const ConnectContext* connecting_;
  std::string host_;
  std::vector<Claim> claims_;
};

/// A ProcessGroupGloo whose transfers use the group's current timeout.
///
/// If Gloo's constructor times out, it leaves a callback on its device, which crashes if the peer
/// connects after all. So a group on the shared device is constructed without a timeout, and the
/// caller gives up instead. Transfers would inherit that missing timeout, which this class
/// corrects.
class GlooGroup final : public ProcessGroupGloo {
 public:
  using ProcessGroupGloo::ProcessGroupGloo;
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  WorkPtr send(Tensors& tensors, int to, int tag) override {
    return with_timeout(ProcessGroupGloo::send(tensors, to, tag));
  }
  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    return with_timeout(ProcessGroupGloo::recv(tensors, from, tag));
  }
  WorkPtr recvAnysource(Tensors& tensors, int tag) override {
    return with_timeout(ProcessGroupGloo::recvAnysource(tensors, tag));
  }

 private:
  struct WorkWithTimeout final : c10d::Work {
    WorkWithTimeout(WorkPtr work, Duration timeout)
        : work(std::move(work)), default_timeout(timeout) {}

    bool wait(Duration limit) override {
      return work->wait(limit == kNoTimeout ? default_timeout : limit);
    }
    bool isCompleted() override { return work->isCompleted(); }
    bool isSuccess() const override { return work->isSuccess(); }
    std::exception_ptr exception() const override { return work->exception(); }
    int sourceRank() const override { return work->sourceRank(); }
    void abort() override { work->abort(); }

    WorkPtr work;
    Duration default_timeout;
  };

  WorkPtr with_timeout(WorkPtr work) {
    return c10::make_intrusive<WorkWithTimeout>(std::move(work), getOptions()->timeout);
  }
};

/// Makes a Gloo device whose event thread runs under SCHED_BATCH. That thread spins on a lock which
/// a sender holds, so it must not preempt the sender when it wakes. It inherits its scheduling
/// policy from the thread that makes the device.
auto make_device(const std::string& address, bool connects_on_demand) {
  const sched_param no_priority{};
  const bool normal = sched_getscheduler(0) == SCHED_OTHER;
  if (normal) sched_setscheduler(0, SCHED_BATCH, &no_priority);
  const auto restore = c10::make_scope_exit([&] {
    if (normal) sched_setscheduler(0, SCHED_OTHER, &no_priority);
  });
  return ProcessGroupGloo::createDeviceForHostname(address, connects_on_demand);
}

}  // namespace

ConnectedGloo GlooConnector::connect(const ConnectContext& connecting) try {
  const CommunicatorSpec& spec = connecting.spec;
  // Reserve two descriptors for each likely peer, one for Gloo and one for the connect barrier, and
  // two for a device.
  const DescriptorReservation descriptors((2 * std::min(spec.members.size(), kLargestFullMesh)) +
                                          2);
  if (const auto shortage = descriptors.shortage()) connecting.refuse(*shortage);
  const auto options = ProcessGroupGloo::Options::create();
  describe_to(*options, spec);
  options->threads = spec.is_link ? 0 : 1;
  // A large group connects only to the peers that its operations use. Gloo then identifies an
  // incoming connection by its rank alone, as it does for every group if the variable below is set.
  // Such a group needs a device of its own, or it would accept another group's connections.
  const bool connects_on_demand = spec.members.size() > kLargestFullMesh;
  if (connects_on_demand || process_environment("GLOO_ENABLE_RANK_AS_SEQUENCE_NUMBER")) {
    options->devices = {make_device(address_, connects_on_demand)};
    options->timeout = std::max(connecting.deadline.remaining(), Duration(1000));
  } else {
    const std::scoped_lock lock(mutex_);
    auto device = std::static_pointer_cast<gloo::transport::Device>(shared_device_.lock());
    if (!device) shared_device_ = device = make_device(address_, false);
    options->devices = {device};
    options->timeout = kMaxTimeout;
  }
  const auto exchange = c10::make_intrusive<AddressExchange>(connecting, address_);
  auto group =
      c10::make_intrusive<GlooGroup>(exchange, spec.members.rank, spec.members.size(), options);
  close_claimed_descriptors_on_exec();
  return {std::move(group), exchange->claims()};
} catch (const AddressExchange::Failed& failed) {
  std::rethrow_exception(failed.cause);
}

}  // namespace rankmesh::detail
