#include "rankmesh/groups/store_keeper.h"

#include <utility>

#include <fmt/format.h>

#include "rankmesh/control/encoding.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kRegroupingKey = "rankmesh/regrouping";
constexpr const char* kSeatedKey = "rankmesh/seated";

/// Returns whether the store took it within seconds. The second try is in case this process was the
/// one that paused.
bool leave_note(const StoreClient& store, const char* key, const std::string& text,
                int tries = 2) try {
  const StoreClient briefly = store.until(Deadline(Duration::zero()));
  briefly.set(key, text);
  return briefly.find(key).has_value();
} catch (const CommunicationError&) {
  return tries > 1 && leave_note(store, key, text, tries - 1);
}

}  // namespace

void StoreKeeper::offer(Wish& wish) {
  const AddressBook& addresses = joined_.endpoint->addresses();
  if (!reserved_) reserved_.emplace(listen_on(addresses[joined_.self.rank].host));
  wish.store_port = reserved_->port();
  wish.finds_store_lost =
      !seating_.store_host && !leave_note(joined_.store.client, kRegroupingKey, "yes");
}

void StoreKeeper::follow(const Seating& seating) {
  const Seating last = std::exchange(seating_, seating);
  std::optional<Listener> listener = std::move(reserved_);
  reserved_.reset();
  const int self = joined_.self.rank;
  if (seating.generation > 0 && !last.store_host && seating.rank_of(self) == GlobalRank(0)) {
    std::set<int> seated;
    for (const int process : seating.processes())
      seated.insert(charter_.sites.launcher_rank(GlobalRank(process)));
    leave_note(joined_.store.client, kSeatedKey, encode(seated), seating.store_host ? 1 : 2);
  }
  if (seating.store_host && !seating.has_same_store(last)) {
    const Address address{joined_.endpoint->addresses()[*seating.store_host].host,
                          seating.store_port};
    if (seating.store_host != self) listener.reset();
    move_store(joined_.store, address, std::move(listener), charter_.spec.runtime.timeout);
    if (seating.store_host == self)
      report_error(fmt::format("the job's store has moved to {}:{}", address.host, address.port));
  }
}

RecoveryNotes RecoveryNotes::read(const StoreClient& store) {
  RecoveryNotes notes{have_ranks_met(store), store.find(kRegroupingKey).has_value()};
  if (const auto seated = store.find(kSeatedKey)) notes.seated = decode<std::set<int>>(*seated);
  return notes;
}

}  // namespace rankmesh::detail
