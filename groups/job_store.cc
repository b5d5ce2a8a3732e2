#include "rankmesh/groups/job_store.h"

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "rankmesh/comm/errors.h"
#include "rankmesh/groups/network.h"
#include "rankmesh/groups/reverse_lookups.h"

namespace rankmesh::detail {
namespace {

using StorePtr = c10::intrusive_ptr<c10d::Store>;

constexpr const char* kLoopback = "127.0.0.1";

/// Null if another process has the port. Collections in one process share one server.
StorePtr serve(const std::string& host, c10d::TCPStoreOptions options) {
  options.isServer = true;
  options.multiTenant = true;
  if (const auto listener = listen_for(host, options.port)) {
    options.masterListenFd = listener->descriptor;
    return c10::make_intrusive<c10d::TCPStore>(host, options);
  }
  try {
    return c10::make_intrusive<c10d::TCPStore>(host, options);
  } catch (const c10::DistError&) {
    return {};
  }
}

}  // namespace

JobStore open_store(const Launch& launch, const Deadline& deadline) {
  const std::string& host = launch.store_host;
  const std::string name = fmt::format("the store at {}:{}", host, launch.store_port);
  const bool hosts = launch.rank == 0 && !launch.launcher_hosts_store;
  if (!hosts) {
    if (const auto why_not = wait_for_listener(host, launch.store_port, deadline)) {
      throw TimeoutError(
          fmt::format("rank {} could not reach {} within {} ({}): {} never arrived, or MASTER_ADDR "
                      "and MASTER_PORT are wrong",
                      launch.rank, name, format_duration(deadline.timeout()), *why_not,
                      launch.launcher_hosts_store ? "the launcher, which hosts it,"
                                                  : "rank 0, which hosts it,"));
    }
  }
  const c10d::TCPStoreOptions options{
      .port = launch.store_port, .waitWorkers = false, .timeout = deadline.timeout()};
  const auto served = std::make_shared<std::atomic<bool>>(false);
  const auto open = [host, options, hosts, served]() -> StorePtr {
    const EndReverseLookups quickly(host);
    // If the port is taken, the likeliest owner is a second rank 0, which the rendezvous then
    // names.
    StorePtr server = hosts ? serve(host, options) : StorePtr();
    *served = server.defined();
    return server ? server : StorePtr(c10::make_intrusive<c10d::TCPStore>(host, options));
  };
  StoreClient client(open, name, deadline.timeout());
  return {std::move(client), *served, host};
}

JobStore adopt_store(const StorePtr& store, const Deadline& deadline) {
  StorePtr base = store;
  if (auto* prefixed = dynamic_cast<c10d::PrefixStore*>(store.get()))
    base = prefixed->getUnderlyingNonPrefixStore();
  const auto* tcp = dynamic_cast<const c10d::TCPStore*>(base.get());
  const std::string name = tcp != nullptr
                               ? fmt::format("the store at {}:{}", tcp->getHost(), tcp->getPort())
                               : "the store";

  const auto clone = [store, host = tcp != nullptr ? tcp->getHost() : ""] {
    const EndReverseLookups quickly(host);
    return store->clone();
  };
  JobStore adopted{StoreClient(clone, name, deadline.timeout())};
  if (tcp != nullptr) {
    // Its description is the only place where a TCPStore tells.
    adopted.hosted_here = tcp->repr().find("server=TCPServer") != std::string::npos;
    adopted.route_to = tcp->getHost();
  } else {
    adopted.route_to =
        dynamic_cast<const c10d::HashStore*>(base.get()) != nullptr ? kLoopback : host_name();
  }
  adopted.keep_alive = std::make_shared<StorePtr>(store);
  return adopted;
}

LocalStore serve_local_store() {
  const EndReverseLookups quickly(kLoopback);
  const Listener listener = listen_for(kLoopback, 0).value();
  const c10d::TCPStoreOptions options{.port = listener.port,
                                      .isServer = true,
                                      .waitWorkers = false,
                                      .masterListenFd = listener.descriptor};
  return {std::make_shared<StorePtr>(c10::make_intrusive<c10d::TCPStore>(kLoopback, options)),
          listener.port};
}

}  // namespace rankmesh::detail
