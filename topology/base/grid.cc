#include "rankmesh/topology/base/grid.h"

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>

namespace rankmesh::detail {
namespace {

/// A point's number is written in mixed radix, with one digit for each axis.
struct Digit {
  int size;
  int stride;
  bool chosen;

  [[nodiscard]] int of(int point) const { return point / stride % size; }
};

std::vector<Digit> digits_of(const Grid& grid, const Grid::Names& chosen) {
  std::vector<Digit> digits;
  int stride = 1;
  for (const auto& [name, size] : grid.axes()) {
    digits.push_back({size, stride, std::ranges::count(chosen, name) > 0});
    stride *= size;
  }
  return digits;
}

/// The points that differ from one another only in the chosen digits.
class Lattice final : public Sequence {
 public:
  Lattice(std::vector<Digit> digits, int point) : digits_(std::move(digits)), origin_(point) {
    std::erase_if(digits_, [](const Digit& digit) { return !digit.chosen; });
    for (const Digit& digit : digits_) {
      origin_ -= digit.of(point) * digit.stride;
      size_ *= digit.size;
    }
  }

  int size() const override { return size_; }

  int at(int index) const override {
    int point = origin_;
    for (const Digit& digit : digits_) {
      point += index % digit.size * digit.stride;
      index /= digit.size;
    }
    return point;
  }

  std::optional<int> index_of(int point) const override {
    if (point < 0) return std::nullopt;
    int index = 0;
    for (const Digit& digit : std::views::reverse(digits_)) {
      index = (index * digit.size) + digit.of(point);
    }
    return at(index) == point ? std::optional(index) : std::nullopt;
  }

 private:
  std::vector<Digit> digits_;
  int origin_;
  int size_ = 1;
};

/// The points whose position is in [begin, end), where a point's position is its chosen digits read
/// as one number. The bounds may fall in the middle of a digit, so the points do not form a
/// lattice, and are found by counting.
class Slab final : public Sequence {
 public:
  Slab(std::vector<Digit> digits, int begin, int end)
      : digits_(std::move(digits)), begin_(begin), end_(end) {
    for (const Digit& digit : digits_) {
      if (digit.chosen) {
        positions_ *= digit.size;
      } else {
        per_position_ *= digit.size;
      }
    }
  }

  int size() const override { return (end_ - begin_) * per_position_; }

  int at(int index) const override {
    return *std::ranges::partition_point(std::views::iota(0, points()), [&](int point) {
      return point + 1 < points() && members_below(point + 1) <= index;
    });
  }

  std::optional<int> index_of(int point) const override {
    if (point < 0 || point >= points()) return std::nullopt;
    const int index = members_below(point);
    return index < size() && at(index) == point ? std::optional(index) : std::nullopt;
  }

 private:
  [[nodiscard]] int points() const { return positions_ * per_position_; }

  [[nodiscard]] int positions_within(int from, int count) const {
    return std::max(0, std::min(from + count, end_) - std::max(from, begin_));
  }

  /// Counts the members that are less than `point`. Each of those has the same slowest digits as
  /// `point`, and then one digit that is smaller.
  [[nodiscard]] int members_below(int point) const {
    int members = 0;
    int first_position = 0;
    int positions = positions_;
    int per_position = per_position_;
    for (const Digit& digit : std::views::reverse(digits_)) {
      const int value = digit.of(point);
      if (digit.chosen) {
        positions /= digit.size;
        members += per_position * positions_within(first_position, value * positions);
        first_position += value * positions;
      } else {
        per_position /= digit.size;
        members += value * per_position * positions_within(first_position, positions);
      }
    }
    return members;
  }

  std::vector<Digit> digits_;
  int begin_;
  int end_;
  int positions_ = 1;
  int per_position_ = 1;
};

}  // namespace

Grid::Grid(std::vector<Axis> axes) : axes_(std::move(axes)) {}

int Grid::stride(std::string_view axis) const {
  int stride = 1;
  for (const auto& [name, size] : axes_) {
    if (name == axis) break;
    stride *= size;
  }
  return stride;
}

Ranks Grid::along(const Names& axes, int point) const {
  return Ranks(std::make_shared<Lattice>(digits_of(*this, axes), point));
}

Ranks Grid::slab(const Names& axes, int begin, int end) const {
  return Ranks(std::make_shared<Slab>(digits_of(*this, axes), begin, end));
}

}  // namespace rankmesh::detail
