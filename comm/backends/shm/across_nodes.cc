#include "rankmesh/comm/backends/shm/across_nodes.h"

#include <algorithm>
#include <ranges>

#include "rankmesh/comm/backends/shm/collective.h"
#include "rankmesh/comm/backends/shm/small_collective.h"
#include "rankmesh/comm/core/torch_private.h"

namespace rankmesh::detail::shm {
namespace {

/// Returns the communicator among the nodes' leaders, or null if this member is not one.
std::shared_ptr<HostCommunicator> connect_leaders(const ConnectContext& connecting,
                                                  const NodeLayout& layout,
                                                  const ConnectGloo& gloo) {
  const GroupInfo& group = connecting.spec.members;
  if (layout.seat_of(group.rank) != 0) return nullptr;
  std::vector<int> ranks(layout.nodes());
  for (int node = 0; node < layout.nodes(); ++node)
    ranks[node] = group.ranks[layout.members_on(node).front()].value();
  CommunicatorSpec spec = connecting.spec;
  spec.members.name += ".leaders";
  spec.members.ranks = Ranks(ranks);
  spec.members.rank = layout.node_of(group.rank);
  return gloo({connecting.discovery, connecting.step("leaders").key, spec, connecting.deadline,
               connecting.stop});
}

class AcrossNodes final : public HostCommunicator {
 public:
  AcrossNodes(const ConnectContext& connecting, NodeLayout layout, Segment segment,
              const ConnectGloo& gloo)
      : layout_(std::move(layout)),
        rank_(connecting.spec.members.rank),
        node_(layout_.node_of(rank_)),
        seats_(static_cast<int>(layout_.members_on(node_).size())),
        segment_(std::move(segment)),
        members_(segment_, layout_.seat_of(rank_), seats_),
        rounds_(members_, segment_.at(Members::bytes_for(seats_))),
        leader_round_(members_,
                      segment_.at(Members::bytes_for(seats_) + Rounds::bytes_for(seats_))),
        leaders_(connect_leaders(connecting, layout_, gloo)),
        timeout_(connecting.spec.timeout) {
    const auto connect_all = [gloo, made = all_on_gloo_](const ConnectContext& context) {
      return *made = gloo(context);
    };
    all_ = lazy_host_factory("cpu/all", connecting.discovery, connect_all)(connecting.spec);
  }

  std::string name() const override { return "gloo"; }
  /// A death on another node would reach this member only through both nodes' leaders.
  bool notices_deaths() const override { return false; }

  void connect(const Deadline& deadline) override {
    if (all_->connected()) return;
    all_->connect(deadline);
    all_->set_timeout(timeout_);
  }

  std::unique_ptr<Work> start(const Primitive& primitive, const Deadline& deadline) override {
    if (primitive.is_transfer()) return all_->start(primitive, deadline);
    SmallCollective small(layout_, rank_, leader_round_, primitive);
    const auto compare = [&] { small.run(leaders_.get(), deadline); };
    if (small.carries_data() || primitive.kind == Primitive::Kind::kBarrier) {
      compare();
    } else if (suits_leaders(primitive)) {
      compare();
      run_through_leaders(primitive, deadline);
    } else if (all_->connected()) {
      (*all_on_gloo_)->run_compared_by(compare, primitive, deadline);
    } else {
      // Members that are in another call would not come to connect.
      compare();
      connect(deadline);
      (*all_on_gloo_)->run_compared_by([] {}, primitive, deadline);
    }
    return std::make_unique<FinishedWork>();
  }

  void set_timeout(Duration timeout) override {
    timeout_ = timeout;
    all_->set_timeout(timeout);
    if (leaders_) leaders_->set_timeout(timeout);
  }

  void abort() override {
    members_.leave();
    all_->abort();
    if (leaders_) leaders_->abort();
  }

  void close() override {
    members_.leave();
    all_->close();
    if (leaders_) leaders_->close();
  }

  c10d::Backend* c10d_backend() const override { return all_->c10d_backend(); }

 private:
  /// Returns whether a large call sends less between nodes if it goes through their leaders.
  [[nodiscard]] bool suits_leaders(const Primitive& primitive) const {
    using enum Primitive::Kind;
    // The leaders' blocks of an all-gather are padded, which costs too much among very uneven
    // nodes.
    return primitive.kind == kBroadcast ||
           (primitive.kind == kAllGather && 2 * layout_.places() <= 3 * layout_.members()) ||
           (primitive.kind == kAllReduce && is_exact_reduction(primitive));
  }

