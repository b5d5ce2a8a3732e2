#include "rankmesh/groups/bootstrap/status_address.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <map>
#include <set>
#include <sstream>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "rankmesh/control/crypto.h"
#include "rankmesh/control/descriptor.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/control/network.h"
#include "rankmesh/control/thread.h"
#include "rankmesh/groups/bootstrap/user_access.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kStatusAddressesKey = "rankmesh/status_addresses";

constexpr std::string_view kMarkerPrefix = "rankmesh ";

struct Marker {
  std::uint16_t store_port = 0;  ///< It is set only by the ranks whose addresses are in the store.
  StatusAddress contact;
};
/// Markers by the inodes of their sockets, newest first.
using Markers = std::map<std::uint64_t, Marker, std::greater<>>;

/// Binds a socket in the abstract namespace, which needs no file and disappears with its process.
/// Nothing listens on it. The number of the `process` only makes the name unique.
Descriptor bind_marker(const Marker& marker, int process) {
  const StatusAddress& entry = marker.contact;
  const std::string name =
      fmt::format("{}{} {} {} {} {} {} {}", kMarkerPrefix, marker.store_port, entry.job, entry.rank,
                  entry.address.host, entry.address.port, entry.fingerprint, process);
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = name.copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  Descriptor bound(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (bind(bound.get(), reinterpret_cast<const sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + 1 + length) == 0)
    return bound;
  return Descriptor();  // Without a marker, the store still has the address.
}

Markers read_markers() {
  Markers markers;
  const std::string prefix = fmt::format(" @{}", kMarkerPrefix);
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const std::size_t name = line.find(prefix);
    if (name == std::string::npos) continue;
    std::uint64_t inode = 0;
    Marker marker;
    StatusAddress& entry = marker.contact;
    std::istringstream(line.substr(line.rfind(' ', name - 1))) >> inode;
    std::istringstream fields(line.substr(name + prefix.size()));
    fields >> marker.store_port >> entry.job >> entry.rank >> entry.address.host >>
        entry.address.port >> entry.fingerprint;
    if (fields && entry.rank >= 0 && entry.rank < kMaxWorldSize) markers[inode] = marker;
  }
  return markers;
}

/// Returns the process that holds each socket, by the socket's inode, among this user's processes.
/// Anyone can bind a marker, so only this tells whose it is.
std::map<std::uint64_t, pid_t> holders_of_sockets(std::optional<pid_t> only) {
  namespace fs = std::filesystem;
  constexpr std::string_view kSocket = "socket:[";
  std::map<std::uint64_t, pid_t> holders;
  for (const fs::path& process :
       only ? std::vector{fs::path("/proc") / std::to_string(*only)} : entries_of("/proc")) {
    pid_t pid = 0;
    struct stat owner{};
    if (!(std::istringstream(process.filename().string()) >> pid) ||
        stat(process.c_str(), &owner) != 0 || owner.st_uid != geteuid())
      continue;
    for (const fs::path& link : entries_of(process / "fd")) {
      std::error_code closed;
      const std::string target = fs::read_symlink(link, closed);
      if (target.starts_with(kSocket)) holders[std::stoull(target.substr(kSocket.size()))] = pid;
    }
  }
  return holders;
}

/// In a round of torchrun's c10d rendezvous, the first node may start a store for the workers. It
/// tells the others where, under "torch.rendezvous.RUN_ID.ROUND/MASTER_ADDR" and "/MASTER_PORT".
template <typename Store>
std::map<std::string, Address> torchrun_jobs_in(Store& store) {
  std::map<std::string, Address> jobs;
  // Only newer releases of libtorch can list a store's keys.
  if constexpr (requires { store.listKeys(); }) {
    constexpr std::string_view kBefore = "torch.rendezvous.";
    constexpr std::string_view kAfter = "/MASTER_PORT";
    std::map<std::pair<std::string, int>, std::string> rounds;
    for (std::string_view key : store.listKeys()) {
      if (!key.starts_with(kBefore) || !key.ends_with(kAfter)) continue;
      const std::string prefix(key.substr(0, key.size() - kAfter.size()));
      const std::size_t dot = prefix.rfind('.');
      rounds[{prefix.substr(kBefore.size(), dot - kBefore.size()),
              std::stoi(prefix.substr(dot + 1))}] = prefix;
    }
    for (const auto& [round, prefix] : rounds) {
      jobs[round.first] = parse_address(store.get_to_str(prefix + "/MASTER_ADDR") + ":" +
                                        store.get_to_str(prefix + "/MASTER_PORT"));
    }
  }
  return jobs;
}

}  // namespace

