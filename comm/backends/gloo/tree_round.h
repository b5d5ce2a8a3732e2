#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "rankmesh/comm/backends/gloo/messages.h"

namespace rankmesh::detail {

/// The step with which every collective on Gloo begins. Frames go up a tree to member 0, and back
/// down, and so every member learns whether all digests agree. Two members just swap their frames.
///
/// The messages are the same for every collective, so members that are in different ones still
/// meet. A small collective travels in the frames, and then takes no other step.
class TreeRound {
 public:
  /// Whether the whole collective fits into the frames. Members that agree get the same answer.
  static bool carries(const Primitive& primitive, int size);

  /// Starts the messages that wait for no other. The arguments must outlive the round.
  TreeRound(GlooMessages& messages, int rank, int size, const Primitive& primitive,
            const Deadline& deadline);

  /// Throws CallsDiffer, on all members, unless they agree.
  void finish();

 private:
  using Bytes = std::span<std::byte>;
  /// Stretches of memory that count as one, end to end.
  using Pieces = c10::SmallVector<Bytes, 4>;

  struct Neighbour {
    int member;
    GlooFrame arriving;
    std::unique_ptr<Work> work;
  };

  Neighbour post_receive(int member);
  void send(const GlooFrame& frame, int member);
  [[nodiscard]] GlooFrame frame_of(const Pieces& payload) const;
  /// What member 0 sends down, given the contributions of all.
  [[nodiscard]] GlooFrame result_of(const Pieces& contributions) const;
  void reduce(const Pieces& contributions, std::size_t offset, Bytes out) const;
  /// Where this member's output lies in the result. Nothing, if it gets none.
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
  CallHeader header_;  // with the digests that have been merged so far
  Pieces payload_;     // this member's contribution, and then those of its subtree
  std::vector<Neighbour> children_;
  std::optional<Neighbour> parent_;  // of two members, each is the other's
  std::vector<std::unique_ptr<Work>> sends_;
};

}  // namespace rankmesh::detail
