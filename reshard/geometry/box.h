#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include <c10/util/ArrayRef.h>
#include <c10/util/DimVector.h>
#include <c10/util/FunctionRef.h>

namespace rankmesh::detail::reshard {

/// A rectangular part of a tensor, which covers the indices from `begin` up to but not including
/// `end` in each dimension. A box with no dimensions has one element.
struct Box {
  c10::DimVector begin;
  c10::DimVector end;

  static Box whole(c10::IntArrayRef shape) {
    return {c10::DimVector(shape.size(), 0), c10::DimVector(shape)};
  }

  [[nodiscard]] int dims() const { return static_cast<int>(begin.size()); }
  [[nodiscard]] c10::DimVector sizes() const;
  [[nodiscard]] std::int64_t numel() const;
  [[nodiscard]] bool empty() const { return numel() == 0; }
  [[nodiscard]] bool contains(const Box& other) const;
  /// Returns text such as "[4:8, 0:16]".
  [[nodiscard]] std::string to_string() const;

  std::strong_ordering operator<=>(const Box&) const = default;
};

/// Returns the part that the two boxes have in common, which may be empty.
Box intersection(Box one, const Box& other);

/// Takes the elements of `box` whose row-major indices run from `first` up to but not including
/// `last`, and visits, in order, the boxes that make them up. There are at most two for each
/// dimension.
void for_each_in_range(const Box& box, std::int64_t first, std::int64_t last,
                       c10::function_ref<void(const Box&)> visit);

}  // namespace rankmesh::detail::reshard