std::shared_ptr<void> publish_status_address(const JoinedJob& joined,
                                             const std::vector<int>& processes,
                                             const AddressBook& addresses,
                                             const Deadline& deadline) {
  const JobStore& store = joined.store;
  const Identity& self = joined.self;
  const auto entry_of = [&](int rank) {
    return StatusAddress{self.job, processes[rank], addresses[rank], fingerprint_of(self.secret)};
  };
  // The last rank is included because it is likely to be on another host.
  const int last = static_cast<int>(processes.size()) - 1;
  const std::set<int> chosen = {0, std::min(1, last), std::min(2, last), last};
  const int own = static_cast<int>(std::ranges::find(processes, self.rank) - processes.begin());

  const auto markers = std::make_shared<std::vector<Descriptor>>();
  const std::uint16_t port = chosen.contains(own) ? store.port : 0;
  for (const int rank : own > last ? chosen : std::set{own})
    markers->push_back(bind_marker({port, entry_of(rank)}, self.rank));
  if (own != 0 || store.port == 0) return markers;

  std::vector<StatusAddress> entries;
  std::ranges::transform(chosen, std::back_inserter(entries), entry_of);
  if (joined.shared_secret) entries[0].encrypted_secret = encrypt_for_user(self.secret);
  try {
    const StoreClient root =
        store.without_prefix ? StoreClient(store.without_prefix, "the store", deadline.timeout())
                             : store.client;
    root.until(deadline).set(kStatusAddressesKey, encode(entries));
  } catch (const CommunicationError&) {  // NOLINT(bugprone-empty-catch)
    // The store is lost. The first group that connects will report that.
  }
  return markers;
}

std::vector<LocalJob> local_jobs(std::optional<pid_t> pid) {
  const Markers markers = read_markers();
  const std::map<std::uint64_t, pid_t> holders = holders_of_sockets(pid);
  std::vector<LocalJob> jobs;
  for (const auto& [inode, marker] : markers) {
    if (!holders.contains(inode)) continue;
    auto job = std::ranges::find(jobs, marker.contact.job, &LocalJob::id);
    if (job == jobs.end()) job = jobs.emplace(job);
    job->pids.insert(holders.at(inode));
    if (std::ranges::count(job->contacts, marker.contact.rank, &StatusAddress::rank) == 0)
      job->contacts.push_back(marker.contact);
  }
  return jobs;
}

std::vector<StatusAddress> status_addresses_on_host(std::uint16_t store_port) {
  std::vector<StatusAddress> entries;
  for (const auto& [inode, marker] : read_markers()) {
    if (marker.store_port == store_port &&
        (entries.empty() || entries.front().job == marker.contact.job))
      entries.push_back(marker.contact);
  }
  return entries;
}

StoreContents read_job_store(const std::string& host, std::uint16_t port,
                             const Deadline& deadline) {
  const auto no_job = [&](const std::string& why) {
    return SetupError(fmt::format("there is no job at {}:{}: {}", host, port, why));
  };
  if (const auto why_not = wait_for_listener(host, port, Deadline(Duration::zero())))
    throw no_job(*why_not + "; give the job's MASTER_ADDR and MASTER_PORT");
  // c10d waits for ever on a program that never answers, so this runs on a thread that can be
  // detached.
  const auto read = std::make_shared<std::packaged_task<StoreContents()>>([=] {
    hide_c10d_log_on_this_thread();
    c10d::TCPStore store(host,
                         {.port = port, .waitWorkers = false, .timeout = deadline.remaining() / 2});
    if (!store.check({kStatusAddressesKey})) return StoreContents{{}, torchrun_jobs_in(store)};
    return StoreContents{decode<std::vector<StatusAddress>>(store.get_to_str(kStatusAddressesKey))};
  });
  auto answer = read->get_future();
  const bool ended = Thread("rankmesh-store", [read](const std::stop_token&) {
                       (*read)();
                     }).stop(deadline.remaining());
  StoreContents contents;
  try {
    if (!ended) throw Error("no answer");
    contents = answer.get();
  } catch (const std::exception&) {
    throw no_job(
        "what listens there does not answer as a torch store. It is another program, or the "
        "store's process is stopped. If it is stopped, run this command on the store's host");
  }
  if (contents.contacts.empty() && contents.torchrun_jobs.empty()) {
    throw no_job(
        "there is a torch store, but no ranks have met at it. The job is still starting, has one "
        "rank, or does not use rankmesh");
  }
  return contents;
}

}  // namespace rankmesh::detail
