// Takes the measurements that the suites need from C++.
//
// usage: native PROGRAM [SIZE]
//
// Rank 0 prints the word SAMPLES and a line of JSON, which measuring.py reads.

#include <sys/resource.h>

#include <algorithm>
#include <iostream>

#include <nlohmann/json.hpp>

#include "rankmesh/bench/samples.h"
#include "rankmesh/groups/bootstrap/launcher.h"

namespace rankmesh::bench {

void race(const Group& members, const std::string& name, const Contenders& contenders,
          Samples& samples, int turns) {
  std::vector<std::tuple<std::string, std::function<void()>, int>> order;
  for (const auto& [contender, work] : contenders) {
    seconds_of(work, 2);
    members.barrier();
    const int calls = std::max(1, static_cast<int>(0.01 / seconds_of(work, 3)));
    order.emplace_back(name + "/" + contender, work, members.broadcast_object(calls, 0));
  }
  for (int turn = 0; turn < turns; ++turn, std::ranges::reverse(order)) {
    for (const auto& [key, work, calls] : order) {
      members.barrier();
      samples[key].push_back(seconds_of(work, calls));
    }
  }
}

}  // namespace rankmesh::bench

int main(int argc, char** argv) try {
  namespace bench = rankmesh::bench;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  const int world = argc > 2 ? std::stoi(argv[2]) : 0;
  const std::map<std::string, std::function<bench::Samples()>> programs = {
      {"beside_mpi", bench::shared_memory_beside_mpi},
      {"beside_gloo", bench::shared_memory_beside_gloo},
      {"on_gloo", bench::collectives_on_gloo},
      {"on_mpi", bench::all_reduce_on_mpi},
      {"comparing", bench::cost_of_comparing},
      {"calls", bench::remote_calls},
      {"figures", bench::cost_of_figures},
      {"status", std::bind_front(bench::status_of_threads, world)},
      {"planning", std::bind_front(bench::reshard_planning, world)},
      {"delay", std::bind_front(bench::delay_packets, world)},
      {"in_process", bench::in_process_ranks},
      {"collection", std::bind_front(bench::collection_of, world)},
      {"packing", std::bind_front(bench::packing_of, world)},
      {"rendezvous", std::bind_front(bench::rendezvous_of, world)},
      {"connections", std::bind_front(bench::world_connections, world)}};
  const bench::Samples samples = programs.at(argc > 1 ? argv[1] : "")();
  if (rankmesh::detail::read_launcher().value_or(rankmesh::detail::Launch()).rank == 0)
    std::cout << "SAMPLES " << nlohmann::json(samples) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
