#include "rankmesh/comm/backends/shm/collective.h"

#include <algorithm>

#include "rankmesh/comm/backends/common/ring_order.h"
#include "rankmesh/control/failure.h"

namespace rankmesh::detail::shm {
namespace {

using Bytes = std::span<std::byte>;
using BytesOf = c10::function_ref<Bytes(int member)>;

/// If the members' inputs together have at most this many bytes, every member reduces all of them,
/// which saves a round.
constexpr std::size_t kSmallReduction = 32 << 10;

void put(Bytes from, std::byte* to) {
  if (from.data() != to) std::ranges::copy(from, to);
}

void get(const std::byte* from, Bytes to) {
  std::copy_n(from, to.size(), to.data());
}

class Collective {
 public:
  Collective(const Members& members, Rounds& rounds, const Primitive& primitive,
             const Deadline& deadline)
      : rank_(members.rank()),
        size_(members.size()),
        rounds_(rounds),
        primitive_(primitive),
        deadline_(deadline),
        input_(memory_of(primitive.input)),
        output_(memory_of(primitive.output)),
        digest_(CallHeader::of(primitive).digest) {}

  void run() {
    using enum Primitive::Kind;
    const int root = primitive_.peer;
    const bool is_root = rank_ == root;
    const auto roots_piece = [&](int member) {
      return is_root ? memory_of(primitive_.pieces[member]) : Bytes();
    };
    const auto from_root = [&](int member) { return member == root ? output_ : Bytes(); };
    switch (primitive_.kind) {
      case kAllReduce:
      case kReduce:
        return reduce();
      case kReduceScatter:
        return reduce_scatter();
      case kBroadcast:
        return publish(input_.size(), is_root ? input_ : Bytes(), from_root);
      case kAllGather:
        return publish(input_.size(), input_, [&](int member) {
          return output_.subspan(member * input_.size(), input_.size());
        });
      case kGather:
        return publish(input_.size(), input_, roots_piece);
      case kScatter:
        return exchange(roots_piece, from_root);
      case kAllToAll:
        return exchange(
            [parts = cut(input_, primitive_.send_counts)](int member) { return parts[member]; },
            [parts = cut(output_, primitive_.recv_counts)](int member) { return parts[member]; });
      default:
        barrier();
    }
  }

 private:
  static std::vector<Bytes> cut(Bytes whole, const std::vector<std::int64_t>& counts) {
    std::vector<Bytes> parts;
    for (const std::int64_t count : counts) {
      parts.push_back(whole.first(count));
      whole = whole.subspan(count);
    }
    return parts;
  }

  /// Ends a round. See Rounds::barrier().
  bool barrier(bool has_more = false) {
    // Check the deadline here too, since a long call whose rounds never have to wait would miss it.
    if (std::exchange(has_had_round_, true) && deadline_.expired()) throw timeout_error(deadline_);
    return rounds_.barrier(digest_, deadline_, has_more);
  }

  /// Returns the slot for `member` in this member's staging buffer of the next round.
  [[nodiscard]] std::byte* slot_for(int member) const {
    return rounds_.own_staging() + (member * rounds_.slot_bytes());
  }
  /// Returns a slot in the staging buffer that `member` wrote for the last round.
  [[nodiscard]] std::byte* slot_on(int member, int slot) const {
    return rounds_.staging_of(member) + (slot * rounds_.slot_bytes());
  }

  /// Each member writes `own`, which has either `bytes` bytes or none, to its staging buffer. It
  /// then copies each member's data to `wants(member)`, which is empty if it does not need that
  /// data.
  void publish(std::size_t bytes, Bytes own, BytesOf wants) {
    const std::size_t step = rounds_.staging_bytes();
    for (std::size_t done = 0; done < bytes || !has_had_round_; done += step) {
      const Bytes published = piece_of(own, done, step);
      put(published, rounds_.own_staging());
      barrier();
      for (int member = 0; member < size_; ++member) {
        const Bytes to = piece_of(wants(member), done, step);
        if (member == rank_) {
          put(published.first(to.size()), to.data());
        } else {
          get(rounds_.staging_of(member), to);
        }
      }
    }
  }

