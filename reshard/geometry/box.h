#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include <c10/util/ArrayRef.h>
#include <c10/util/DimVector.h>
#include <c10/util/FunctionRef.h>

namespace rankmesh::detail::reshard {

/// The indices from `begin` up to `end` in each dimension. With no dimensions it has one element.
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
  /// "[4:8, 0:16]"
  [[nodiscard]] std::string to_string() const;

  std::strong_ordering operator<=>(const Box&) const = default;
};

/// It is empty if they have nothing in common.
Box intersection(Box one, const Box& other);

/// Visits, in order, the boxes that make up the elements from `first` up to `last` of `box` in
/// row-major order. There are at most two for each dimension.
void for_each_in_range(const Box& box, std::int64_t first, std::int64_t last,
                       c10::function_ref<void(const Box&)> visit);

}  // namespace rankmesh::detail::reshard
