#include "rankmesh/topology/ranks.h"

#include <algorithm>
#include <ostream>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/error.h"

namespace rankmesh {
namespace {

class Progression final : public detail::Sequence {
 public:
  Progression(int first, int count, int stride) : first_(first), count_(count), stride_(stride) {}

  int size() const override { return count_; }
  int at(int index) const override { return first_ + (index * stride_); }
  std::optional<int> index_of(int value) const override {
    if (value < first_ || (value - first_) % stride_ != 0 || (value - first_) / stride_ >= count_) {
      return std::nullopt;
    }
    return (value - first_) / stride_;
  }

 private:
  int first_;
  int count_;
  int stride_;
};

class List final : public detail::Sequence {
 public:
  explicit List(std::vector<int> values) : values_(std::move(values)) {
    for (const int value : values_) {
      if (value < 0) throw ArgumentError(fmt::format("rank {} is negative", value));
      if (!indices_.emplace(value, indices_.size()).second) {
        throw ArgumentError(fmt::format("rank {} is listed twice", value));
      }
    }
  }

  int size() const override { return static_cast<int>(values_.size()); }
  int at(int index) const override { return values_[index]; }
  std::optional<int> index_of(int value) const override {
    const auto found = indices_.find(value);
    return found == indices_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::vector<int> values_;
  std::unordered_map<int, int> indices_;
};

class Selection final : public detail::Sequence {
 public:
  Selection(std::shared_ptr<const Sequence> from, std::shared_ptr<const Sequence> positions)
      : from_(std::move(from)), positions_(std::move(positions)) {}

  int size() const override { return positions_->size(); }
  int at(int index) const override { return from_->at(positions_->at(index)); }
  std::optional<int> index_of(int value) const override {
    const auto position = from_->index_of(value);
    return position ? positions_->index_of(*position) : std::nullopt;
  }

 private:
  std::shared_ptr<const Sequence> from_;
  std::shared_ptr<const Sequence> positions_;
};

}  // namespace

Ranks::Ranks() : Ranks(range(0, 0)) {}

Ranks::Ranks(std::vector<int> members) : members_(std::make_shared<List>(std::move(members))) {}

Ranks Ranks::range(int first, int count, int stride) {
  if (first < 0 || count < 0 || stride < 1) {
    throw ArgumentError(
        fmt::format("there is no range of {} ranks from {} with stride {}", count, first, stride));
  }
  return Ranks(std::make_shared<Progression>(first, count, stride));
}

GlobalRank Ranks::operator[](int index) const {
  if (index < 0 || index >= size()) {
    throw ArgumentError(fmt::format("index {} is out of range for {} ranks", index, size()));
  }
  return GlobalRank(members_->at(index));
}

std::optional<int> Ranks::index_of(GlobalRank rank) const {
  return members_->index_of(rank.value());
}

Ranks Ranks::select(const Ranks& positions) const {
  return Ranks(std::make_shared<Selection>(members_, positions.members_));
}

Ranks::Iterator Ranks::begin() const {
  return {members_.get(), 0};
}

Ranks::Iterator Ranks::end() const {
  return {members_.get(), size()};
}

std::vector<int> Ranks::to_vector() const {
  std::vector<int> values;
  values.reserve(size());
  for (const GlobalRank rank : *this) values.push_back(rank.value());
  return values;
}

std::string Ranks::to_string() const {
  constexpr int kLongestInFull = 8;
  constexpr int kShownAtStart = 4;
  if (size() <= kLongestInFull) return fmt::format("{}", to_vector());
  return fmt::format("[{}, ..., {}]", fmt::join(select(range(0, kShownAtStart)).to_vector(), ", "),
                     members_->at(size() - 1));
}

bool Ranks::operator==(const Ranks& other) const {
  return members_ == other.members_ ||
         (size() == other.size() && std::equal(begin(), end(), other.begin()));
}

std::ostream& operator<<(std::ostream& out, GlobalRank rank) {
  return out << rank.value();
}

std::ostream& operator<<(std::ostream& out, const Ranks& ranks) {
  return out << ranks.to_string();
}

}  // namespace rankmesh
