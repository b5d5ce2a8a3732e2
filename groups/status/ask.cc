// Implements ask_job(), by which a process outside a job gets its status report.

#include <fmt/format.h>

#include "rankmesh/control/crypto.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/groups/bootstrap/status_address.h"
#include "rankmesh/groups/bootstrap/user_access.h"
#include "rankmesh/groups/status/announcement.h"
#include "rankmesh/groups/status/job_names.h"
#include "rankmesh/groups/status/report.h"
#include "rankmesh/groups/status/service.h"
#include "rankmesh/topology/base/environment.h"

namespace rankmesh {
namespace detail {
namespace {

using namespace std::chrono_literals;

/// Looks for the secret that matches the job's fingerprint. If the caller has passed a secret, no
/// other is tried.
std::optional<std::string> find_secret(const StatusAddress& contact, const StatusOptions& options) {
  const auto fits = [&](const std::optional<std::string>& secret) {
    return secret && fingerprint_of(*secret) == contact.fingerprint;
  };
  if (options.secret) return fits(options.secret) ? options.secret : std::nullopt;
  if (auto secret = process_environment("RANKMESH_SECRET"); fits(secret)) return secret;
  if (auto secret = decrypt_as_user(contact.encrypted_secret); fits(secret)) return secret;
  return find_secret_on_host(contact.job, contact.fingerprint);
}

SetupError secret_error(const std::string& where, const StatusOptions& options) {
  const bool has_one = options.secret || process_environment("RANKMESH_SECRET");
  return SetupError(
      fmt::format("the job at {} has {}; set RANKMESH_SECRET to the job's value if it was started "
                  "with one. Otherwise ask as the job's own user, either on one of its hosts or on "
                  "a host that shares the home folder of its rank 0",
                  where, has_one ? "another secret" : "a secret"));
}

/// Connects to all of the job's contact ranks at once, and asks the first that accepts for the
/// report.
class StatusClient {
 public:
  StatusClient(const std::vector<StatusAddress>& contacts, const std::string& secret,
               bool with_mesh)
      : endpoint_(/*listener=*/std::nullopt, {contacts[0].job, -1, secret}, book_of(contacts), 1s),
        contacts_left_(contacts.size()) {
    endpoint_.start();
    for (const StatusAddress& contact : contacts)
      endpoint_.post([=, this] { dial(contact.rank, with_mesh); });
  }

  /// Returns the report as JSON. If no rank answers, it returns nothing, and why_not() gives the
  /// reason.
  std::optional<std::string> answer() {
    std::int64_t heard = 0;
    bool is_over = false;
    while (!is_over) {
      const Deadline deadline(heard == 0 ? kTimeToConnect : kLongestSilence);
      endpoint_.wait([&] { return answer_ || contacts_left_ == 0 || heard_ != heard; }, deadline);
      endpoint_.signal([&] {
        is_over = answer_ || contacts_left_ == 0 || std::exchange(heard, heard_) == heard_;
      });
    }
    endpoint_.signal([&] { contacts_left_ = 0; });
    endpoint_.stop();
    return answer_;
  }

  [[nodiscard]] const std::string& why_not() const { return why_not_; }

 private:
  static constexpr Duration kTimeToConnect = 1500ms;
  static constexpr Duration kLongestSilence = 5s;

  /// Returns a book that has each contact's address at the index of its rank. The other entries are
  /// only padding.
  static AddressBook book_of(std::vector<StatusAddress> contacts) {
    std::ranges::sort(contacts, {}, &StatusAddress::rank);
    AddressBook book;
    for (const StatusAddress& contact : contacts) {
      while (book.size() <= contact.rank) book.add(contact.address);
    }
    return book;
  }

  void dial(int rank, bool with_mesh) {
    const auto opened = [=, this] {
      if (std::exchange(asked_, asked_.value_or(rank))) return;
      endpoint_.signal([&] { ++heard_; });
      connections_.at(rank)->send({kReportTopic, encode(with_mesh)});
    };
    const auto received = [this](Message message) {
      endpoint_.signal([&] {
        ++heard_;
        if (!message.body.empty()) answer_ = std::move(message.body);
      });
    };
    const auto lost = [=, this](PeerState /*state*/, const std::string& why) {
      endpoint_.signal([&] {
        if (contacts_left_ == 0) return;
        why_not_ = fmt::format("rank {}: {}", rank, why);
        contacts_left_ = asked_ == rank ? 0 : contacts_left_ - 1;
      });
    };
    connections_[rank] = endpoint_.connect(rank, {received, lost, opened});
  }

