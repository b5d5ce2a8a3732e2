#include "rankmesh/reshard/staging.h"

#include <cstring>
#include <optional>
#include <utility>

#include "rankmesh/reshard/copy_list.h"

namespace rankmesh::detail::reshard {
namespace {

/// A piece in host memory, seen as contiguous rows of equal length, so that memcpy can copy it. For
/// a small piece, making two views and calling copy_ would cost more than the copy itself, and a
/// model has thousands of them.
class Rows {
 public:
  /// Returns nothing if the piece needs more than a copy of bytes on the CPU, or if its rows are
  /// too short for this to pay off.
  static std::optional<Rows> of(const ShardList& shards, const Piece& piece,
                                const at::Tensor& buffer) {
    constexpr std::int64_t kShortest = 64;
    const at::Tensor& tensor = shards.tensors[piece.shard];
    if (!tensor.is_cpu() || !buffer.is_cpu() || tensor.scalar_type() != piece.dtype ||
        tensor.is_conj() || tensor.is_neg())
      return std::nullopt;
    Rows rows(tensor, piece.box.sizes(), shards.offset_of(piece.shard, piece.box));
    if (rows.length_ < kShortest && !rows.sizes_.empty()) return std::nullopt;
    return rows;
  }

  /// Calls `copy(row, flat, length)` for each row, and advances `flat` by one row each time.
  void for_each(std::byte* flat, const auto& copy) const { visit(0, first_, flat, copy); }

 private:
  Rows(const at::Tensor& tensor, c10::DimVector sizes, std::int64_t offset)
      : width_(tensor.element_size()),
        first_(static_cast<std::byte*>(tensor.data_ptr()) + (offset * width_)),
        length_(width_),
        sizes_(std::move(sizes)),
        strides_(tensor.strides()) {
    while (!sizes_.empty() &&
           (sizes_.back() == 1 || strides_[sizes_.size() - 1] * width_ == length_))
      length_ *= sizes_.pop_back_val();
  }

  void visit(std::size_t dim, std::byte* row, std::byte*& flat, const auto& copy) const {
    if (dim == sizes_.size()) return void(copy(row, std::exchange(flat, flat + length_), length_));
    for (std::int64_t i = 0; i < sizes_[dim]; ++i)
      visit(dim + 1, row + (i * strides_[dim] * width_), flat, copy);
  }

  std::int64_t width_;
  std::byte* first_;
  std::int64_t length_;
  /// The sizes of the dimensions outside a row.
  c10::DimVector sizes_;
  at::IntArrayRef strides_;
};

std::byte* place_in(const at::Tensor& buffer, const Staged& staged) {
  return static_cast<std::byte*>(buffer.data_ptr()) + staged.at;
}

}  // namespace

at::Tensor view_in(const at::Tensor& buffer, const Staged& staged) {
  const Piece& piece = staged.piece;
  return view_of_memory(buffer, piece.dtype, piece.box.sizes(),
                        staged.at / static_cast<std::int64_t>(c10::elementSize(piece.dtype)));
}

void pack(const ShardList& shards, const std::vector<Staged>& pieces, const at::Tensor& buffer) {
  CopyList copies;
  for (const Staged& staged : pieces) {
    if (const auto rows = Rows::of(shards, staged.piece, buffer)) {
      rows->for_each(place_in(buffer, staged), [](auto* row, auto* flat, std::size_t length) {
        std::memcpy(flat, row, length);
      });
    } else {
      copies.add(view_in(buffer, staged), shards.view(staged.piece.shard, staged.piece.box));
    }
  }
  copies.run();
}

void unpack(const ShardList& shards, const std::vector<Staged>& pieces, const at::Tensor& buffer) {
  CopyList copies;
  for (const Staged& staged : pieces) {
    if (const auto rows = Rows::of(shards, staged.piece, buffer)) {
      rows->for_each(place_in(buffer, staged), std::memcpy);
    } else {
      copies.add(shards.view(staged.piece.shard, staged.piece.box), view_in(buffer, staged));
    }
  }
  copies.run();
}

}  // namespace rankmesh::detail::reshard
