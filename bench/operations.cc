// Operations on connected groups, beside a bare backend.

#include <mpi.h>

#include <ATen/ATen.h>

#include "rankmesh/bench/bare_gloo.h"
#include "rankmesh/bench/samples.h"

namespace rankmesh::bench {
namespace {

ProcessGroupCollection build_with(const std::string& runtime) {
  return ProcessGroupCollection::Builder(parse_spec("runtime: {" + runtime + "}")).build();
}

std::string name_of(std::int64_t bytes) {
  if (bytes < 1 << 10) return std::to_string(bytes) + " B";
  return bytes < 1 << 20 ? std::to_string(bytes >> 10) + " KiB"
                         : std::to_string(bytes >> 20) + " MiB";
}

}  // namespace

Samples collectives() {
  const ProcessGroupCollection pgs = build_with("device: cpu");
  const Group group = pgs.dp();
  const auto backend = group.backend();
  Samples samples;
  for (const std::int64_t bytes : {4, 4 << 10, 64 << 10, 256 << 10, 4 << 20, 64 << 20}) {
    at::Tensor part =
        at::zeros({std::max<std::int64_t>(1, bytes / 4 / group.size())}, pgs.device());
    at::Tensor whole = at::zeros({part.numel() * group.size()}, pgs.device());
    Tensors reduced = {at::zeros({bytes / 4}, pgs.device())};
    const auto compare = [&](const std::string& operation, const std::function<void()>& ours,
                             const std::function<void()>& bare) {
      race(pgs.world().cpu(), operation + " " + name_of(bytes),
           {{"rankmesh", ours}, {"c10d", bare}}, samples);
    };
    compare(
        "all_reduce", [&] { group.all_reduce(reduced[0]); },
        [&] { backend->allreduce(reduced)->wait(); });
    compare(
        "all_gather", [&] { group.all_gather(part, {.out = whole}); },
        [&] { backend->_allgather_base(whole, part)->wait(); });
    compare(
        "reduce_scatter", [&] { group.reduce_scatter(whole, {.out = part}); },
        [&] { backend->_reduce_scatter_base(part, whole)->wait(); });
  }
  return samples;
}

Samples mpi_all_reduce() {
  const ProcessGroupCollection pgs = build_with("device: cpu, cpu_backend: mpi");
  const Group group = pgs.dp();
  const auto gloo = bare_gloo(pgs.store(), group.rank(), group.size());
  Samples samples;
  for (const std::int64_t bytes : {4, 16 << 20}) {
    Tensors tensors = {at::zeros({bytes / 4})};
    race(pgs.world(), name_of(bytes),
         {{"rankmesh", [&] { group.all_reduce(tensors[0]); }},
          {"gloo", [&] { gloo->allreduce(tensors)->wait(); }},
          {"raw",
           [&] {
             MPI_Allreduce(MPI_IN_PLACE, tensors[0].data_ptr(), static_cast<int>(bytes / 4),
                           MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
           }}},
         samples);
  }
  return samples;
}

Samples remote_calls() {
  const ProcessGroupCollection pgs = build_with("device: cpu");
  const Group pair = pgs.dp();
  const auto gloo = bare_gloo(pgs.store(), pair.rank(), 2);
  pair.serve("add", [](int a, int b) { return a + b; });
  pair.serve("echo", [](const at::Tensor& tensor) { return tensor; });
  const bool calls = pair.rank() == 0;
  Tensors large = {at::zeros({4 << 20})};
  const auto ping_pong = [&] {
    (calls ? gloo->send(large, 1, 0) : gloo->recv(large, 0, 0))->wait();
    (calls ? gloo->recv(large, 1, 0) : gloo->send(large, 0, 0))->wait();
  };

  Samples samples;
  for (int turn = 0; turn < 42; ++turn) {
    if (calls) {
      samples["small/rankmesh"].push_back(seconds_of([&] { pair.call<int>(1, "add", 1, 2); }, 100));
      samples["16 MiB/rankmesh"].push_back(seconds_of([&] { pair.call(1, "echo", large[0]); }, 3));
    }
    pair.barrier();
    samples["16 MiB/gloo"].push_back(seconds_of(ping_pong, 3));
  }
  // The first turn connects.
  for (auto& [name, times] : samples) times.erase(times.begin());
  return samples;
}

}  // namespace rankmesh::bench
