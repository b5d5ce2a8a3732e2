#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "rankmesh/groups/process_group_collection.h"

namespace rankmesh::bench {

/// By "CASE/CONTENDER". Times are seconds for one call.
using Samples = std::map<std::string, std::vector<double>>;
using Contenders = std::map<std::string, std::function<void()>>;

inline double seconds_of(const std::function<void()>& work, int calls = 1) {
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

/// Every member calls it. The contenders take turns, so that a change in the machine's load falls
/// on all of them. A turn lasts about 10 ms, or one call.
void race(const Group& members, const std::string& name, const Contenders& contenders,
          Samples& samples, int turns = 21);

// Each is a rank of a launched job.
Samples shared_memory_beside_mpi();
Samples shared_memory_beside_gloo();
Samples collectives_on_gloo();
Samples all_reduce_on_mpi();
Samples cost_of_comparing();
Samples remote_calls();

// Each is one process.
Samples collection_of(int world_size);
Samples packing_of(int world_size);
Samples rendezvous_of(int world_size);
Samples world_connections(int world_size);
Samples in_process_ranks();
Samples status_of_threads(int world_size);
Samples cost_of_figures();
Samples reshard_planning(int tensors);

}  // namespace rankmesh::bench
