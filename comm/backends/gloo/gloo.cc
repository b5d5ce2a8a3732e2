#include "rankmesh/comm/backends/gloo/gloo.h"

#include <atomic>
#include <limits>
#include <set>
#include <utility>

#include <ATen/ops/where.h>
#include <fmt/format.h>

#include "rankmesh/comm/backends/common/abandonable.h"
#include "rankmesh/comm/backends/common/direct_collective.h"
#include "rankmesh/comm/backends/common/issue.h"
#include "rankmesh/comm/backends/gloo/process_group.h"
#include "rankmesh/comm/backends/gloo/tree_round.h"
#include "rankmesh/comm/backends/gloo/work.h"
#include "rankmesh/control/failure.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;
using Kind = Primitive::Kind;

std::int64_t largest_of(const at::Tensor& integers) {
  return integers.scalar_type() == at::kLong ? std::numeric_limits<std::int64_t>::max()
                                             : std::numeric_limits<std::int32_t>::max();
}

/// Read as integers, negative floats are in the reverse of their numeric order. This flips that
/// order, and is its own inverse.
at::Tensor reverse_negatives(const at::Tensor& bits) {
  return at::where(bits.lt(0), bits.bitwise_xor(largest_of(bits)), bits);
}

/// Gloo's floating-point minimum and maximum keep or drop a NaN depending on which member has it.
/// So Gloo is given these integers instead, which sort like the values, and among which a NaN
/// always wins. `op` must be the minimum or the maximum.
at::Tensor as_ordered_integers(const at::Tensor& values, ReduceOp op) {
  const at::Tensor bits = values.scalar_type() == at::kDouble
                              ? values.view(at::kLong)
                              : values.to(at::kFloat).view(at::kInt);
  // The largest and the smallest integer both convert back to a NaN.
  const std::int64_t winner = op == ReduceOp::kMax ? largest_of(bits) : -largest_of(bits) - 1;
  return reverse_negatives(bits).masked_fill_(values.isnan(), winner);
}

/// Maps the integers back. The result is float64 if the values were, and float32 otherwise.
at::Tensor from_ordered_integers(const at::Tensor& integers) {
  return reverse_negatives(integers).view(integers.scalar_type() == at::kLong ? at::kDouble
                                                                              : at::kFloat);
}

class GlooCommunicator final : public GlooCollectives, public GlooMessages {
 public:
  GlooCommunicator(ConnectedGloo gloo, bool is_link, std::shared_ptr<Watchdog> watchdog)
      : backend_(std::move(gloo.backend)),
        sockets_(std::move(gloo.sockets)),
        rank_(backend_->getRank()),
        size_(backend_->getSize()),
        is_link_(is_link),
        in_flight_(std::make_shared<InFlight>(std::move(watchdog), backend_)) {}

  std::string name() const override { return "gloo"; }
  /// A large group connects to each peer on demand, and Gloo then cannot tell that a peer which has
  /// not connected yet is dead.
  bool notices_deaths() const override { return !connects_on_demand(); }

  std::unique_ptr<Work> start(const Primitive& primitive, const Deadline& deadline) override {
    if (!primitive.is_transfer()) {
      run_collective(primitive, deadline);
      return std::make_unique<FinishedWork>();
    }
    if (is_link_) return start_with_header(*this, primitive, deadline);
    const at::Tensor& flat = primitive.transferred();
    return start_message(primitive.kind, flat, primitive.peer, tag_for_length(flat.nbytes()),
                         deadline);
  }

  std::unique_ptr<Work> start_message(Kind kind, const at::Tensor& flat, int peer, int tag,
                                      const Deadline& deadline) override {
    const auto post = [backend = backend_, kind, flat, peer, tag] {
      try {
        const SigpipeGuard guard;
        Tensors tensors = {flat};
        return kind == Kind::kSend ? backend->send(tensors, peer, tag)
                                   : backend->recv(tensors, peer, tag);
      } catch (const std::exception& error) {
        throw PeerError("lost a peer: " + cause_of(error));
      }
    };
    // The first message to a peer blocks until that peer connects too, and nothing can release it.
    const bool connects = connects_on_demand() && connected_peers_.insert(peer).second;
    return in_flight_->transfer(
        connects ? run_abandonable(post, aborted_, deadline, /*grace=*/0ms) : post(), peer);
  }

  void run_compared_by(const std::function<void()>& compare, const Primitive& primitive,
                       const Deadline& deadline) override {
    // The data can be sent during the comparison, as long as each message's tag identifies its
    // length. A message then cannot match a receive of another length, even if the calls differ.
    const std::size_t bytes =
        std::max(memory_of(primitive.input).size(), memory_of(primitive.output).size());
    if (!connects_on_demand() && bytes < kSharedTagBytes)
      return DirectCollective(*this, rank_, size_, primitive, compare).wait(deadline);
    compare();
    if (connects_on_demand()) return run_on_c10d(primitive, deadline);
    DirectCollective(*this, rank_, size_, primitive).wait(deadline);
  }

