#include "rankmesh/reshard/comparison.h"

#include <algorithm>
#include <map>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/reshard/offers.h"
#include "rankmesh/reshard/relay.h"

namespace rankmesh::detail::reshard {
namespace {

/// A subject, the number of the replica on its member, and its holding.
using ReplicaOffer = std::tuple<std::string, int, Offer>;
/// The number of a replica, and the corners of a cell.
using CellRequest = std::tuple<int, Shape, Shape>;

}  // namespace

Comparison::Comparison(PrimitiveRunner& runner, std::vector<Replica> replicas)
    : replicas_(std::move(replicas)) {
  const GroupInfo& group = runner.group();
  Messages offers(group.size());
  for (int number = 0; const auto& [subject, shard, holding] : replicas_)
    offers[home_of(subject, group)] += encode(ReplicaOffer(subject, number++, Offer::of(holding)));
  const Messages requests =
      relay_to_each(runner, ask_for_cells(group, relay_to_each(runner, std::move(offers))));
  for (int home = 0; home < group.size(); ++home) {
    for (std::size_t offset = 0; offset < requests[home].size();) {
      const auto [replica, begin, end] = decode<CellRequest>(requests[home], offset);
      asked_.push_back({home, replica, box_between(begin, end)});
    }
  }
}

Messages Comparison::ask_for_cells(const GroupInfo& group, const Messages& offers) {
  struct Offerer {
    int member;
    int replica;
    std::string name;
  };
  struct Subject {
    Offered offered;  // whose owners are indices of the offerers
    std::vector<Offerer> offerers;
  };
  std::map<std::string, Subject> subjects;
  for (int member = 0; member < group.size(); ++member) {
    for (std::size_t offset = 0; offset < offers[member].size();) {
      auto [key, replica, offer] = decode<ReplicaOffer>(offers[member], offset);
      Subject& subject = subjects[std::move(key)];
      subject.offered.add(offer, member, static_cast<int>(subject.offerers.size()));
      subject.offerers.push_back({member, replica, std::move(offer.name)});
    }
  }

  Messages requests(group.size());
  for (const auto& [key, subject] : subjects) {
    const auto ask = [&, &offerers = subject.offerers](const Box& box, CellTree::Owners owners) {
      if (owners.size() < 2) return;
      Difference& cell = cells_.emplace_back(Difference{.box = box});
      for (const std::int64_t owner : owners) {
        const auto& [member, replica, name] = offerers[owner];
        cell.holders.push_back({member, name, 0});
        requests[member] += encode(CellRequest(replica, Shape(box.begin.begin(), box.begin.end()),
                                               Shape(box.end.begin(), box.end.end())));
      }
    };
    const std::string& name = subject.offerers[0].name;
    if (const auto cells = subject.offered.cut_into_cells(group, name, "replicas", problems_))
      cells->for_each_cell(Box::whole(subject.offered.shape()), ask);
  }
  return requests;
}

void Comparison::sum(const Side& shards) {
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  std::vector<Values> cells;
  for (const auto& [home, number, box] : asked_) {
    const Replica& replica = replicas_[number];
    cells.push_back({shards.view(replica.shard, box), replica.holding.dtype});
  }
  checksums_ = checksums_of(cells);
}

std::vector<Difference> Comparison::differences(PrimitiveRunner& runner) const {
  Messages answers(runner.group().size());
  for (std::size_t i = 0; i < asked_.size(); ++i) answers[asked_[i].home] += encode(checksums_[i]);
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

OddOnesOut odd_ones_out(const Difference& difference) {
  std::map<Checksum, std::vector<int>> camps;
  for (const Difference::Holder& holder : difference.holders)
    camps[holder.checksum].push_back(holder.member);
  std::size_t largest = 0;
  for (const auto& [checksum, camp] : camps) largest = std::max(largest, camp.size());
  OddOnesOut odd;
  for (const auto& [checksum, camp] : camps) {
    std::vector<int>& side = camp.size() == largest ? odd.undecided : odd.outvoted;
    side.insert(side.end(), camp.begin(), camp.end());
  }
  if (odd.undecided.size() == largest) odd.undecided.clear();
  return odd;
}

std::string OddOnesOut::describe(const GroupInfo& group) const {
  std::vector<std::string> parts;
  if (!outvoted.empty())
    parts.push_back("it is unlike the others on " + describe_members(group, outvoted));
  if (!undecided.empty())
    parts.push_back("no value has a majority on " + describe_members(group, undecided));
  return fmt::to_string(fmt::join(parts, ", and "));
}

}  // namespace rankmesh::detail::reshard
