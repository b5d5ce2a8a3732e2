#pragma once

#include <compare>
#include <set>
#include <string>
#include <vector>

namespace rankmesh::detail::ipc {

/// Says which members of a communicator share a GPU, and how those on different GPUs reach each
/// other. GPUs are numbered in the order of their first members. A member's *seat* is its number
/// among the members on its GPU.
///
/// NCCL refuses a communicator with two members on one GPU, so the members are joined by several
/// *bridges*, each of which takes at most one member from every GPU.
class Layout {
 public:
  /// A bridge takes seat `if_clear` from the GPUs whose number has `bit` clear, and seat `if_set`
  /// from the others. Two GPUs differ in some bit, so a few bridges join any two members: with s
  /// seats on each of g GPUs, a member is in 1 + (s - 1) log2(g) of them.
  struct Bridge {
    int bit = 0;
    int if_clear = 0;
    int if_set = 0;
    auto operator<=>(const Bridge&) const = default;
  };

  /// `gpu_names` has a text for each member, which is equal for the members on one GPU.
  explicit Layout(const std::vector<std::string>& gpu_names);

  [[nodiscard]] int gpus() const { return static_cast<int>(members_on_.size()); }
  [[nodiscard]] int gpu_of(int member) const { return gpu_of_[member]; }
  [[nodiscard]] int seat_of(int member) const { return seat_of_[member]; }
  [[nodiscard]] const std::vector<int>& members_on(int gpu) const { return members_on_[gpu]; }

  /// Returns the bridge that joins two members on different GPUs. For members in seat 0, it is
  /// Bridge{}, which has a member on every GPU.
  [[nodiscard]] Bridge bridge_between(int member, int other) const;
  /// Returns the bridges that have this member and join it to another GPU.
  [[nodiscard]] std::set<Bridge> bridges_of(int member) const;
  /// Returns the members of a bridge, in the order of their GPUs.
  [[nodiscard]] std::vector<int> members_of(const Bridge& bridge) const;

 private:
  std::vector<int> gpu_of_;
  std::vector<int> seat_of_;
  std::vector<std::vector<int>> members_on_;
};

}  // namespace rankmesh::detail::ipc