  void run_through_leaders(const Primitive& primitive, const Deadline& deadline) {
    using enum Primitive::Kind;
    const at::Tensor& output = primitive.output;
    const auto within_node = [&](const Primitive& step) {
      if (seats_ > 1) run_collective(members_, rounds_, step, deadline);
    };
    const auto among_leaders = [&](const Primitive& step) {
      if (leaders_) leaders_->start(step, deadline)->wait(deadline);
    };
    if (primitive.kind == kBroadcast) {
      const int root = primitive.peer;
      const bool is_fed_by_root = layout_.node_of(root) == node_ && layout_.seat_of(root) > 0;
      if (is_fed_by_root) within_node({kBroadcast, output, output, {}, layout_.seat_of(root)});
      among_leaders({kBroadcast, output, output, {}, layout_.node_of(root)});
      if (is_fed_by_root) return;
    } else if (primitive.kind == kAllReduce) {
      within_node({.kind = kReduce, .input = output, .output = output, .op = primitive.op});
      among_leaders({.kind = kAllReduce, .input = output, .output = output, .op = primitive.op});
    } else {
      gather_on_leaders(primitive, within_node, among_leaders);
    }
    const at::Tensor bytes = flat_view(output, at::kByte);
    within_node({kBroadcast, bytes, bytes});
  }

  using RunStep = c10::function_ref<void(const Primitive&)>;

  /// Fills the output of an all-gather on each leader.
  void gather_on_leaders(const Primitive& primitive, RunStep within_node,
                         RunStep among_leaders) const {
    using enum Primitive::Kind;
    if (!leaders_) return within_node({kGather, primitive.input});
    const std::int64_t bytes = primitive.input.numel();
    const auto members = std::views::iota(0, layout_.members());
    const bool is_in_order =
        layout_.places() == layout_.members() && std::ranges::all_of(members, [&](int member) {
          return layout_.place_of(member) == member;
        });
    const at::Tensor blocks =
        is_in_order ? primitive.output : torch_private::empty_bytes(layout_.places() * bytes);
    const auto places = [&](int first, int count) {
      return view_of_memory(blocks, at::kByte, {count * bytes}, first * bytes);
    };
    const int first = layout_.place_of(rank_);
    Tensors pieces(seats_);
    for (int seat = 0; seat < seats_; ++seat) pieces[seat] = places(first + seat, 1);
    if (seats_ == 1) pieces[0].copy_(primitive.input);
    within_node({kGather, primitive.input, {}, pieces});
    if (seats_ < layout_.most_seats())
      places(first + seats_, layout_.most_seats() - seats_).zero_();
    among_leaders({kAllGather, places(first, layout_.most_seats()), blocks});
    if (is_in_order) return;
    for (const int member : members) {
      std::copy_n(memory_of(blocks).data() + (layout_.place_of(member) * bytes), bytes,
                  memory_of(primitive.output).data() + (member * bytes));
    }
  }

  const NodeLayout layout_;
  const int rank_;
  const int node_;
  const int seats_;
  const Segment segment_;
  Members members_;
  Rounds rounds_;
  LeaderRound leader_round_;
  const std::shared_ptr<HostCommunicator> leaders_;
  std::atomic<Duration> timeout_;
  std::shared_ptr<HostCommunicator> all_;
  /// What `all_` has connected. It may be read only once that says it is connected.
  const std::shared_ptr<std::shared_ptr<GlooCollectives>> all_on_gloo_ =
      std::make_shared<std::shared_ptr<GlooCollectives>>();
};

}  // namespace

std::size_t bytes_across_nodes(int seats) {
  return Members::bytes_for(seats) + Rounds::bytes_for(seats) + LeaderRound::bytes_for(seats);
}

std::shared_ptr<HostCommunicator> connect_across_nodes(const ConnectContext& connecting,
                                                       NodeLayout layout, Segment segment,
                                                       const ConnectGloo& gloo) {
  return std::make_shared<AcrossNodes>(connecting, std::move(layout), std::move(segment), gloo);
}

}  // namespace rankmesh::detail::shm