  void set_timeout(Duration timeout) override { backend_->setTimeout(timeout); }

  void abort() override {
    aborted_ = true;
    in_flight_->abort([&] { close_sockets(); });
  }

  void close() override {
    // Destroy the backend on a thread that can be left behind, because its destructor waits for any
    // collective that a dead peer has left half done.
    Thread("rankmesh-close", [abandoned = in_flight_->close(),
                              backend = std::move(backend_)](const std::stop_token&) {
    }).stop();
    sockets_.clear();
  }

  c10d::Backend* c10d_backend() const override { return backend_.get(); }

 private:
  [[nodiscard]] bool connects_on_demand() const { return size_ > kLargestFullMesh; }

  void run_collective(const Primitive& primitive, const Deadline& deadline) {
    if (primitive.header == nullptr && !connects_on_demand() && primitive.kind != Kind::kBarrier)
      return DirectCollective(*this, rank_, size_, primitive).wait(deadline);
    TreeRound round(*this, rank_, size_, primitive, deadline);
    if (TreeRound::carries(primitive, size_)) return round.finish();
    run_compared_by([&] { round.finish(); }, primitive, deadline);
  }

  /// Runs a collective with c10d's own algorithm, on Gloo's worker thread.
  void run_on_c10d(Primitive primitive, const Deadline& deadline) {
    const auto run = [&](const Primitive& step) {
      in_flight_->collective(*issue(*backend_, step, deadline.remaining() + kBackendTimeoutLag))
          ->wait(deadline);
    };
    const bool compares_floats = primitive.reduces() && primitive.input.is_floating_point() &&
                                 (primitive.op == ReduceOp::kMin || primitive.op == ReduceOp::kMax);
    const bool scatters = primitive.kind == Kind::kReduceScatter;
    if (!compares_floats && !scatters) {
      protect_input(primitive, rank_);
      return run(primitive);
    }
    // A reduce-scatter runs as an all-reduce. c10d's own does that too, but it has no future and
    // cannot be interrupted.
    at::Tensor whole = compares_floats ? as_ordered_integers(primitive.input, primitive.op)
                                       : primitive.input.clone();
    run({scatters ? Kind::kAllReduce : primitive.kind,
         whole,
         whole,
         {},
         primitive.peer,
         0,
         primitive.op});
    if (primitive.kind == Kind::kReduce && primitive.peer != rank_) return;
    const std::int64_t count = primitive.output.numel();
    whole = whole.narrow(0, scatters ? rank_ * count : 0, count);
    primitive.output.copy_(compares_floats ? from_ordered_integers(whole) : whole);
  }

  /// Gloo's abort() does nothing, but a receive that times out makes Gloo close every socket of the
  /// group. That is unsafe in a group that connects on demand, because Gloo would end the process
  /// when a remaining peer connected. There we shut the sockets down ourselves.
  void close_sockets() {
    if (connects_on_demand()) return shut_down_connections(sockets_);
    const SigpipeGuard guard;
    Tensors nothing = {at::empty({1}, at::kByte)};
    try {
      // Receive from any source, because a receive from one peer fails at once if that peer is
      // gone.
      backend_->recvAnysource(nothing, kUnusedTag)->wait(1ms);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the timeout
    }
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
  std::vector<Claim> sockets_;
  int rank_;
  int size_;
  bool is_link_;
  std::shared_ptr<InFlight> in_flight_;
  std::atomic<bool> aborted_ = false;
  std::set<int> connected_peers_;  // Only one collective at a time uses it.
};

/// Throws SetupError if some ranks have IPv4 addresses and others have IPv6 addresses.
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
      "Gloo cannot join IPv4 ({}) with IPv6 ({}); use the same IP version in every rank's "
      "MASTER_ADDR, or set runtime.interface to an interface that has that version on every host",
      family(ranks[0]), family(ranks[1])));
}

}  // namespace

ConnectGloo gloo_connect(const BackendContext& context) {
  const AddressBook& addresses = *context.addresses;
  require_one_family(addresses, context.world.describe_rank);
  const auto connector = std::make_shared<GlooConnector>(addresses[context.world.rank].host);
  return [connector, watchdog = context.watchdog](const ConnectContext& connecting) {
    auto communicator = std::make_shared<GlooCommunicator>(connector->connect(connecting),
                                                           connecting.spec.is_link, watchdog);
    communicator->set_timeout(connecting.spec.timeout);
    return communicator;
  };
}

BackendProvider gloo_backend() {
  return {[](const BackendContext& context) {
    return lazy_host_factory("gloo", context.discovery.value(), gloo_connect(context));
  }};
}

}  // namespace rankmesh::detail