  /// Sends `outgoing(member)` to each member, and receives `incoming(member)` from each. Only a
  /// pair's two members know its length, so all continue until none has more to send.
  void exchange(BytesOf outgoing, BytesOf incoming) {
    const std::size_t step = rounds_.slot_bytes();
    bool more = true;
    for (std::size_t done = 0; more; done += step) {
      more = false;
      for (int member = 0; member < size_; ++member) {
        if (member == rank_) continue;
        put(piece_of(outgoing(member), done, step), slot_for(member));
        more = more || done + step < outgoing(member).size();
      }
      more = barrier(more);
      for (int member = 0; member < size_; ++member) {
        if (member != rank_) get(slot_on(member, rank_), piece_of(incoming(member), done, step));
      }
    }
    put(outgoing(rank_), incoming(rank_).data());
  }

  /// Combines `own`, a piece of the input, with the pieces that the other members wrote for this
  /// one.
  void reduce_slots(const RingOrder& order, Bytes own, std::byte* out) const {
    const auto values_of = [&](int member) -> const std::byte* {
      return member == rank_ ? own.data() : slot_on(member, rank_);
    };
    order.reduce(values_of, own.data() - input_.data(), own.size(), slot_for(rank_), out);
  }

  [[nodiscard]] bool gets_result(int member) const {
    return primitive_.kind == Primitive::Kind::kAllReduce || member == primitive_.peer;
  }

  void reduce() {
    const RingOrder order(primitive_.input, size_, primitive_.op);
    if (input_.size() * size_ > kSmallReduction) return reduce_in_parts(order);
    put(input_, rounds_.own_staging());
    barrier();
    if (!gets_result(rank_)) return;
    order.reduce([&](int member) { return rounds_.staging_of(member); }, 0, output_.size(),
                 output_.data(), output_.data());
  }

  // Each member reduces one part of every chunk, and writes the result over the slots that it has
  // just read. The slots' owners copy it out one round later. A cache line thus moves between cores
  // half as often as it would with a separate slot for each direction.
  void reduce_in_parts(const RingOrder& order) {
    const bool receives = gets_result(rank_);
    const std::size_t fair_share = (input_.size() / size_ / kLinePair + 1) * kLinePair;
    const std::size_t length = std::min(rounds_.slot_bytes(), fair_share);
    const std::size_t chunks = (input_.size() - 1) / (length * size_) + 1;
    const auto part = [&](std::size_t chunk, int member) {
      return piece_of(input_, (chunk * size_ + member) * length, length);
    };
    for (std::size_t chunk = 0; chunk <= chunks; ++chunk) {
      for (int member = 0; member < size_; ++member) {
        if (member != rank_) put(part(chunk, member), slot_for(member));
      }
      barrier();
      for (int member = 0; receives && chunk > 0 && member < size_; ++member) {
        if (member != rank_) get(slot_for(member), part(chunk - 1, member));
      }
      const Bytes own = part(chunk, rank_);
      const Bytes result = receives ? own : Bytes(slot_for(rank_), own.size());
      reduce_slots(order, own, result.data());
      for (int member = 0; member < size_; ++member) {
        if (member != rank_ && gets_result(member)) put(result, slot_on(member, rank_));
      }
    }
  }

  void reduce_scatter() {
    const RingOrder order(primitive_.input, size_, primitive_.op);
    const std::size_t share = output_.size();
    const std::size_t step = rounds_.slot_bytes();
    for (std::size_t done = 0; done < share || !has_had_round_; done += step) {
      const auto part = [&](int member) {
        return piece_of(input_.subspan(member * share, share), done, step);
      };
      for (int member = 0; member < size_; ++member) {
        if (member != rank_) put(part(member), slot_for(member));
      }
      barrier();
      reduce_slots(order, part(rank_), output_.data() + done);
    }
  }

  int rank_;
  int size_;
  Rounds& rounds_;
  const Primitive& primitive_;
  const Deadline& deadline_;
  Bytes input_;
  Bytes output_;
  Digest digest_;
  bool has_had_round_ = false;
};

}  // namespace

void run_collective(const Members& members, Rounds& rounds, const Primitive& primitive,
                    const Deadline& deadline) {
  Collective(members, rounds, primitive, deadline).run();
}

}  // namespace rankmesh::detail::shm
