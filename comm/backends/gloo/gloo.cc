#include "rankmesh/comm/backends/gloo/gloo.h"

#include <limits>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/backends/direct_collective.h"
#include "rankmesh/comm/backends/gloo/process_group.h"
#include "rankmesh/comm/backends/gloo/work.h"
#include "rankmesh/comm/backends/issue.h"
#include "rankmesh/control/failure.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;
using Kind = Primitive::Kind;

class GlooCommunicator final : public Communicator {
 public:
  GlooCommunicator(c10::intrusive_ptr<c10d::Backend> backend, std::shared_ptr<Watchdog> watchdog)
      : backend_(std::move(backend)), in_flight_(std::make_shared<InFlight>(std::move(watchdog))) {}

  std::string name() const override { return "gloo"; }

  std::unique_ptr<Work> start(std::span<const Primitive> primitives,
                              const Deadline& deadline) override {
    const Primitive& primitive = primitives.front();
    if (!primitive.is_transfer())
      return start_collective(primitive, deadline.remaining() + kBackendTimeoutLag);
    try {
      const SigpipeGuard guard;
      return in_flight_->transfer(issue(*backend_, primitive, {}));
    } catch (const std::exception& error) {
      throw PeerError("lost a peer: " + cause_of(error));
    }
  }

  void set_timeout(Duration timeout) override { backend_->setTimeout(timeout); }

  void abort() override {
    in_flight_->abort([&] { close_sockets(); });
  }

  void close() override {
    // The destructor waits for a collective that a dead peer has left half done.
    Thread("rankmesh-close", [abandoned = in_flight_->take_abandoned(),
                              backend = std::move(backend_)](const std::stop_token&) {
    }).stop();
  }

  c10d::Backend* backend() const override { return backend_.get(); }

 private:
  std::unique_ptr<Work> start_collective(Primitive primitive, Duration timeout) {
    if (DirectCollective::takes(primitive, backend_->getSize()))
      return std::make_unique<DirectCollective>(*this, backend_->getRank(), backend_->getSize(),
                                                std::move(primitive));
    std::function<void()> finish;
    protect_input(primitive, backend_->getRank());
    if (primitive.kind == Kind::kReduceScatter) {
      // This is how c10d does it too, but there it has no future and cannot be interrupted.
      const at::Tensor whole = primitive.input.clone();
      finish = [whole, part = primitive.output, rank = backend_->getRank()] {
        part.copy_(whole.narrow(0, rank * part.numel(), part.numel()));
      };
      primitive = {.kind = Kind::kAllReduce, .input = whole, .output = whole, .op = primitive.op};
    }
    return in_flight_->collective(*issue(*backend_, primitive, timeout), std::move(finish));
  }

  /// Gloo's abort() does nothing, but a receive that times out closes every socket of the group.
  void close_sockets() {
    constexpr int kUnusedTag = std::numeric_limits<int>::max();
    const SigpipeGuard guard;
    Tensors nothing = {at::empty({1}, at::kByte)};
    try {
      // One from any source neither dials a peer nor fails early on one that is gone.
      backend_->recvAnysource(nothing, kUnusedTag)->wait(1ms);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the timeout
    }
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
  std::shared_ptr<InFlight> in_flight_;
};

void require_one_family(const AddressBook& addresses, const DescribeRank& describe) {
  const auto is_ipv6 = [](const std::string& host) { return host.find(':') != std::string::npos; };
  const auto& hosts = addresses.hosts();
  if (std::ranges::all_of(hosts, is_ipv6) || std::ranges::none_of(hosts, is_ipv6)) return;
  std::array<std::vector<GlobalRank>, 2> ranks;
  for (int rank = 0; rank < addresses.size(); ++rank)
    ranks[is_ipv6(addresses[rank].host) ? 1 : 0].emplace_back(rank);
  const auto family = [&](const std::vector<GlobalRank>& members) {
    return fmt::format("{} at {}{}", describe_all(members, describe),
                       addresses[members[0].value()].host, members.size() > 1 ? " and so on" : "");
  };
  throw SetupError(fmt::format(
      "Gloo cannot join IPv4 ({}) with IPv6 ({}); give every rank a MASTER_ADDR of one family, or "
      "a runtime.interface that has it",
      family(ranks[0]), family(ranks[1])));
}

}  // namespace

Connect gloo_connect(const BackendContext& context) {
  const AddressBook& addresses = *context.addresses;
  require_one_family(addresses, context.world.describe_rank);
  const auto connector = std::make_shared<GlooConnector>(addresses[context.world.rank].host);
  return [connector, watchdog = context.watchdog](const Rendezvous& rendezvous) {
    auto communicator =
        std::make_shared<GlooCommunicator>(connector->connect(rendezvous), watchdog);
    communicator->set_timeout(rendezvous.spec.timeout);
    return communicator;
  };
}

Backend gloo_backend() {
  return {[](const BackendContext& context) {
    return lazy_transport("gloo", context.directory.value(), gloo_connect(context));
  }};
}

}  // namespace rankmesh::detail