  Endpoint endpoint_;
  // Only the event loop uses these.
  std::map<int, ConnectionPtr> connections_;
  std::optional<int> asked_;
  // These are changed only inside Endpoint::signal().
  std::size_t contacts_left_;
  std::int64_t heard_ = 0;
  std::optional<std::string> answer_;
  std::string why_not_ = "its ranks are stopped or frozen";
};

/// Asks one job, through the contacts that are found for it, and remembers why it got no answer.
class Asker {
 public:
  Asker(std::string where, StatusOptions options)
      : where_(std::move(where)), options_(std::move(options)) {}

  /// Returns whether one of the contacts has answered.
  bool ask(std::vector<StatusAddress> contacts) {
    constexpr std::size_t kMostDialed = 8;
    if (contacts.empty()) return false;
    contacts.resize(std::min(contacts.size(), kMostDialed));
    const std::optional<std::string> secret = find_secret(contacts[0], options_);
    lacks_secret_ = !secret;
    if (!secret) return false;
    StatusClient client(contacts, *secret, options_.with_mesh);
    answer_ = client.answer();
    why_not_ = client.why_not();
    return answer_.has_value();
  }

  [[nodiscard]] bool lacks_secret() const { return lacks_secret_; }

  /// Returns the answer, or throws SetupError.
  [[nodiscard]] JobReport report() const {
    if (answer_) return report_from_json(*answer_);
    if (lacks_secret_) throw secret_error(where_, options_);
    throw SetupError(fmt::format("the job at {} does not answer ({})", where_, why_not_));
  }

 private:
  std::string where_;
  StatusOptions options_;
  bool lacks_secret_ = false;
  std::optional<std::string> answer_;
  std::string why_not_ = "no ranks have met there";
};

/// Returns the store of the only job at a rendezvous endpoint. If there are several, it throws an
/// ArgumentError that lists them.
Address only_job_at(const std::string& where, const std::map<std::string, Address>& jobs) {
  if (jobs.size() == 1) return jobs.begin()->second;
  std::string list;
  for (const auto& [id, store] : jobs)
    list += fmt::format("\n  {}  # --rdzv-id {}", status_command(store), id);
  throw ArgumentError(printable(
      fmt::format("{} jobs have met at {}; ask one of them:{}", jobs.size(), where, list)));
}

JobReport ask_at(const Address& address, const StatusOptions& options, bool may_be_rendezvous) {
  const auto& [host, port] = address;
  const std::string where = fmt::format("{}:{}", host, port);
  Asker asker(where, options);
  const bool is_here = is_this_host(host);
  if (is_here && asker.ask(status_addresses_on_host(port))) return asker.report();
  StoreContents found;
  try {
    found = read_job_store(host, port, Deadline(std::chrono::seconds(2)));
  } catch (const SetupError&) {
    if (!asker.lacks_secret()) throw;
  }
  if (may_be_rendezvous && !found.torchrun_jobs.empty()) {
    Address store = only_job_at(where, found.torchrun_jobs);
    if (is_loopback(store.host)) store.host = host;
    return ask_at(store, options, /*may_be_rendezvous=*/false);
  }
  if (!is_here && !found.contacts.empty() && is_loopback(found.contacts[0].address.host))
    throw SetupError(fmt::format(
        "the job at {} listens only on the loopback interface; ask on that host", where));
  asker.ask(found.contacts);
  return asker.report();
}

}  // namespace
}  // namespace detail

JobReport ask_job(const std::string& address, const StatusOptions& options) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  const std::string where = address.empty() ? default_job_address() : address;
  const std::optional<LocalJob> job = find_named_job(where);
  if (!job) return ask_at(parse_address(where), options, /*may_be_rendezvous=*/true);
  Asker asker(where, options);
  asker.ask(job->contacts);
  return asker.report();
}

}  // namespace rankmesh
