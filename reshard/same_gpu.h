#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/reshard/copy_list.h"
#include "rankmesh/reshard/fingerprint.h"
#include "rankmesh/reshard/geometry/routes.h"
#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail::reshard {

/// The routes between a member and its *neighbours*, which are the other members on its GPU. The
/// receiver maps the sender's sources and copies straight from them. Where the sources cannot be
/// exported, the sender packs each round's pieces into a *window* instead, which is a buffer with
/// two halves that the receiver maps.
///
/// It is valid for as long as the senders' sources stay where they are.
class SameGpuRoutes {
 public:
  /// Every member must call it, from a collective on the CPU, even if it has no `neighbours`. The
  /// windows take at most half of `buffer_bytes`. `routes` must outlive the result. If any member
  /// cannot export or map the memory, all throw the same MismatchError.
  SameGpuRoutes(PrimitiveRunner& runner, const GpuMemory* memory, const Routes& routes,
                const std::set<int>& neighbours, const ShardList& sources,
                std::int64_t buffer_bytes);

  /// Returns the number of rounds, which is the same on all members. It is 0 if none has a route.
  [[nodiscard]] std::int64_t rounds() const { return rounds_; }
  /// Returns the neighbours that this member sends to or receives from.
  [[nodiscard]] std::set<int> peers() const;
  [[nodiscard]] bool has_windows() const;
  /// If either of these is true on any member, all must make the routes again.
  [[nodiscard]] bool is_revoked() const;
  [[nodiscard]] bool have_moved(const ShardList& sources) const;

  /// Works out the copies for these shards. Call it before the first run, and when they change.
  void prepare(const ShardList& sources, const ShardList& targets);

  // A receiver may take a round after its sender has given it, and the sender may give the round
  // after the next once the receiver has taken it. Both enqueue on the current stream.
  void give(std::int64_t round);
  /// Returns a sender whose memory is gone, if there is one.
  [[nodiscard]] std::optional<int> take(std::int64_t round);

 private:
  /// Where a piece lies in its sender's sources.
  struct Place {
    std::size_t storage = 0;
    std::int64_t offset = 0;  ///< In elements.
    Shape strides;
    at::ScalarType dtype = at::kByte;
    auto fields() { return std::tie(storage, offset, strides, dtype); }
  };

  // In both directions, `places` is empty for a route that has a window, and `copies` has a list
  // for each round that the route uses.
  struct Outgoing {
    const Pieces* route;
    std::shared_ptr<ExportedMemory> memory;
    std::vector<Place> places;
    std::vector<CopyList> copies;
  };
  struct Incoming {
    const Pieces* route;
    std::shared_ptr<MappedMemory> memory;
    std::vector<Place> places;
    std::vector<CopyList> copies;
  };

  [[nodiscard]] Outgoing export_sources(const Pieces& route, const ShardList& sources) const;
  [[nodiscard]] std::vector<CopyList> window_copies(const Pieces& route, const at::Tensor& window,
                                                    const ShardList& shards, bool packs) const;

  const GpuMemory* memory_;
  Fingerprint exported_;
  bool had_cpu_sources_;
  std::int64_t rounds_ = 0;
  std::map<int, Outgoing> outgoing_;
  // This is destroyed first, since destroying an export waits until its receiver has unmapped it.
  std::map<int, Incoming> incoming_;
};

}  // namespace rankmesh::detail::reshard
