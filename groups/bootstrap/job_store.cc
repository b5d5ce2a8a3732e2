#include "rankmesh/groups/bootstrap/job_store.h"

#include <array>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "rankmesh/control/encoding.h"
#include "rankmesh/control/errors.h"
#include "rankmesh/control/log.h"

namespace rankmesh::detail {
namespace {

using StorePtr = c10::intrusive_ptr<c10d::Store>;

constexpr const char* kLoopback = "127.0.0.1";

/// When rank 0 hosts the store, it sets this key to its job's identity.
constexpr const char* kHostKey = "rankmesh/host";

constexpr const char* kJointIdentity = "joint";

/// A process's host name, its process id, and the address of its endpoint.
using Member = std::tuple<std::string, int, Address>;

std::string member_key(int rank) {
  return fmt::format("rankmesh/member/{}", rank);
}

/// Starts a store's server on `listener`. Without a listener, it shares the server that this
/// process already has on the port.
StorePtr serve(const std::string& host, c10d::TCPStoreOptions options,
               std::optional<Listener>& listener) {
  options.isServer = options.multiTenant = true;
  if (listener) options.masterListenFd = listener->release();
  try {
    return c10::make_intrusive<c10d::TCPStore>(host, options);
  } catch (const c10::DistError&) {
    if (listener) throw;
    options.isServer = false;  // The program's own server cannot be shared, so connect to it.
    return c10::make_intrusive<c10d::TCPStore>(host, options);
  }
}

std::array<Claim, 2> claim_store(std::uint16_t port, bool is_hosted_here) {
  return {claim_connections_to("", port), is_hosted_here ? claim_listener(port) : nullptr};
}

StoreClient::Open opener_of(const Address& address, Duration timeout,
                            std::optional<Listener> listener, bool serves) {
  const c10d::TCPStoreOptions options{
      .port = address.port, .waitWorkers = false, .timeout = timeout};
  return [=, held = std::make_shared<std::optional<Listener>>(std::move(listener)),
          claims = claim_store(address.port, serves)] {
    return serves ? serve(address.host, options, *held)
                  : StorePtr(c10::make_intrusive<c10d::TCPStore>(address.host, options));
  };
}

std::string name_of_store(const Address& address) {
  return fmt::format("the store at {}:{}", address.host, address.port);
}

JobStore connect_to(const Address& address, Duration timeout, std::optional<Listener> listener,
                    bool serves) {
  return {.client = {opener_of(address, timeout, std::move(listener), serves),
                     name_of_store(address), timeout},
          .hosted_here = serves,
          .route_to = address.host,
          .port = address.port};
}

/// Returns whether a job is running at the store that this process cannot join as `rank`. That is
/// so if the job has no such rank, or if another process has it and is still alive.
bool has_no_place_in_running_job(const StoreClient& store, int rank) {
  if (!have_ranks_met(store)) return false;
  const auto found = store.find(member_key(rank));
  if (!found) return true;
  const auto [host, pid, endpoint] = decode<Member>(*found);
  return (host != host_name() || pid != getpid()) &&
         !wait_for_listener(endpoint.host, endpoint.port, Deadline(Duration::zero()));
}

}  // namespace

JobStore open_store(const Launch& launch, const Deadline& deadline) {
  const std::string& host = launch.store_host;
  const std::uint16_t port = launch.store_port;
  const std::string name = name_of_store({host, port});
  const auto open = [&](Duration timeout, std::optional<Listener> listener, bool serves) {
    JobStore store = connect_to({host, port}, timeout, std::move(listener), serves);
    store.rank_0_hosts = !launch.launcher_hosts_store;
    return store;
  };
  const auto absent = [&](const std::string& why) {
    return TimeoutError(fmt::format(
        "rank {} could not reach {} within {} ({}): {}, which hosts it, never arrived, or "
        "MASTER_ADDR and MASTER_PORT are wrong",
        launch.rank, name, format_duration(deadline.timeout()), why,
        launch.launcher_hosts_store ? "the launcher" : "rank 0"));
  };
  const auto taken = [&](const std::string& by) {
    return SetupError(fmt::format(
        "rank {} cannot start the job: port {} of {} belongs to {}; choose another MASTER_PORT",
        launch.rank, port, host, by));
  };

  if (launch.rank == 0 && !launch.launcher_hosts_store) {
    if (auto listener = listen_for(host, port); listener || listens_here(port)) {
      JobStore store = open(deadline.timeout(), std::move(listener), true);
      store.client.set(kHostKey, "job " + launch.identity);
      return store;
    }
    // The port is taken. If a job like ours is just starting there, this process may be a second
    // rank 0. It then joins the rendezvous, which reports the duplicate.
    try {
      const Deadline brief(std::chrono::seconds(1));
      const StoreClient theirs = open(brief.timeout(), std::nullopt, false).client;
      if (theirs.poll(kHostKey, brief) == "job " + launch.identity && !have_ranks_met(theirs))
        return open(deadline.timeout(), std::nullopt, false);
    } catch (const CommunicationError&) {  // NOLINT(bugprone-empty-catch): it is no store
    }
    throw taken("another process");
  }

  log_debug("rank {} is waiting for {} to accept connections", launch.rank, name);
  if (const auto why_not = wait_for_listener(host, port, deadline)) throw absent(*why_not);
  JobStore store = open(deadline.timeout(), std::nullopt, false);
  if (launch.launcher_hosts_store) return store;
  const auto job = store.client.wait(kHostKey, deadline);
  if (!job) throw absent("the store that is there may be another job's");
  if (job != "job " + launch.identity) throw taken("another job, or RANKMESH_SECRET differs");
  if (has_no_place_in_running_job(store.client.until(deadline), launch.rank))
    throw taken("a job that is running");
  return store;
}

JobStore host_joint_store(const Address& address, const Deadline& deadline) {
  if (!is_this_host(address.host)) {
    throw SetupError(
        fmt::format("the first job's rank 0 must listen at the address, but it runs on {}, which "
                    "is not {}; give an address of that rank's host",
                    host_name(), address.host));
  }
  std::optional<Listener> listener = listen_for(address.host, address.port);
  if (!listener) {
    throw SetupError(fmt::format(
        "cannot join jobs at port {} of {}, which is in use; close the last collection that met "
        "there, or choose another port",
        address.port, address.host));
  }
  JobStore store = connect_to(address, deadline.timeout(), std::move(listener), true);
  store.client.set(kHostKey, kJointIdentity);
  return store;
}

JobStore find_joint_store(const Address& address, const std::string& hosting_job,
                          const Deadline& deadline) {
  const auto absent = [&](const std::string& why) {
    return TimeoutError(fmt::format("could not join the job '{}' at {}:{} within {}: {}",
                                    hosting_job, address.host, address.port,
                                    format_duration(deadline.timeout()), why));
  };
  if (const auto why_not = wait_for_listener(address.host, address.port, deadline))
    throw absent(*why_not + "; see that its rank 0 was started, with the same address");
  JobStore store = connect_to(address, deadline.remaining(), std::nullopt, false);
  const StoreClient keys = store.client.until(deadline);
  const auto identity = keys.wait(kHostKey, deadline);
  if (!identity) throw absent("the store there may be another program's");
  if (identity != kJointIdentity) {
    throw SetupError(
        fmt::format("cannot join jobs at {}:{}, where a job has its own store; choose another port",
                    address.host, address.port));
  }
  if (!have_ranks_met(keys)) return store;
  // The store is still that of an earlier rendezvous. Once it ends, asking it throws PeerError.
  while (!deadline.expired() && have_ranks_met(keys))
    std::this_thread::sleep_for(
        std::min<Deadline::Clock::duration>(deadline.elapsed() / 3, Duration(250)));
  throw absent(
      "that job is still joined with others at this address; it must close that collection first");
}

bool have_ranks_met(const StoreClient& store) {
  return store.find("rankmesh/latest").has_value();
}

void register_member(const StoreClient& store, int rank, const Address& endpoint) {
  store.set(member_key(rank), encode(Member(host_name(), getpid(), endpoint)));
}

JobStore adopt_store(const StorePtr& store, const Deadline& deadline) {
  StorePtr base = store;
  if (auto* prefixed = dynamic_cast<c10d::PrefixStore*>(store.get()))
    base = prefixed->getUnderlyingNonPrefixStore();
  const auto* tcp = dynamic_cast<const c10d::TCPStore*>(base.get());
  const std::string name =
      tcp != nullptr ? name_of_store({tcp->getHost(), tcp->getPort()}) : "the store";

  JobStore adopted{StoreClient([store] { return store->clone(); }, name, deadline.timeout())};
  if (tcp != nullptr) {
    // A TCPStore reveals whether it is the server only in its description.
    adopted.hosted_here = tcp->repr().find("server=TCPServer") != std::string::npos;
    adopted.route_to = tcp->getHost();
    adopted.port = tcp->getPort();
    if (base != store) adopted.without_prefix = [base] { return base; };
  } else {
    adopted.route_to =
        dynamic_cast<const c10d::HashStore*>(base.get()) != nullptr ? kLoopback : host_name();
  }
  adopted.keep_alive = std::make_shared<std::pair<StorePtr, std::array<Claim, 2>>>(
      store,
      tcp != nullptr ? claim_store(adopted.port, adopted.hosted_here) : std::array<Claim, 2>());
  return adopted;
}

void move_store(JobStore& store, const Address& address, std::optional<Listener> listener,
                Duration timeout) {
  const bool serves = listener.has_value();
  const auto open = [=, connect = opener_of(address, timeout, std::move(listener), serves)] {
    // The new host was listening before it was chosen, so a refusal means that it has died since.
    // c10d would keep retrying until its timeout.
    if (const auto why_not =
            wait_for_listener(address.host, address.port, Deadline(Duration::zero())))
      throw std::runtime_error(*why_not);
    return connect();
  };
  store.client.move_to(open, name_of_store(address));
  store.hosted_here = serves;
  store.without_prefix = nullptr;
  if (serves) std::ignore = store.client.find(kHostKey);
}

LocalStore serve_local_store() {
  Listener listener = listen_on(kLoopback);
  const Address address{kLoopback, listener.port()};
  const Duration timeout = c10d::Store::kDefaultTimeout;
  return {address.port,
          {opener_of(address, timeout, std::move(listener), /*serves=*/true), "the local store",
           timeout}};
}

}  // namespace rankmesh::detail
