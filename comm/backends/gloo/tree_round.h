#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "rankmesh/comm/backends/gloo/messages.h"

namespace rankmesh::detail {

/// The first step of every collective on Gloo. Frames travel up a tree to member 0 and back down,
/// so that every member learns whether all the digests agree. Two members just swap their frames.
///
/// Every kind of collective sends the same messages in this step, so it completes even if the
/// members are in different calls. A small collective carries its data in the frames, and needs no
/// other step.
class TreeRound {
 public:
  /// Returns whether the collective's data fits into the frames. Members that agree on the call get
  /// the same answer.
  static bool carries(const Primitive& primitive, int size);

  /// Starts the messages that do not depend on any other. The arguments must outlive the round.
  TreeRound(GlooMessages& messages, int rank, int size, const Primitive& primitive,
            const Deadline& deadline);

  /// Blocks until the round is over, and writes the output if the frames carried the data. If the
  /// members disagree on the call, it throws CallsDiffer on all of them.
  void finish();

 private:
  using Bytes = std::span<std::byte>;
  /// Ranges of memory that are read as one buffer, in order.
  using Pieces = c10::SmallVector<Bytes, 4>;

  struct Neighbour {
    int member;
    GlooFrame arriving;
    std::unique_ptr<Work> work;
  };

  Neighbour post_receive(int member);
  void send(const GlooFrame& frame, int member);
  [[nodiscard]] GlooFrame frame_of(const Pieces& payload) const;
  /// Returns the frame that member 0 sends down, given every member's contribution.
  [[nodiscard]] GlooFrame result_of(const Pieces& contributions) const;
  void reduce(const Pieces& contributions, std::size_t offset, Bytes out) const;
  /// Returns the offset of this member's output in the result, or nothing if it has no output.
  [[nodiscard]] std::optional<std::size_t> own_offset() const;
  void take_own_part(const Pieces& result) const;
  void finish_swap();
  void finish_tree();

  GlooMessages& messages_;
  int rank_;
  int size_;
  const Primitive& primitive_;
  const Deadline& deadline_;
  bool carries_;
  CallHeader header_;  // Holds the digests that have been merged so far.
  Pieces payload_;     // This member's contribution, followed by those of its subtree.
  std::vector<Neighbour> children_;
  std::optional<Neighbour> parent_;  // In a group of two, each member is the other's parent.
  std::vector<std::unique_ptr<Work>> sends_;
};

}  // namespace rankmesh::detail
