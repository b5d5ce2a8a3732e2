#include "rankmesh/topology/partition.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/topology/error.h"

namespace rankmesh {

struct Partition::Irregular {
  std::vector<int> part_of;
  std::vector<Ranks> members;
};

Partition::Partition(int world_size, int ranks_per_part)
    : world_size_(world_size), ranks_per_part_(std::min(ranks_per_part, world_size)) {
  if (ranks_per_part_ < 1)
    throw ArgumentError(
        fmt::format("cannot divide {} ranks into parts of {}", world_size, ranks_per_part));
}

Partition::Partition(std::vector<int> part_of, std::vector<std::string> names)
    : Partition(static_cast<int>(part_of.size()),
                static_cast<int>(std::ranges::count(part_of, 0))) {
  bool regular = true;
  std::vector<std::vector<int>> members(names.size());
  for (int rank = 0; rank < world_size_; ++rank) {
    regular = regular && part_of[rank] == rank / ranks_per_part_;
    members[part_of[rank]].push_back(rank);
  }
  names_ = std::make_shared<std::vector<std::string>>(std::move(names));
  if (regular) return;
  irregular_ = std::make_shared<Irregular>(
      Irregular{std::move(part_of), std::vector<Ranks>(members.begin(), members.end())});
}

Partition Partition::blocks(int world_size, int ranks_per_part) {
  return {world_size, ranks_per_part};
}

Partition Partition::by_names(const std::vector<std::string>& names) {
  std::unordered_map<std::string_view, int> numbers;
  std::vector<std::string> distinct;
  std::vector<int> part_of;
  for (const std::string& name : names) {
    const auto [entry, is_new] = numbers.try_emplace(name, numbers.size());
    if (is_new) distinct.push_back(name);
    part_of.push_back(entry->second);
  }
  return {std::move(part_of), std::move(distinct)};
}

int Partition::count() const {
  return irregular_ ? static_cast<int>(irregular_->members.size())
                    : ((world_size_ - 1) / ranks_per_part_) + 1;
}

int Partition::of(GlobalRank rank) const {
  if (rank.value() < 0 || rank.value() >= world_size_) {
    throw ArgumentError(
        fmt::format("there is no rank {} in a world of {}", rank.value(), world_size_));
  }
  return irregular_ ? irregular_->part_of[rank.value()] : rank.value() / ranks_per_part_;
}

int Partition::local_rank(GlobalRank rank) const {
  return members(of(rank)).index_of(rank).value();
}

Ranks Partition::members(int part) const {
  if (part < 0 || part >= count())
    throw ArgumentError(fmt::format("there is no node or domain {} among {}", part, count()));
  if (irregular_) return irregular_->members[part];
  const int first = part * ranks_per_part_;
  return Ranks::range(first, std::min(ranks_per_part_, world_size_ - first));
}

Ranks Partition::with_local_rank(int local_rank) const {
  if (local_rank < 0) throw ArgumentError(fmt::format("local rank {} is negative", local_rank));
  if (!irregular_) {
    if (local_rank >= ranks_per_part_) return {};
    return Ranks::range(local_rank, ((world_size_ - 1 - local_rank) / ranks_per_part_) + 1,
                        ranks_per_part_);
  }
  std::vector<int> found;
  for (const Ranks& part : irregular_->members) {
    if (local_rank < part.size()) found.push_back(part[local_rank].value());
  }
  return Ranks(std::move(found));
}

std::string Partition::name(int part) const {
  return names_ ? names_->at(part) : "";
}

bool Partition::nests_in(const Partition& outer) const {
  if (is_blocks() && outer.is_blocks())
    return outer.count() == 1 || outer.ranks_per_part_ % ranks_per_part_ == 0;
  return std::ranges::all_of(Ranks::range(0, world_size_), [&](GlobalRank rank) {
    return outer.of(rank) == outer.of(members(of(rank))[0]);
  });
}

Partition Partition::among(const Ranks& ranks) const {
  std::vector<int> numbers(count(), -1);
  std::vector<std::string> names;
  std::vector<int> part_of;
  for (const GlobalRank rank : ranks) {
    int& number = numbers[of(rank)];
    if (number < 0) {
      number = static_cast<int>(names.size());
      names.push_back(name(of(rank)));
    }
    part_of.push_back(number);
  }
  return {std::move(part_of), std::move(names)};
}

Partition Partition::slice(int first, int count) const {
  if (first == 0 && count == world_size_) return *this;
  if (!irregular_ && first % ranks_per_part_ == 0) return blocks(count, ranks_per_part_);
  return among(Ranks::range(first, count));
}

}  // namespace rankmesh
