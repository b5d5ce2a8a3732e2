// The rendezvous runs in numbered attempts, each with its own keys. In an attempt, each process
//   1. claims its rank and appends its Arrival to "roster", and the last to arrive sets "full";
//   2. waits for "full" and then confirms, and the last to confirm evaluates the arrivals;
//   3. waits for "outcome".
//
// A process that died in an earlier run may be among the arrivals, but it never confirms. Its
// successor finds the rank already claimed, and sets the outcome to "again", which moves everyone
// on to the next attempt. That attempt began after all who join it had started, so a second claim
// there is a true duplicate.
//
// Each arrival holds a public key that its process has just generated. The evaluating rank draws
// the job's secret, and leaves each rank a copy that is encrypted by a key exchange with that rank.
// The private keys never leave their processes, and are dropped after the rendezvous.
//
// In a large job, the outcome leaves out the Directory, which most processes get from a relay.

#include "rankmesh/groups/bootstrap/rendezvous.h"

#include <map>
#include <random>
#include <set>
#include <sstream>
#include <thread>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/control/crypto.h"
#include "rankmesh/control/describe.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/control/errors.h"
#include "rankmesh/control/hash.h"
#include "rankmesh/control/log.h"
#include "rankmesh/groups/bootstrap/relay.h"
#include "rankmesh/topology/plan/recovery.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

/// The part of an agreement that grows with the job.
struct Directory {
  std::optional<int> store_host;
  AddressBook addresses;
  /// The host, the domain and the length of each run of consecutive ranks that share both.
  std::vector<std::tuple<std::string, std::string, int>> sites;
  std::vector<int> launcher_ranks;  ///< Empty unless packing has moved a rank.

  auto fields() { return std::tie(store_host, addresses, sites, launcher_ranks); }

  [[nodiscard]] Placement placement() const {
    std::vector<std::string> hosts;
    std::vector<std::string> domains;
    for (const auto& [host, domain, length] : sites) {
      hosts.insert(hosts.end(), length, host);
      domains.insert(domains.end(), length, domain);
    }
    Placement found = Placement::from_hosts(hosts, std::move(domains));
    if (!launcher_ranks.empty()) found.launcher_ranks = Ranks(launcher_ranks);
    return found;
  }
};

struct Outcome {
  enum Kind : std::uint8_t { kAgain, kAgreed, kConflict, kAbsence };

  int kind = kAgain;
  std::string text;  ///< Why the attempt failed.
  std::uint64_t job = 0;
  std::string public_key;  ///< That of the evaluating rank.
  std::string directory;  ///< It is encoded. In a job with relays, it has a key of its own instead.

  auto fields() { return std::tie(kind, text, job, public_key, directory); }
  [[nodiscard]] std::string directory_key() const { return fmt::format("directory/{}", job); }
};

/// The part of the outcome that is for one rank alone. Putting these into Outcome would add to what
/// every rank reads, so the store holds them in pages of a few ranks each.
struct PerRankOutcome {
  static constexpr int kPerPage = 16;

  std::string secret;  ///< In the store it is encrypted.
  HostRecordTable::Location host_records;
  std::optional<Address> relay;

  auto fields() { return std::tie(secret, host_records, relay); }
};

std::string page_of(int rank, const Outcome& outcome) {
  return fmt::format("welcome/{}/{}", outcome.job, rank / PerRankOutcome::kPerPage);
}

/// Draws the secret, writes every rank's PerRankOutcome, and sets the public key of `outcome`. The
/// `arrivals` must be in the order of their ranks.
void write_per_rank_outcomes(const StoreClient& store, const std::vector<Arrival>& arrivals,
                             Outcome& outcome) {
  const KeyExchange exchange;
  const std::string secret = random_bytes(kKeyBytes);
  outcome.public_key = exchange.public_key();
  std::map<std::string, HostRecordTable::Location> tables;
  std::map<std::string, std::map<int, PerRankOutcome>> pages;
  for (const Arrival& arrival : arrivals) {
    PerRankOutcome& own = pages[page_of(arrival.rank, outcome)][arrival.rank];
    own = {encrypt(exchange.key_for_sending_to(arrival.public_key), secret),
           tables.try_emplace(arrival.host, arrival.host_records).first->second};
    if (const std::optional<int> relay = relay_of(arrival.rank))
      own.relay = {arrivals[*relay].address.host, arrivals[*relay].relay_port};
  }
  for (const auto& [key, page] : pages) store.set(key, encode(page));
}

