#include "rankmesh/comm/backends/ipc/layout.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

namespace rankmesh::detail::ipc {

Layout::Layout(const std::vector<std::string>& gpu_names) {
  std::map<std::string, int> numbers;
  for (const std::string& name : gpu_names) {
    const auto [entry, is_new] = numbers.try_emplace(name, gpus());
    if (is_new) members_on_.emplace_back();
    std::vector<int>& neighbours = members_on_[entry->second];
    seat_of_.push_back(static_cast<int>(neighbours.size()));
    neighbours.push_back(static_cast<int>(gpu_of_.size()));
    gpu_of_.push_back(entry->second);
  }
}

Layout::Bridge Layout::bridge_between(int member, int other) const {
  if (seat_of(member) == seat_of(other)) return {0, seat_of(member), seat_of(member)};
  const int bit = std::countr_zero(static_cast<unsigned>(gpu_of(member) ^ gpu_of(other)));
  if ((gpu_of(member) >> bit & 1) != 0) std::swap(member, other);
  return {bit, seat_of(member), seat_of(other)};
}

std::set<Layout::Bridge> Layout::bridges_of(int member) const {
  std::size_t seats = 0;
  for (const std::vector<int>& members : members_on_) seats = std::max(seats, members.size());
  const int own = seat_of(member);
  std::set<Bridge> bridges = {{0, own, own}};
  for (int bit = 0; (1 << bit) < gpus(); ++bit) {
    const bool is_set = (gpu_of(member) >> bit & 1) != 0;
    for (int seat = 0; std::cmp_less(seat, seats); ++seat) {
      if (seat != own) bridges.insert({bit, is_set ? seat : own, is_set ? own : seat});
    }
  }
  // Every member of a bridge must judge it alike, so this looks only at the bridge.
  std::erase_if(bridges, [&](const Bridge& bridge) {
    const std::vector<int> members = members_of(bridge);
    return std::ranges::all_of(members, [&](int other) {
      return bridge.if_clear == bridge.if_set ? other == member : seat_of(other) == own;
    });
  });
  return bridges;
}

std::vector<int> Layout::members_of(const Bridge& bridge) const {
  std::vector<int> members;
  for (int gpu = 0; gpu < gpus(); ++gpu) {
    const int seat = (gpu >> bridge.bit & 1) != 0 ? bridge.if_set : bridge.if_clear;
    if (std::cmp_less(seat, members_on(gpu).size())) members.push_back(members_on(gpu)[seat]);
  }
  return members;
}

}  // namespace rankmesh::detail::ipc
