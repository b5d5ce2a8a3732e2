#pragma once

#include "rankmesh/comm/backends/shm/leader_round.h"
#include "rankmesh/comm/backends/shm/node_layout.h"
#include "rankmesh/comm/core/host_communicator.h"

namespace rankmesh::detail::shm {

/// Returns whether a reduction has the same bits in whatever order its values are combined.
inline bool is_exact_reduction(const Primitive& primitive) {
  return primitive.reduces() && at::isIntegralType(primitive.input.scalar_type(), true);
}

/// A collective of a group that spans nodes, in one LeaderRound and one collective among the
/// leaders. Every call of such a group begins with this, because it compares the members' calls. If
/// the call's data does not fit, that is all that it does.
class SmallCollective {
 public:
  /// `rank` is this member's. The arguments must outlive this object.
  SmallCollective(const NodeLayout& layout, int rank, LeaderRound& round,
                  const Primitive& primitive);

  /// Returns whether run() moves the data too. Members that agree on the call get the same answer.
  [[nodiscard]] bool carries_data() const { return method_ != Method::kCompareOnly; }
  /// `leaders` is null unless this member is one. If the calls differ, this throws CallsDiffer on
  /// every member.
  void run(HostCommunicator* leaders, const Deadline& deadline);

 private:
  /// What the leaders do. Sums of floats are gathered, so that each node can add in Gloo's order.
  enum class Method : std::uint8_t { kCompareOnly, kBroadcast, kReduce, kGather };

  [[nodiscard]] Method choose_method() const;
  [[nodiscard]] bool is_root() const { return rank_ == primitive_.peer; }
  void contribute();
  void lead(HostCommunicator& leaders, const Deadline& deadline) const;
  /// Returns the leaders' collective, whose input it builds from this node's contributions.
  [[nodiscard]] Primitive step_of_leaders() const;
  void keep_result(const at::Tensor& output) const;
  void take_own_part() const;

  const NodeLayout& layout_;
  int rank_;
  LeaderRound& round_;
  const Primitive& primitive_;
  std::size_t bytes_;  // The size of one contribution.
  Method method_;
};

}  // namespace rankmesh::detail::shm
