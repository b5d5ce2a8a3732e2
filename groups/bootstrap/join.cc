#include "rankmesh/groups/bootstrap/join.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/control/crypto.h"
#include "rankmesh/control/log.h"
#include "rankmesh/groups/bootstrap/rendezvous.h"
#include "rankmesh/groups/bootstrap/user_access.h"

namespace rankmesh::detail {
namespace {

std::optional<std::string> chosen_address(const RuntimeSpec& runtime) {
  std::optional<std::string> interface = process_environment("RANKMESH_INTERFACE");
  if (!interface) interface = runtime.interface;
  if (!interface) interface = process_environment("GLOO_SOCKET_IFNAME");
  if (!interface) return std::nullopt;
  return interface_address(interface->substr(0, interface->find(',')));
}

void log_start(const Launch& launch, bool has_given_store, const JoinTarget* joint) {
  std::string store = fmt::format(
      "the store at {}:{}, which {} hosts; the world size is from {}", launch.store_host,
      launch.store_port, launch.launcher_hosts_store ? "the launcher" : "rank 0", launch.source);
  if (has_given_store) store = "the store that the program gave";
  if (joint != nullptr)
    store =
        fmt::format("the joined jobs' store at {}:{}", joint->store.route_to, joint->store.port);
  log_info("rank {} of {} starts the rendezvous in {}", launch.rank, launch.world_size, store);
}

JoinedJob meet_at(JoinTarget join_target, const Site& site,
                  const std::optional<std::string>& chosen, const Plan& plan,
                  const Settings& settings, const std::string& launch_key) {
  auto& [store, launch, secret, deadline] = join_target;
  Arrival self{.rank = launch.rank,
               .world_size = launch.world_size,
               .host = site.host,
               .domain = site.domain,
               .pid = getpid()};
  HostRecordTable host_records;
  self.host_records = host_records.location();
  self.hosts_store = store.hosted_here;
  self.needs_host = store.rank_0_hosts;
  self.address.host = chosen ? *chosen : address_towards(store.route_to);

  for (bool first = true;; first = false) {
    Listener listener = listen_on(self.address.host);
    self.address.port = listener.port();
    RendezvousResult result = rendezvous(store.client, self, plan, settings, deadline);
    // On the store's own host, the store's name may resolve to loopback, which other hosts cannot
    // reach. In that case all ranks repeat the rendezvous, and those on loopback listen on the
    // address that leads to the others.
    const std::vector<std::string>& hosts = result.addresses.hosts();
    const auto outside = std::ranges::find_if_not(hosts, is_loopback);
    if (first && outside != hosts.end() && std::ranges::any_of(hosts, is_loopback)) {
      log_debug(
          "rank {} repeats the rendezvous, because some ranks listen on loopback and others do not",
          self.rank);
      if (!chosen && is_loopback(self.address.host)) self.address.host = address_towards(*outside);
      continue;
    }
    if (store.rank_0_hosts) register_member(store.client, self.rank, self.address);
    host_records.join(result.host_records, result.process);
    const Identity identity{result.job, result.process,
                            secret.empty() ? hmac(launch_key, result.secret) : secret};
    Descriptor shared_secret;
    if (secret.empty()) shared_secret = share_secret_on_host(result.job, identity.secret);
    const Duration limit = silence_limit_for(result.addresses.size(), plan.spec().runtime.timeout);
    auto endpoint = std::make_shared<Endpoint>(std::move(listener), identity,
                                               std::move(result.addresses), limit);
    return {
        std::move(store), result.store,        result.store_host,       result.sites,
        identity,         std::move(endpoint), std::move(host_records), std::move(shared_secret)};
  }
}

}  // namespace

JoinedJob join_job(const Plan& plan, const Launch& launch, const Site& site,
                   const c10::intrusive_ptr<c10d::Store>& given, const JoinTarget* joint) {
  const std::optional<std::string> chosen = chosen_address(plan.spec().runtime);
  Settings settings = plan.settings();
  log_start(launch, given != nullptr, joint);
  if (joint != nullptr) {
    settings.erase("runtime.timeout");  // Each job may have its own timeout.
    const char* name =
        "the secret, which must be the same `secret` or RANKMESH_SECRET in all jobs or in none,";
    if (!joint->secret.empty()) settings[name] = fingerprint_of(joint->secret);
    JoinedJob joined = meet_at(*joint, site, chosen, plan, settings, /*launch_key=*/"");
    joined.is_joint = true;
    return joined;
  }

  const Deadline deadline(plan.spec().runtime.timeout);
  const std::string secret = process_environment("RANKMESH_SECRET").value_or("");
  if (!secret.empty()) settings["the fingerprint of RANKMESH_SECRET"] = fingerprint_of(secret);
  const std::string launch_key = process_environment(kLaunchKeyVariable).value_or("");
  if (!launch_key.empty())
    settings["the fingerprint of the launcher's key"] = fingerprint_of(launch_key);
  // A rank that builds a second collection may reach the first one's store just before its host
  // closes it. So it tries once more if the store goes away.
  for (bool may_reopen = !given && !launch.launcher_hosts_store;; may_reopen = false) {
    try {
      JobStore store = given ? adopt_store(given, deadline) : open_store(launch, deadline);
      return meet_at({std::move(store), launch, secret, deadline}, site, chosen, plan, settings,
                     launch_key);
    } catch (const PeerError& error) {
      if (!may_reopen) throw;
      log_debug("rank {} opens the store again: {}", launch.rank, error.what());
    }
  }
}

}  // namespace rankmesh::detail