/// Returns the rank's own part of the outcome, with the secret decrypted.
PerRankOutcome read_per_rank_outcome(const StoreClient& store, int rank, const Outcome& outcome,
                                     const KeyExchange& exchange) {
  const std::optional<std::string> page = store.find(page_of(rank, outcome));
  PerRankOutcome own = page ? decode<std::map<int, PerRankOutcome>>(*page)[rank] : PerRankOutcome();
  const std::optional<std::string> secret =
      decrypt(exchange.key_for_receiving_from(outcome.public_key), own.secret);
  if (!secret) {
    throw SetupError(fmt::format(
        "rank {} cannot start the job: the store holds no copy of the job's secret that it can "
        "decrypt, so another process has taken its place or has changed the store",
        rank));
  }
  own.secret = *secret;
  return own;
}

/// Returns the directory in which the arrivals become the job's ranks in the given order.
Directory directory_in_order(const std::vector<Arrival>& arrivals) {
  Directory directory;
  for (auto& runs = directory.sites; const Arrival& arrival : arrivals) {
    if (runs.empty() || std::get<0>(runs.back()) != arrival.host ||
        std::get<1>(runs.back()) != arrival.domain)
      runs.emplace_back(arrival.host, arrival.domain, 0);
    ++std::get<2>(runs.back());
    if (arrival.hosts_store && !directory.store_host)
      directory.store_host = directory.addresses.size();
    directory.addresses.add(arrival.address);
  }
  return directory;
}

/// Returns the directory of a complete set of arrivals, which must be in the order of their ranks.
/// It renumbers them if the plan asks for packing, and throws SpecError if that is impossible.
Directory directory_of(const std::vector<Arrival>& arrivals, const Plan& plan) {
  Directory directory = directory_in_order(arrivals);
  const std::optional<Ranks> order = packed_sites(plan, directory.placement()).launcher_ranks;
  if (!order) return directory;
  std::vector<Arrival> packed;
  for (const GlobalRank rank : *order) packed.push_back(arrivals[rank.value()]);
  directory = directory_in_order(packed);
  directory.launcher_ranks = order->to_vector();
  return directory;
}

/// Returns the outcome for such a set of arrivals, and writes the keys that it refers to.
Outcome agreement(const StoreClient& store, const std::vector<Arrival>& arrivals,
                  const Plan& plan) try {
  std::random_device random;
  Outcome outcome{.kind = Outcome::kAgreed,
                  .job = std::uniform_int_distribution<std::uint64_t>()(random),
                  .directory = encode(directory_of(arrivals, plan))};
  if (std::ssize(arrivals) > kStoreReaders)
    store.set(outcome.directory_key(), std::exchange(outcome.directory, {}));
  write_per_rank_outcomes(store, arrivals, outcome);
  return outcome;
} catch (const SpecError& error) {
  return {Outcome::kConflict, error.what()};
}

/// Gets the directory, and passes it on if this process is a relay and so has a `listener`.
Directory share_directory(const StoreClient& store, const Arrival& self, const Outcome& outcome,
                          const PerRankOutcome& own, std::optional<Listener> listener,
                          const Deadline& deadline) {
  if (!outcome.directory.empty()) return decode<Directory>(outcome.directory);
  const Identity job{.job = outcome.job, .secret = own.secret};
  std::optional<std::string> text;
  if (own.relay) text = fetch_from_relay(*own.relay, job, deadline);
  if (own.relay && !text)
    log_info("rank {} reads the job's addresses from the store, because its relay gave none",
             self.rank);
  if (!text) text = store.find(outcome.directory_key());
  if (!text) {
    throw SetupError(fmt::format(
        "rank {} cannot start the job: another process has deleted its addresses from the store",
        self.rank));
  }
  if (listener) {
    serve_as_relay(std::move(*listener), self.address.host, job, *text,
                   relayed_by(self.rank, self.world_size), deadline);
  }
  return decode<Directory>(*text);
}

