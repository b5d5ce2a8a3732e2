#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "rankmesh/groups/process_group_collection.h"

namespace rankmesh::bench {

/// Measured values, keyed by "CASE/CONTENDER". A time is in seconds per call.
using Samples = std::map<std::string, std::vector<double>>;
using Contenders = std::map<std::string, std::function<void()>>;

inline double seconds_of(const std::function<void()>& work, int calls = 1) {
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

/// Times each contender, and adds the results to `samples`. Every member must call it. The
/// contenders take turns, so that a change in the machine's load affects all of them. A turn lasts
/// about 10 ms, or one call if that is longer.
void race(const Group& members, const std::string& name, const Contenders& contenders,
          Samples& samples, int turns = 21);

// Each of these runs on every rank of a job that a launcher has started.
Samples shared_memory_beside_mpi();
Samples shared_memory_beside_gloo();
Samples collectives_on_gloo();
Samples all_reduce_on_mpi();
Samples cost_of_comparing();
Samples remote_calls();
Samples cost_of_figures();

// Each of these runs in a single process.
Samples collection_of(int world_size);
Samples packing_of(int world_size);
Samples rendezvous_of(int world_size);
Samples world_connections(int world_size);
Samples in_process_ranks();
Samples status_of_threads(int world_size);
Samples reshard_planning(int tensors);

/// Forwards packets between TUN devices, each after a delay, until it is killed. It reads the
/// devices' descriptors from standard input. The address of the n-th device must end in n.
[[noreturn]] Samples delay_packets(int microseconds);

}  // namespace rankmesh::bench
