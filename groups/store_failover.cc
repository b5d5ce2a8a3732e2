#include "rankmesh/groups/store_failover.h"

#include <utility>

#include <fmt/format.h>

#include "rankmesh/control/encoding.h"
#include "rankmesh/control/log.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kRegroupingKey = "rankmesh/regrouping";
constexpr const char* kRankHoldersKey = "rankmesh/rank_holders";

/// Writes a key, and returns whether the store confirmed that within a few seconds. The second try
/// covers the case that this process was paused, and not the store.
bool write_note(const StoreClient& store, const char* key, const std::string& text,
                int tries = 2) try {
  const StoreClient briefly = store.until(Deadline(Duration::zero()));
  briefly.set(key, text);
  return briefly.find(key).has_value();
} catch (const CommunicationError&) {
  return tries > 1 && write_note(store, key, text, tries - 1);
}

}  // namespace

void StoreFailover::offer(RegroupIntent& intent) {
  const AddressBook& addresses = joined_.endpoint->addresses();
  if (!reserved_) reserved_.emplace(listen_on(addresses[joined_.self.rank].host));
  intent.store_port = reserved_->port();
  intent.finds_store_lost =
      !assignment_.store_host && !write_note(joined_.store.client, kRegroupingKey, "yes");
}

void StoreFailover::follow(const RankAssignment& assignment) {
  const RankAssignment last = std::exchange(assignment_, assignment);
  std::optional<Listener> listener = std::exchange(reserved_, std::nullopt);
  const int self = joined_.self.rank;
  if (assignment.generation > 0 && !last.store_host && assignment.rank_of(self) == GlobalRank(0)) {
    std::set<int> rank_holders;
    for (const int process : assignment.processes())
      rank_holders.insert(config_.sites.launcher_rank(GlobalRank(process)));
    write_note(joined_.store.client, kRankHoldersKey, encode(rank_holders),
               assignment.store_host ? 1 : 2);
  }
  if (assignment.store_host && !assignment.has_same_store(last)) {
    const Address address{joined_.endpoint->addresses()[*assignment.store_host].host,
                          assignment.store_port};
    if (assignment.store_host != self) listener.reset();
    move_store(joined_.store, address, std::move(listener), config_.spec.runtime.timeout);
    if (assignment.store_host == self)
      report_error(fmt::format("the job's store has moved to {}:{}", address.host, address.port));
  }
}

RecoveryNotes RecoveryNotes::read(const StoreClient& store) {
  RecoveryNotes notes{have_ranks_met(store), store.find(kRegroupingKey).has_value()};
  if (const auto rank_holders = store.find(kRankHoldersKey))
    notes.rank_holders = decode<std::set<int>>(*rank_holders);
  return notes;
}

}  // namespace rankmesh::detail