void log_outcome(const Arrival& self, std::int64_t attempt, const Outcome& outcome,
                 const Deadline& deadline) {
  std::string result = fmt::format("all {} processes have met", self.world_size);
  if (outcome.kind == Outcome::kAgain)
    result = "it may hold processes of an earlier run, so the ranks try again";
  if (outcome.kind == Outcome::kConflict) result = "the ranks' numbers or settings conflict";
  if (outcome.kind == Outcome::kAbsence) result = "some ranks are missing";
  log_info("rank {} finished attempt {} of the rendezvous after {}: {}", self.rank, attempt,
           format_duration(std::chrono::ceil<Duration>(deadline.elapsed())), result);
}

class Attempt {
 public:
  Attempt(const StoreClient& store, const Arrival& self, const Plan& plan, const Deadline& deadline)
      : store_(store.until(deadline)), self_(self), plan_(plan), deadline_(deadline) {}

  /// Takes part in the attempt, and returns its outcome. `fresh` says that no process from an
  /// earlier run can be among the arrivals.
  Outcome join(const std::string& settings, bool fresh) {
    if (store_.add(fmt::format("claim/{}", self_.rank), 1) > 1 && !fresh)
      return unless_agreed(settle({}));
    if (store_.add("holders/" + self_.fingerprint, 1) == 1)
      store_.set("settings/" + self_.fingerprint, settings);
    store_.append("roster", encode(self_));
    const std::int64_t place = store_.add("arrived", 1);
    if (place >= self_.world_size) store_.set("full", "yes");
    log_debug("rank {} is arrival {} of {}", self_.rank, place, self_.world_size);
    if (place == 1 && is_logged(LogLevel::kDebug)) log_awaited_until_full();

    if (!store_.wait("full", deadline_)) return settle(evaluate(false));
    store_.append("confirmers", fmt::format("{} ", self_.rank));
    if (store_.add("confirmed", 1) >= self_.world_size)
      store_.set_once("outcome", encode(evaluate(true)));
    const auto found = store_.wait("outcome", deadline_);
    const Outcome outcome = found ? decode<Outcome>(*found) : settle(evaluate(false));
    // A surplus process that arrived just as the others agreed is not part of their job.
    return place > self_.world_size ? unless_agreed(outcome) : outcome;
  }

  /// Notes that this rank has read of a failure. The store's host then waits briefly for the
  /// others, so that the store lasts until they have read of it too.
  void wait_until_informed() const {
    store_.add("informed", 1);
    for (const Deadline limit(2s); self_.hosts_store && !limit.expired();
         std::this_thread::sleep_for(10ms)) {
      if (store_.add("informed", 0) >= store_.add("arrived", 0)) return;
    }
  }

 private:
  /// Turns an agreement into "again", for a process that is not part of it.
  static Outcome unless_agreed(const Outcome& outcome) {
    return outcome.kind == Outcome::kAgreed ? Outcome() : outcome;
  }

  [[nodiscard]] std::vector<Arrival> read_arrivals() const {
    const std::string encoded = store_.find("roster").value_or(encode(self_));
    std::vector<Arrival> arrivals;
    for (std::size_t offset = 0; offset < encoded.size();)
      arrivals.push_back(decode<Arrival>(encoded, offset));
    return arrivals;
  }

  /// Logs who is still missing, at growing intervals. This reads every arrival, so only the first
  /// rank to arrive does it.
  void log_awaited_until_full() const {
    for (Deadline next(0ms); !deadline_.expired() && !store_.find("full"); deadline_.pause()) {
      if (!next.expired()) continue;
      next = Deadline(std::clamp<Duration>(2 * next.timeout(), 1s, 30s));
      const std::set<int> absent = absent_ranks(read_arrivals());
      if (!absent.empty()) log_debug("rank {} is waiting for {}", self_.rank, name_ranks(absent));
    }
  }

  /// Proposes an outcome, and returns the first one that any rank proposed.
  Outcome settle(const Outcome& proposal) const {
    const std::string outcome = store_.set_once("outcome", encode(proposal));
    store_.set("full", "yes");
    return decode<Outcome>(outcome);
  }

