#include "rankmesh/reshard/comparison.h"

#include <algorithm>
#include <map>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/reshard/directory.h"
#include "rankmesh/reshard/relay.h"

namespace rankmesh::detail::reshard {
namespace {

/// A subject, the number of the replica on its member, and its holding.
using ReplicaRegistration = std::tuple<std::string, int, Offer>;
/// The number of a replica, and the corners of a cell.
using CellRequest = std::tuple<int, Shape, Shape>;

}  // namespace

Comparison::Comparison(PrimitiveRunner& runner, std::vector<Replica> replicas)
    : replicas_(std::move(replicas)) {
  const GroupInfo& group = runner.group();
  Messages registrations(group.size());
  for (int number = 0; const auto& [key, shard, meta] : replicas_)
    registrations[directory_member_of(key, group)] +=
        encode(ReplicaRegistration(key, number++, Offer::of(meta)));
  const Messages requests =
      relay_to_each(runner, ask_for_cells(group, relay_to_each(runner, std::move(registrations))));
  for (int directory_member = 0; directory_member < group.size(); ++directory_member) {
    for (std::size_t offset = 0; offset < requests[directory_member].size();) {
      const auto [replica, begin, end] = decode<CellRequest>(requests[directory_member], offset);
      requested_.push_back({directory_member, replica, box_between(begin, end)});
    }
  }
}

Messages Comparison::ask_for_cells(const GroupInfo& group, const Messages& registrations) {
  struct Holder {
    int member;
    int replica;
    std::string name;
  };
  struct KeyEntry {
    DirectoryEntry entry;  // whose owners are indices of the offerers
    std::vector<Holder> holders;
  };
  std::map<std::string, KeyEntry> entries;
  for (int member = 0; member < group.size(); ++member) {
    for (std::size_t offset = 0; offset < registrations[member].size();) {
      auto [key, replica, offer] = decode<ReplicaRegistration>(registrations[member], offset);
      KeyEntry& key = entries[std::move(key)];
      key.entry.add(offer, member, static_cast<int>(key.holders.size()));
      key.holders.push_back({member, replica, std::move(offer.name)});
    }
  }

  Messages requests(group.size());
  for (const auto& [key, key] : entries) {
    const auto ask = [&, &holders = key.holders](const Box& box, CellTree::Owners owners) {
      if (owners.size() < 2) return;
      Difference& cell = cells_.emplace_back(Difference{.box = box});
      for (const std::int64_t owner : owners) {
        const auto& [member, replica, name] = holders[owner];
        cell.holders.push_back({member, name, 0});
        requests[member] += encode(CellRequest(replica, Shape(box.begin.begin(), box.begin.end()),
                                               Shape(box.end.begin(), box.end.end())));
      }
    };
    const std::string& name = key.holders[0].name;
    if (const auto cells = key.entry.cut_into_cells(group, name, "replicas", problems_))
      cells->for_each_cell(Box::whole(key.entry.shape()), ask);
  }
  return requests;
}

void Comparison::compute_checksums(const ShardList& shards) {
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  std::vector<ChecksumInput> cells;
  for (const auto& [directory_member, number, box] : requested_) {
    const Replica& replica = replicas_[number];
    cells.push_back({shards.view(replica.shard, box), replica.meta.dtype});
  }
  checksums_ = checksums_of(cells);
}

std::vector<Difference> Comparison::differences(PrimitiveRunner& runner) const {
  Messages answers(runner.group().size());
  for (std::size_t i = 0; i < requested_.size(); ++i)
    answers[requested_[i].directory_member] += encode(checksums_[i]);
  answers = relay_to_each(runner, std::move(answers));

  std::vector<std::size_t> offsets(answers.size());
  std::vector<Difference> differences;
  for (Difference cell : cells_) {
    bool differs = false;
    for (Difference::Holder& holder : cell.holders) {
      holder.checksum = decode<Checksum>(answers[holder.member], offsets[holder.member]);
      differs |= holder.checksum != cell.holders[0].checksum;
    }
    if (differs) differences.push_back(std::move(cell));
  }
  return differences;
}

Outliers outliers_of(const Difference& difference) {
  std::map<Checksum, std::vector<int>> members_by_checksum;
  for (const Difference::Holder& holder : difference.holders)
    members_by_checksum[holder.checksum].push_back(holder.member);
  std::size_t largest = 0;
  for (const auto& [checksum, members] : members_by_checksum)
    largest = std::max(largest, members.size());
  Outliers outliers;
  for (const auto& [checksum, members] : members_by_checksum) {
    std::vector<int>& shards = members.size() == largest ? outliers.undecided : outliers.outvoted;
    shards.insert(shards.end(), members.begin(), members.end());
  }
  if (outliers.undecided.size() == largest) outliers.undecided.clear();
  return outliers;
}

std::string Outliers::describe(const GroupInfo& group) const {
  std::vector<std::string> parts;
  if (!outvoted.empty())
    parts.push_back("it is unlike the others on " + describe_members(group, outvoted));
  if (!undecided.empty())
    parts.push_back("no value has a majority on " + describe_members(group, undecided));
  return fmt::to_string(fmt::join(parts, ", and "));
}

}  // namespace rankmesh::detail::reshard
