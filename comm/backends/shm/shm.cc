// The default CPU backend. It uses shared memory within a node, and Gloo between nodes.

#include <algorithm>
#include <optional>
#include <variant>

#include <fmt/format.h>

#include "rankmesh/comm/backends/shm/across_nodes.h"
#include "rankmesh/comm/backends/shm/collective.h"
#include "rankmesh/comm/backends/shm/transfers.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/control/log.h"

namespace rankmesh::detail {
namespace shm {
namespace {

/// A group with more members on a node uses only Gloo. Every member reads every other's staging
/// buffer, which does not scale without limit.
constexpr int kMaxMembers = 256;

class ShmCommunicator final : public HostCommunicator {
 public:
  static std::size_t bytes_for(int size) {
    return Members::bytes_for(size) + Rounds::bytes_for(size) + Transfers::bytes_for(size);
  }

  ShmCommunicator(Segment segment, int rank, int size)
      : segment_(std::move(segment)),
        members_(segment_, rank, size),
        rounds_(members_, segment_.at(Members::bytes_for(size))),
        transfers_(members_, segment_.at(Members::bytes_for(size) + Rounds::bytes_for(size))) {}

  std::string name() const override { return "shm"; }

  std::unique_ptr<Work> start(const Primitive& primitive, const Deadline& deadline) override {
    if (primitive.is_transfer()) return transfers_.start(primitive);
    run_collective(members_, rounds_, primitive, deadline);
    return std::make_unique<FinishedWork>();
  }

  void abort() override {
    members_.leave();
    transfers_.drop_all();
  }
  /// Data that was sent is not lost, because it stays in the segment while the receiver has that
  /// mapped.
  void close() override { abort(); }

 private:
  Segment segment_;
  Members members_;
  Rounds rounds_;
  Transfers transfers_;
};

/// Each node's leader creates a segment, the node's other members map it, and then all learn
/// whether everyone succeeded. So either every member gets a segment, or every member gets the same
/// reason for the failure.
std::variant<Segment, std::string> share_segment(const ConnectContext& connecting,
                                                 const NodeLayout& layout) {
  const GroupInfo& members = connecting.spec.members;
  const std::vector<int>& neighbours = layout.members_on(layout.node_of(members.rank));
  const int seat = layout.seat_of(members.rank);
  const int seats = static_cast<int>(neighbours.size());
  const std::size_t bytes =
      layout.nodes() == 1 ? ShmCommunicator::bytes_for(seats) : bytes_across_nodes(seats);
  std::optional<Segment> segment;
  std::string problem;
  const auto attempt = [&](const auto&... arguments) {
    try {
      segment.emplace(arguments...);
    } catch (const std::runtime_error& error) {
      problem = fmt::format("{} cannot map the memory ({})", members.describe(members.rank),
                            error.what());
    }
  };
  if (seat == 0) attempt(bytes);
  const std::string address = connecting.step("address").wait_for_members(
      segment ? encode(segment->address()) : "")[neighbours.front()];
  if (seat > 0 && !address.empty())
    attempt(decode<SegmentAddress>(address), bytes, seat, connecting.deadline, connecting.stop);
  for (std::string& any : connecting.step("mapped").wait_for_members(problem)) {
    if (!any.empty()) return std::move(any);
  }
  segment.value().stop_offering();
  return std::move(segment).value();
}

HostFactory factory(const BackendContext& context) {
  const auto connect = [gloo = gloo_connect(context), nodes = context.nodes.value(),
                        warned = std::make_shared<std::atomic<bool>>()](
                           const ConnectContext& connecting) -> std::shared_ptr<HostCommunicator> {
    const GroupInfo& members = connecting.spec.members;
    NodeLayout layout(members, nodes);
    if (layout.most_seats() == 1 || layout.most_seats() > kMaxMembers) return gloo(connecting);
    auto shared = share_segment(connecting, layout);
    if (auto* segment = std::get_if<Segment>(&shared)) {
      if (layout.nodes() > 1)
        return connect_across_nodes(connecting, std::move(layout), std::move(*segment), gloo);
      return std::make_shared<ShmCommunicator>(std::move(*segment), members.rank, members.size());
    }
    if (members.rank == 0 && !warned->exchange(true)) {
      report_warning(
          fmt::format("{} uses Gloo instead of shared memory, because {}; to choose Gloo and "
                      "avoid this warning, set `runtime.cpu_backend: gloo`",
                      members.name, std::get<std::string>(shared)));
    }
    return gloo(connecting);
  };
  return lazy_host_factory("cpu", context.discovery.value(), connect);
}

}  // namespace
}  // namespace shm

BackendProvider shm_or_gloo_backend() {
  return {shm::factory};
}

}  // namespace rankmesh::detail
