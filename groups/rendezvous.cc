// Attempts are numbered, and each has its own keys. In an attempt, a rank
//   1. claims its rank and adds itself to the roster; the last to come sets "full";
//   2. waits for "full", then confirms; the last to confirm judges the roster;
//   3. waits for "outcome".
// A process that died in an earlier run may be on the roster, but it never confirms. Its successor
// finds the rank claimed and settles the attempt as "again", which moves everyone on to the next.
// That one began after all who join it had started, so there a second claim is a true duplicate.

#include "rankmesh/groups/rendezvous.h"

#include <iomanip>
#include <set>
#include <sstream>
#include <thread>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/core/hash.h"
#include "rankmesh/comm/errors.h"
#include "rankmesh/groups/network.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

// An outcome starts with one of these words.
constexpr std::string_view kAgreed = "agreed ";
constexpr std::string_view kAgain = "again";
constexpr std::string_view kConflict = "conflict ";
constexpr std::string_view kAbsence = "absence ";

std::string encode(const Settings& settings) {
  std::ostringstream out;
  for (const auto& [key, value] : settings) out << std::quoted(key) << std::quoted(value);
  return out.str();
}

Settings decode_settings(const std::string& text) {
  std::istringstream in(text);
  Settings settings;
  for (std::string key, value; in >> std::quoted(key) >> std::quoted(value);) settings[key] = value;
  return settings;
}

std::string agreement(const std::vector<Arrival>& arrivals) {
  std::vector<std::string> hosts(arrivals.size());
  int store_host = -1;
  std::string outside_address;
  for (const Arrival& arrival : arrivals) {
    hosts[arrival.rank] = arrival.host;
    if (arrival.hosts_store && (store_host < 0 || arrival.rank < store_host))
      store_host = arrival.rank;
    if (!is_loopback(arrival.address)) outside_address = arrival.address;
  }
  return fmt::format("{}{} \"{}\" {}", kAgreed, store_host, outside_address,
                     Placement::from_hosts(hosts).encode());
}

Meeting read_agreement(const StoreClient& store, const std::string& outcome) {
  std::istringstream in(outcome.substr(kAgreed.size()));
  int store_host = -1;
  std::string address;
  std::string placement;
  std::getline(in >> store_host >> std::quoted(address) >> std::ws, placement);
  return {store, Placement::decode(placement),
          store_host < 0 ? std::nullopt : std::optional(GlobalRank(store_host)),
          address.empty() ? std::nullopt : std::optional(address)};
}

class Attempt {
 public:
  Attempt(const StoreClient& store, const Arrival& self, const Deadline& deadline)
      : store_(store.until(deadline)), self_(self), deadline_(deadline) {}

  /// Returns the outcome. `fresh` says that no process from an earlier run can be on the roster.
  std::string attend(const std::string& settings, bool fresh) {
    if (store_.add(fmt::format("claim/{}", self_.rank), 1) > 1 && !fresh)
      return settle(std::string(kAgain), kAgain);
    if (store_.add("holders/" + self_.fingerprint, 1) == 1)
      store_.set("settings/" + self_.fingerprint, settings);
    store_.append("roster", self_.encode());
    const std::int64_t ticket = store_.add("arrived", 1);
    if (ticket >= self_.world_size) store_.set("full", "yes");

    if (!store_.wait("full", deadline_)) return settle(judge(false));
    store_.append("confirmers", fmt::format("{} ", self_.rank));
    if (store_.add("confirmed", 1) >= self_.world_size) store_.set_once("outcome", judge(true));
    const std::string outcome = store_.wait("outcome", deadline_).value_or("");
    if (outcome.empty()) return settle(judge(false));
    // One process too many, which came just as the others agreed.
    return outcome.starts_with(kAgreed) && ticket > self_.world_size ? std::string(kAgain)
                                                                     : outcome;
  }

  /// The store must outlast a failure long enough for the others to read of it.
  void take_leave() const {
    store_.add("informed", 1);
    for (const Deadline patience(2s); self_.hosts_store && !patience.expired();
         std::this_thread::sleep_for(10ms)) {
      if (store_.add("informed", 0) >= store_.add("arrived", 0)) return;
    }
  }

 private:
  /// The first outcome stands. If that is an agreement without this rank, `otherwise` is its own.
  std::string settle(const std::string& proposal, std::string_view otherwise = {}) const {
    const std::string outcome = store_.set_once("outcome", proposal);
    store_.set("full", "yes");
    return outcome.starts_with(kAgreed) && !otherwise.empty() ? std::string(otherwise) : outcome;
  }

  [[nodiscard]] std::string judge(bool all_confirmed) const {
    // When many time out together, the first to get here has done the work for the rest.
    if (auto outcome = all_confirmed ? std::nullopt : store_.find("outcome")) return *outcome;
    const std::vector<Arrival> arrivals =
        Arrival::decode_all(store_.find("roster").value_or(self_.encode()));
    auto [lines, absence] = find_objections(arrivals, [&](const std::string& fingerprint) {
      return decode_settings(store_.find("settings/" + fingerprint).value_or(""));
    });
    const std::string_view kind = lines.empty() ? kAbsence : kConflict;
    if (absence) {
      lines.push_back(
          all_confirmed ? *absence
                        : fmt::format("{} within {}; see whether they were started, and their logs",
                                      *absence, format_duration(deadline_.timeout())));
    }
    if (lines.empty() && all_confirmed) return agreement(arrivals);
    if (lines.empty())
      lines.push_back("every rank arrived, but then " + unconfirmed(arrivals) +
                      " stopped answering");
    return fmt::format("{}{}", kind, fmt::join(lines, "\n  "));
  }

  [[nodiscard]] std::string unconfirmed(const std::vector<Arrival>& arrivals) const {
    std::set<int> ranks;
    for (const Arrival& arrival : arrivals) ranks.insert(arrival.rank);
    std::istringstream in(store_.find("confirmers").value_or(""));
    for (int rank = 0; in >> rank;) ranks.erase(rank);
    return ranks.empty() ? "one" : name_ranks(ranks);
  }

  StoreClient store_;
  const Arrival& self_;
  Deadline deadline_;
};

}  // namespace

Meeting rendezvous(const StoreClient& store, Arrival self, const Settings& settings,
                   const Deadline& deadline) {
  const std::string text = encode(settings);
  self.fingerprint = stable_hash(text);
  const StoreClient root = store.under("rankmesh");
  bool fresh = false;
  // "latest" only saves walking through the attempts that are over.
  for (std::int64_t number = std::stoll(root.until(deadline).find("latest").value_or("0"));;
       ++number) {
    const StoreClient keys = root.under(std::to_string(number));
    const auto over = keys.until(deadline).find("outcome");
    if (over && (!fresh || over->starts_with(kAgreed))) continue;
    Attempt attempt(keys, self, deadline);
    const std::string outcome = attempt.attend(text, fresh);
    fresh = outcome == kAgain;
    if (fresh) continue;
    if (outcome.starts_with(kAgreed)) {
      if (self.rank == 0) root.until(deadline).set("latest", std::to_string(number));
      return read_agreement(keys, outcome);
    }

    attempt.take_leave();
    const std::string message = fmt::format("rank {} cannot start the job:\n  {}", self.rank,
                                            outcome.substr(outcome.find(' ') + 1));
    if (outcome.starts_with(kAbsence)) throw TimeoutError(message);
    throw SetupError(message);
  }
}

}  // namespace rankmesh::detail
