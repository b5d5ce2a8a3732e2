// Measures the cost of large jobs in one process. Either each rank is a thread, or only one rank
// exists.

#include <unistd.h>

#include <barrier>
#include <filesystem>
#include <fstream>
#include <thread>

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "rankmesh/bench/bare_gloo.h"
#include "rankmesh/bench/samples.h"
#include "rankmesh/comm/runtime/job.h"
#include "rankmesh/groups/bootstrap/job_store.h"
#include "rankmesh/groups/bootstrap/rendezvous.h"
#include "rankmesh/groups/session.h"
#include "rankmesh/testing/run_ranks.h"
#include "rankmesh/tests/support/counting_store.h"

namespace rankmesh::bench {
namespace {

using test::CountingStore;

/// A real TCPStore server that adds up the traffic of all its clients.
struct CountedServer {
  detail::LocalStore server = detail::serve_local_store();
  std::shared_ptr<CountingStore::Load> load = std::make_shared<CountingStore::Load>();

  [[nodiscard]] c10::intrusive_ptr<c10d::Store> client() const {
    return c10::make_intrusive<CountingStore>(
        c10::make_intrusive<c10d::TCPStore>("127.0.0.1",
                                            c10d::TCPStoreOptions{.port = server.port}),
        load);
  }
};

void on_each_rank(int world_size, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < world_size; ++rank) threads.emplace_back(body, rank);
}

double resident_bytes() {
  double total = 0;
  double resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * static_cast<double>(sysconf(_SC_PAGESIZE));
}

double open_sockets() {
  return static_cast<double>(
      std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                            [](const auto& entry) { return entry.is_socket(); }));
}

}  // namespace

// Times the work that the builder does after the rendezvous, and reads the memory that it needs.
Samples collection_of(int world_size) {
  Samples samples;
  const auto build = [&] {
    const GlobalRank rank(world_size / 3);
    const Plan plan(parse_spec("mesh: {tp: 8, pp: 16}"), Placement::blocks(world_size, 8));
    const auto job = std::make_shared<detail::Job>();
    job->rpc = std::make_shared<detail::RpcAgent>(rank, at::kCPU);
    return ProcessGroupCollection(std::make_shared<detail::Session>(plan, rank, at::kCPU, job));
  };
  const ProcessGroupCollection kept = build();
  samples["memory/rankmesh"] = {resident_bytes()};
  for (int turn = 0; turn < 41; ++turn) {
    // Keep the collections open, because closing is not timed for Megatron either.
    std::vector<ProcessGroupCollection> open;
    samples["time/rankmesh"].push_back(seconds_of([&] { open.push_back(build()); }, 10));
  }
  return samples;
}

Samples rendezvous_of(int world_size) {
  const CountedServer store;
  const Plan plan(parse_spec("mesh: {tp: 8}"), world_size);
  const detail::Settings settings = plan.settings();
  on_each_rank(world_size, [&](int rank) {
    const detail::Deadline deadline(std::chrono::minutes(10));
    const detail::Arrival self{
        .rank = rank,
        .world_size = world_size,
        .host = "node" + std::to_string(rank / 8),
        .address = {fmt::format("127.1.{}.{}", rank / 8 / 256, rank / 8 % 256), 40000}};
    detail::rendezvous(
        detail::StoreClient([&] { return store.client(); }, "the store", deadline.timeout()), self,
        plan, settings, deadline);
  });
  return {{"calls/rankmesh", {static_cast<double>(store.load->calls) / world_size}},
          {"bytes/rankmesh", {static_cast<double>(store.load->bytes) / world_size}}};
}

Samples world_connections(int world_size) {
  // Stock Gloo needs a descriptor for each ordered pair of ranks. Here those are all in one
  // process, so it is measured only in small jobs.
  constexpr int kLargestPeer = 64;
  const CountedServer store;
  Samples samples;
  double sockets = 0;
  const std::array<std::string, 3> stages = {"", "rankmesh", "gloo"};
  std::barrier measured(world_size, [&, stage = stages.begin()]() mutable noexcept {
    const double sockets_before = std::exchange(sockets, open_sockets());
    samples["sockets/" + *stage++] = {(sockets - sockets_before) / world_size};
  });
  on_each_rank(world_size, [&](int rank) {
    const auto client = store.client();
    const auto pgs = ProcessGroupCollection::Builder(parse_spec("runtime: {cpu_backend: gloo}"))
                         .store(client, rank, world_size)
                         .device(at::kCPU)
                         .build();
    measured.arrive_and_wait();
    pgs.world().barrier();
    pgs.world().broadcast_object("a small value", 0);
    measured.arrive_and_wait();
    if (world_size > kLargestPeer) return;
    const auto full_mesh = bare_gloo(client, rank, world_size);
    full_mesh->barrier()->wait();
    measured.arrive_and_wait();
  });
  return samples;
}

Samples in_process_ranks() {
  const auto test_of = [](int world_size) {
    run_ranks("mesh: {tp: 2, cp: 2, pp: 4}",
              [](ProcessGroupCollection& pgs) {
                for (const Group& group : {pgs.tp(), pgs.pp(), pgs.dp(), pgs.cp()})
                  group.all_reduce(at::ones({16}));
              },
              {.world_size = world_size});
  };
  Samples samples;
  for (int turn = 0; turn < 21; ++turn)
    samples["64/rankmesh"].push_back(seconds_of([&] { test_of(64); }));
  return samples;
}

}  // namespace rankmesh::bench
