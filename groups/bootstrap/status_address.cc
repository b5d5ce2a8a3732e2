#include "rankmesh/groups/bootstrap/status_address.h"

#include <sys/socket.h>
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

std::string marker_prefix(std::uint16_t store_port) {
  return fmt::format("rankmesh {} ", store_port);
}

/// Binds a socket in the abstract namespace, which needs no file and disappears with its process.
/// Nothing listens on it.
std::shared_ptr<void> bind_marker_socket(std::uint16_t store_port, const StatusAddress& entry) {
  const std::string name =
      fmt::format("{}{} {} {} {} {}", marker_prefix(store_port), entry.job, entry.rank,
                  entry.address.host, entry.address.port, entry.fingerprint);
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = name.copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  auto marker = std::make_shared<Descriptor>(descriptor);
  const bool is_bound = bind(descriptor, reinterpret_cast<const sockaddr*>(&address),
                             offsetof(sockaddr_un, sun_path) + 1 + length) == 0;
  return is_bound ? marker : nullptr;  // Without a marker, the store still has the address.
}

}  // namespace

std::shared_ptr<void> publish_status_address(const JoinedJob& joined,
                                             const std::vector<int>& processes,
                                             const AddressBook& addresses,
                                             const Deadline& deadline) {
  const JobStore& store = joined.store;
  const Identity& self = joined.self;
  // The last rank is included because it is likely to be on another host.
  const int last = addresses.size() - 1;
  const std::set<int> ranks = {0, std::min(1, last), std::min(2, last), last};
  const auto own = std::ranges::find(ranks, self.rank, [&](int rank) { return processes[rank]; });
  if (store.port == 0 || own == ranks.end()) return nullptr;
  const auto entry_of = [&](int rank) {
    return StatusAddress{self.job, processes[rank], addresses[rank], fingerprint_of(self.secret)};
  };
  if (*own == 0) {
    std::vector<StatusAddress> entries;
    std::ranges::transform(ranks, std::back_inserter(entries), entry_of);
    if (joined.shared_secret) entries[0].encrypted_secret = encrypt_for_user(self.secret);
    const StoreClient root =
        store.without_prefix ? StoreClient(store.without_prefix, "the store", deadline.timeout())
                             : store.client;
    root.until(deadline).set(kStatusAddressesKey, encode(entries));
  }
  return bind_marker_socket(store.port, entry_of(*own));
}

std::vector<StatusAddress> status_addresses_on_host(std::uint16_t store_port) {
  std::map<std::uint64_t, StatusAddress, std::greater<>> by_inode;
  const std::string prefix = " @" + marker_prefix(store_port);
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const std::size_t name = line.find(prefix);
    if (name == std::string::npos) continue;
    std::uint64_t inode = 0;
    StatusAddress entry;
    std::istringstream(line.substr(line.rfind(' ', name - 1))) >> inode;
    std::istringstream fields(line.substr(name + prefix.size()));
    fields >> entry.job >> entry.rank >> entry.address.host >> entry.address.port >>
        entry.fingerprint;
    if (fields && entry.rank >= 0 && entry.rank < kMaxWorldSize) by_inode[inode] = entry;
  }
  std::vector<StatusAddress> entries;
  for (const auto& [inode, entry] : by_inode) {
    if (entry.job == by_inode.begin()->second.job) entries.push_back(entry);
  }
  return entries;
}

std::vector<StatusAddress> status_addresses_in_store(const std::string& host, std::uint16_t port,
                                                     const Deadline& deadline) {
  const auto no_job = [&](const std::string& why) {
    return SetupError(fmt::format("there is no job at {}:{}: {}", host, port, why));
  };
  if (const auto why_not = wait_for_listener(host, port, Deadline(Duration::zero())))
    throw no_job(*why_not + "; give the job's MASTER_ADDR and MASTER_PORT");
  // c10d waits for ever on a program that never answers, so this runs on a thread that can be
  // detached.
  const auto read = std::make_shared<std::packaged_task<std::optional<std::string>()>>([=] {
    hide_c10d_log_on_this_thread();
    c10d::TCPStore store(host,
                         {.port = port, .waitWorkers = false, .timeout = deadline.remaining() / 2});
    return store.check({kStatusAddressesKey}) ? std::optional(store.get_to_str(kStatusAddressesKey))
                                              : std::nullopt;
  });
  auto answer = read->get_future();
  const bool ended = Thread("rankmesh-store", [read](const std::stop_token&) {
                       (*read)();
                     }).stop(deadline.remaining());
  std::optional<std::string> entries;
  try {
    if (!ended) throw Error("no answer");
    entries = answer.get();
  } catch (const std::exception&) {
    throw no_job(
        "what listens there does not answer as a torch store. It is another program, or the "
        "store's process is stopped. If it is stopped, run this command on the store's host");
  }
  if (!entries) {
    throw no_job(
        "there is a torch store, but no ranks have met at it. The job is still starting, has one "
        "rank, or does not use rankmesh");
  }
  return decode<std::vector<StatusAddress>>(*entries);
}

}  // namespace rankmesh::detail
