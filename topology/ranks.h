#pragma once

#include <compare>
#include <concepts>
#include <cstddef>
#include <iosfwd>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace rankmesh {

/// A rank within the whole job. A rank within a group is a plain `int`, so the compiler catches
/// code that mixes up the two.
class GlobalRank {
 public:
  constexpr explicit GlobalRank(int value) : value_(value) {}
  [[nodiscard]] constexpr int value() const { return value_; }
  constexpr explicit operator int() const { return value_; }
  constexpr auto operator<=>(const GlobalRank&) const = default;

 private:
  int value_;
};

std::ostream& operator<<(std::ostream& out, GlobalRank rank);

namespace detail {

/// The storage behind Ranks: distinct integers in a fixed order, which an implementation may
/// compute on demand. index_of() is the inverse of at(), and returns nothing for a value that is
/// absent.
class Sequence {
 public:
  virtual ~Sequence() = default;
  [[nodiscard]] virtual int size() const = 0;
  [[nodiscard]] virtual int at(int index) const = 0;
  [[nodiscard]] virtual std::optional<int> index_of(int value) const = 0;
};

/// An axis of a grid, and the number of positions along it.
struct Axis {
  std::string name;
  int size;
};

}  // namespace detail

/// The members of a group, in the order of their ranks within the group.
///
/// A Ranks is immutable and cheap to copy. Members that follow from arithmetic are never stored, so
/// a million of them take no more memory than two.
class Ranks {
 public:
  class Iterator;

  /// Makes an empty list.
  Ranks();
  /// Holds these members, in this order. Throws ArgumentError if one is negative or repeated.
  explicit Ranks(std::vector<int> members);
  template <std::derived_from<detail::Sequence> Members>
  explicit Ranks(std::shared_ptr<Members> members) : members_(std::move(members)) {}
  /// Returns the `count` ranks `first`, `first + stride`, and so on. Throws ArgumentError if
  /// `first` or `count` is negative, or `stride` is less than 1.
  static Ranks range(int first, int count, int stride = 1);

  [[nodiscard]] int size() const { return members_->size(); }
  [[nodiscard]] bool empty() const { return size() == 0; }
  /// Returns the member at `index`. Throws ArgumentError if `index` is out of range.
  GlobalRank operator[](int index) const;
  /// Returns the position of `rank` in the list, or nothing if it is not a member.
  [[nodiscard]] std::optional<int> index_of(GlobalRank rank) const;
  [[nodiscard]] bool contains(GlobalRank rank) const { return index_of(rank).has_value(); }

  /// Returns the members at `positions`, all of which must be less than size().
  [[nodiscard]] Ranks select(const Ranks& positions) const;

  [[nodiscard]] Iterator begin() const;
  [[nodiscard]] Iterator end() const;
  [[nodiscard]] std::vector<int> to_vector() const;
  /// Formats the list as "[0, 2, 4]". The middle of a long list is left out.
  [[nodiscard]] std::string to_string() const;

  bool operator==(const Ranks& other) const;

 private:
  std::shared_ptr<const detail::Sequence> members_;
};

/// A forward iterator, which stays valid as long as any copy of its Ranks exists.
class Ranks::Iterator {
 public:
  using iterator_category = std::forward_iterator_tag;
  using value_type = GlobalRank;
  using difference_type = std::ptrdiff_t;
  using reference = GlobalRank;
  using pointer = void;

  Iterator() = default;
  Iterator(const detail::Sequence* members, int index) : members_(members), index_(index) {}

  GlobalRank operator*() const { return GlobalRank(members_->at(index_)); }
  Iterator& operator++() {
    ++index_;
    return *this;
  }
  Iterator operator++(int) { return {members_, index_++}; }
  bool operator==(const Iterator&) const = default;

 private:
  const detail::Sequence* members_ = nullptr;
  int index_ = 0;
};

std::ostream& operator<<(std::ostream& out, const Ranks& ranks);

/// Describes all the groups that share a name: how many there are, their smallest and largest
/// sizes, and the members of the first. If no rank has such a group, the numbers are 0 and `first`
/// is empty.
struct GroupSummary {
  int count = 0;
  int smallest = 0;
  int largest = 0;
  Ranks first;
};

}  // namespace rankmesh
