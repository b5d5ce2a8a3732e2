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

/// A replica's key, its index on its member, and its description.
using ReplicaRegistration = std::tuple<std::string, int, ShardMeta>;
/// The index of a replica, and the cell of it whose checksum is wanted.
using CellRequest = std::pair<int, Box>;

}  // namespace

Comparison::Comparison(PrimitiveRunner& runner, std::vector<Replica> replicas)
    : replicas_(std::move(replicas)) {
  const GroupInfo& group = runner.group();
  Messages registrations(group.size());
  for (int number = 0; const auto& [key, shard, meta] : replicas_)
    registrations[directory_of(key, group)] += encode(ReplicaRegistration(key, number++, meta));
  const Messages requests =
      relay_to_each(runner, ask_for_cells(group, relay_to_each(runner, std::move(registrations))));
  for (int directory = 0; directory < group.size(); ++directory) {
    for (std::size_t offset = 0; offset < requests[directory].size();) {
      const auto [replica, box] = decode<CellRequest>(requests[directory], offset);
      requested_.push_back({directory, replica, box});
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
    DirectoryEntry shards;  // Its owners are indices into `holders`.
    std::vector<Holder> holders;
  };
  std::map<std::string, KeyEntry> entries;
  for (int member = 0; member < group.size(); ++member) {
    for (std::size_t offset = 0; offset < registrations[member].size();) {
      auto [key, replica, meta] = decode<ReplicaRegistration>(registrations[member], offset);
      KeyEntry& entry = entries[std::move(key)];
      entry.shards.add(meta, member, static_cast<int>(entry.holders.size()));
      entry.holders.push_back({member, replica, std::move(meta.name)});
    }
  }

  Messages requests(group.size());
  for (const auto& [key, entry] : entries) {
    const auto ask = [&, &holders = entry.holders](const Box& box, CellTree::Owners owners) {
      if (owners.size() < 2) return;
      Difference& cell = cells_.emplace_back(Difference{.box = box});
      for (const std::int64_t owner : owners) {
        const auto& [member, replica, name] = holders[owner];
        cell.holders.push_back({member, name, 0});
        requests[member] += encode(CellRequest(replica, box));
      }
    };
    const std::string& name = entry.holders[0].name;
    if (const auto cells = entry.shards.cut_into_cells(group, name, "replicas", problems_))
      cells->for_each_cell(Box::whole(entry.shards.shape()), ask);
  }
  return requests;
}

void Comparison::compute_checksums(const ShardList& shards) {
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  std::vector<ChecksumInput> cells;
  for (const auto& [directory, number, box] : requested_) {
    const Replica& replica = replicas_[number];
    cells.push_back({shards.view(replica.shard, box), replica.meta.dtype});
  }
  checksums_ = checksums_of(cells);
}

std::vector<Difference> Comparison::differences(PrimitiveRunner& runner) const {
  Messages answers(runner.group().size());
  for (std::size_t i = 0; i < requested_.size(); ++i)
    answers[requested_[i].directory] += encode(checksums_[i]);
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
    std::vector<int>& list = members.size() == largest ? outliers.undecided : outliers.outvoted;
    list.insert(list.end(), members.begin(), members.end());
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
