#include "rankmesh/reshard/geometry/load_balancer.h"

#include <algorithm>
#include <utility>

namespace rankmesh::detail::reshard {
namespace {

/// Distributes `slots` among the least loaded senders, so that their loads become equal. It updates
/// `loads`, and returns the shares in the order of the senders.
std::vector<Share> assign_to_least_loaded(Replicas senders, std::int64_t slots,
                                          std::int64_t receivers,
                                          std::vector<std::int64_t>& loads) {
  // It may always use a few senders, or one for each receiver. Any further sender is worth a
  // connection only if it sends 64 KiB or more.
  constexpr std::int64_t kFew = 8;
  constexpr std::int64_t kWorthwhile = 4096;
  std::ranges::stable_sort(senders, {}, [&](int sender) { return loads[sender]; });
  const std::int64_t most =
      std::min(std::ssize(senders), std::max({kFew, receivers, slots / kWorthwhile}));
  std::int64_t count = 0;
  std::int64_t volume = slots;
  while (count < most && loads[senders[count]] * count <= volume) volume += loads[senders[count++]];

  senders.resize(count);
  std::ranges::sort(senders);
  std::vector<Share> shares;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t height = (volume / count) + (i < volume % count ? 1 : 0);
    shares.push_back({senders[i], height - std::exchange(loads[senders[i]], height)});
  }
  return shares;
}

}  // namespace

void LoadBalancer::add(int member, const Demand& demand) {
  for (const auto& [replicas, slots] : demand) {
    SetDemand& wanted = demands_[replicas];
    wanted.total += slots;
    ++wanted.receivers;
    if (member < receiver_) wanted.before += slots;
    if (member == receiver_) wanted.own = slots;
  }
}

std::map<Replicas, std::vector<Share>> LoadBalancer::shares() const {
  // The smallest sets offer the least choice, so they go first, and the larger sets then even out
  // the loads.
  std::vector<const std::pair<const Replicas, SetDemand>*> order;
  for (const auto& entry : demands_) order.push_back(&entry);
  std::ranges::stable_sort(order, {}, [](const auto* entry) { return entry->first.size(); });

  std::vector<std::int64_t> loads(members_);
  std::map<Replicas, std::vector<Share>> own;
  for (const auto* entry : order) {
    const auto& [replicas, wanted] = *entry;
    std::int64_t end = 0;
    for (const auto [sender, slots] :
         assign_to_least_loaded(replicas, wanted.total, wanted.receivers, loads)) {
      const std::int64_t begin = std::exchange(end, end + slots);
      const std::int64_t part =
          std::min(end, wanted.before + wanted.own) - std::max(begin, wanted.before);
      if (part > 0) own[replicas].push_back({sender, part});
    }
  }
  return own;
}

}  // namespace rankmesh::detail::reshard