  [[nodiscard]] Outcome evaluate(bool all_confirmed) const {
    // When many time out together, the first to get here has done the work for the rest.
    if (auto outcome = all_confirmed ? std::nullopt : store_.find("outcome"))
      return decode<Outcome>(*outcome);
    std::vector<Arrival> arrivals = read_arrivals();
    std::vector<std::string> lines = find_conflicts(arrivals, [&](const std::string& fingerprint) {
      return decode<Settings>(store_.find("settings/" + fingerprint).value_or(encode(Settings())));
    });
    const Outcome::Kind kind = lines.empty() ? Outcome::kAbsence : Outcome::kConflict;
    if (const std::set<int> absent = absent_ranks(arrivals); !absent.empty()) {
      lines.push_back(name_ranks(absent) + " never arrived");
      if (!all_confirmed)
        lines.back() += fmt::format(" within {}; check that they were started, and read their logs",
                                    format_duration(deadline_.timeout()));
    }
    if (lines.empty() && all_confirmed) {
      std::ranges::sort(arrivals, {}, &Arrival::rank);
      return agreement(store_, arrivals, plan_);
    }
    if (lines.empty())
      lines.push_back("every rank arrived, but then " + unconfirmed(arrivals) +
                      " stopped answering");
    return {kind, fmt::format("{}", fmt::join(lines, "\n  "))};
  }

  [[nodiscard]] std::string unconfirmed(const std::vector<Arrival>& arrivals) const {
    std::set<int> ranks;
    for (const Arrival& arrival : arrivals) ranks.insert(arrival.rank);
    std::istringstream in(store_.find("confirmers").value_or(""));
    for (int rank = 0; in >> rank;) ranks.erase(rank);
    return ranks.empty() ? "one of them" : name_ranks(ranks);
  }

  StoreClient store_;
  const Arrival& self_;
  const Plan& plan_;
  Deadline deadline_;
};

}  // namespace

RendezvousResult rendezvous(const StoreClient& store, Arrival self, const Plan& plan,
                            const Settings& settings, const Deadline& deadline) {
  const std::string text = encode(settings);
  self.fingerprint = stable_hash(text);
  const KeyExchange exchange;
  self.public_key = exchange.public_key();
  std::optional<Listener> relay;
  if (relayed_by(self.rank, self.world_size) > 0)
    self.relay_port = relay.emplace(listen_on(self.address.host)).port();
  const StoreClient root = store.under("rankmesh");
  bool fresh = false;
  // "latest" only saves walking through the attempts that are over.
  for (std::int64_t number = std::stoll(root.until(deadline).find("latest").value_or("0"));;
       ++number) {
    const StoreClient keys = root.under(std::to_string(number));
    const auto over = keys.until(deadline).find("outcome");
    if (over && (!fresh || decode<Outcome>(*over).kind == Outcome::kAgreed)) continue;
    Attempt attempt(keys, self, plan, deadline);
    log_debug("rank {} joins attempt {} of the rendezvous, and listens at {}:{}", self.rank, number,
              self.address.host, self.address.port);
    const Outcome outcome = attempt.join(text, fresh);
    log_outcome(self, number, outcome, deadline);
    fresh = outcome.kind == Outcome::kAgain;
    if (fresh) continue;
    if (outcome.kind == Outcome::kAgreed) {
      if (self.rank == 0) root.until(deadline).set("latest", std::to_string(number));
      PerRankOutcome own =
          read_per_rank_outcome(keys.until(deadline), self.rank, outcome, exchange);
      Directory directory =
          share_directory(keys.until(deadline), self, outcome, own, std::move(relay), deadline);
      const Placement placement = directory.placement();
      const Ranks order = placement.launcher_ranks.value_or(Ranks::range(0, self.world_size));
      return {keys,
              placement,
              order.index_of(GlobalRank(self.rank)).value(),
              directory.store_host,
              outcome.job,
              std::move(directory.addresses),
              std::move(own.secret),
              std::move(own.host_records)};
    }

    attempt.wait_until_informed();
    const std::string message =
        fmt::format("rank {} cannot start the job:\n  {}", self.rank, outcome.text);
    if (outcome.kind == Outcome::kAbsence) throw TimeoutError(message);
    throw SetupError(message);
  }
}

}  // namespace rankmesh::detail
