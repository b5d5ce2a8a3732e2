// Measures how fast a large job answers a status query, and what keeping its statistics costs.

#include <nss.h>

#include <latch>
#include <thread>

#include <ATen/ops/ones.h>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "rankmesh/bench/samples.h"
#include "rankmesh/comm/runtime/wait_ledger.h"
#include "rankmesh/groups/bootstrap/job_store.h"

namespace rankmesh::bench {
namespace {

[[gnu::noinline]] void load_batch(const std::atomic<bool>& asked) {
  while (!asked) std::this_thread::sleep_for(std::chrono::milliseconds(200));
}

}  // namespace

Samples status_of_threads(int world_size) {
  // Turn DNS off, or c10d would look up every connection to the store.
  __nss_configure_lookup("hosts", "files");
  const int sleeper = world_size / 3;
  const detail::LocalStore server = detail::serve_local_store();
  std::latch connected(world_size);
  std::atomic<bool> asked = false;
  std::vector<std::jthread> threads;
  threads.reserve(world_size);
  for (int rank = 0; rank < world_size; ++rank) {
    threads.emplace_back([&, rank] {
      const auto store = c10::make_intrusive<c10d::TCPStore>(
          "127.0.0.1", c10d::TCPStoreOptions{.port = server.port});
      const auto pgs = ProcessGroupCollection::Builder(parse_spec("mesh: {tp: 8, pp: 16}"))
                           .store(store, rank, world_size)
                           .device(at::kCPU)
                           .build();
      pgs.tp().barrier();
      pgs.dp().barrier();
      connected.count_down();
      if (rank == sleeper) load_batch(asked);
      pgs.tp().barrier();
      pgs.dp().barrier();
      asked.wait(false);
    });
  }
  connected.wait();
  JobReport report;
  const double seconds =
      seconds_of([&] { report = ask_job("127.0.0.1:" + std::to_string(server.port)); });
  asked = true;
  asked.notify_all();
  threads.clear();
  if (!report.verdict || report.verdict->culprits != std::vector{GlobalRank(sleeper)} ||
      report.ranks[sleeper].line.find("load_batch") == std::string::npos)
    throw Error("the sleeper was not named:\n" + to_text(report));
  return {{"time/rankmesh", {seconds}}};
}

// A group's statistics cannot be switched off, so this times their work in isolation. For each
// call, that work is to read the clock and to add an entry to the ledger.
Samples cost_of_figures() {
  const auto pgs = ProcessGroupCollection::Builder(Spec()).device(at::kCPU).build();
  const at::Tensor one = at::ones({1});
  const auto group = std::make_shared<const detail::GroupInfo>("world", pgs.world().ranks());
  detail::Record record(group, {.operation = detail::Operation::kAllReduce, .sent = {one}},
                        detail::Deadline::never(), /*timed=*/false);
  record.close(/*failed=*/false);
  detail::WaitLedger ledger;
  ledger.open(group);
  const auto keep_figures = [&] {
    record.sequence += detail::Deadline::Clock::now() > record.started() ? 1 : 2;
    ledger.add(record);
  };
  Samples samples;
  for (int turn = 0; turn < 21; ++turn) {
    samples["figures"].push_back(seconds_of(keep_figures, 100'000));
    samples["all_reduce"].push_back(seconds_of([&] { pgs.world().all_reduce(one); }, 500));
  }
  return samples;
}

}  // namespace rankmesh::bench
