// Times collectives and remote calls on groups that are already connected.

#include <mpi.h>

#include <ATen/ATen.h>

#include "rankmesh/bench/bare_gloo.h"
#include "rankmesh/bench/samples.h"
#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh::bench {
namespace {

ProcessGroupCollection build_with(const std::string& runtime) {
  return ProcessGroupCollection::Builder(parse_spec("runtime: {" + runtime + "}")).build();
}

using Sizes = std::initializer_list<std::int64_t>;

std::string case_of(const std::string& operation, std::int64_t bytes) {
  return operation + " " + std::to_string(bytes);
}

/// Times an all-reduce of each size on `pgs`, on c10d's Gloo backend, and on each of the `others`.
Samples all_reduces(const ProcessGroupCollection& pgs, Sizes sizes,
                    const std::map<std::string, std::function<void(at::Tensor&)>>& others) {
  const Group group = pgs.dp();
  const auto gloo = bare_gloo(pgs.store(), group.rank(), group.size());
  Samples samples;
  for (const std::int64_t bytes : sizes) {
    Tensors tensors = {at::zeros({bytes / 4})};
    Contenders contenders = {{"rankmesh", [&] { group.all_reduce(tensors[0]); }},
                             {"Gloo", [&] { gloo->allreduce(tensors)->wait(); }}};
    for (const auto& [name, other] : others) contenders[name] = std::bind_front(other, tensors[0]);
    race(pgs.world(), case_of("all_reduce", bytes), contenders, samples);
  }
  return samples;
}

void raw_mpi_all_reduce(at::Tensor& tensor) {
  MPI_Allreduce(MPI_IN_PLACE, tensor.data_ptr(), static_cast<int>(tensor.numel()), MPI_FLOAT,
                MPI_SUM, MPI_COMM_WORLD);
}

}  // namespace

Samples shared_memory_beside_mpi() {
  MPI_Init(nullptr, nullptr);
  Samples samples =
      all_reduces(build_with("device: cpu"), {4, 1 << 10, 8 << 10, 64 << 10, 1 << 20, 16 << 20},
                  {{"Open MPI", raw_mpi_all_reduce}});
  MPI_Finalize();
  return samples;
}

Samples shared_memory_beside_gloo() {
  const ProcessGroupCollection on_gloo = build_with("device: cpu, cpu_backend: gloo");
  const Group group = on_gloo.dp();
  return all_reduces(build_with("device: cpu"), {4, 64 << 10, 4 << 20},
                     {{"ours on Gloo", [&](at::Tensor& tensor) { group.all_reduce(tensor); }}});
}

Samples all_reduce_on_mpi() {
  return all_reduces(build_with("device: cpu, cpu_backend: mpi"), {4, 16 << 20},
                     {{"Open MPI", raw_mpi_all_reduce}});
}

Samples collectives_on_gloo() {
  const ProcessGroupCollection pgs = build_with("device: cpu, cpu_backend: gloo");
  const Group group = pgs.dp();
  const auto backend = group.backend();
  Samples samples;
  for (const std::int64_t bytes : {4, 64 << 10, 16 << 20}) {
    at::Tensor part = at::zeros({std::max<std::int64_t>(1, bytes / 4 / group.size())});
    at::Tensor whole = at::zeros({part.numel() * group.size()});
    Tensors reduced = {at::zeros({bytes / 4})};
    const auto compare = [&](const std::string& operation, const std::function<void()>& ours,
                             const std::function<void()>& bare) {
      race(pgs.world().cpu(), case_of(operation, bytes), {{"rankmesh", ours}, {"c10d", bare}},
           samples);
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

Samples cost_of_comparing() {
  Samples samples;
  for (const std::string backend : {"auto", "gloo"}) {
    const ProcessGroupCollection pgs = build_with("device: cpu, cpu_backend: " + backend);
    const Group group = pgs.dp();
    for (const std::int64_t bytes : {4, 64 << 10, 1 << 20, 4 << 20, 16 << 20}) {
      if (backend == "auto" && bytes > 4) break;
      const at::Tensor tensor = at::zeros({bytes / 4});
      const auto all_reduce = [&](bool compares) {
        group.impl()->compares_calls = compares;
        group.all_reduce(tensor);
      };
      race(pgs.world().cpu(), case_of(backend == "auto" ? "shm" : backend, bytes),
           {{"on", std::bind_front(all_reduce, true)}, {"off", std::bind_front(all_reduce, false)}},
           samples, /*turns=*/201);
    }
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
    if (calls) {
      gloo->send(large, 1, 0)->wait();
      gloo->recv(large, 1, 0)->wait();
    } else {
      gloo->recv(large, 0, 0)->wait();
      gloo->send(large, 0, 0)->wait();
    }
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
  // Drop the first turn, which makes the connections.
  for (auto& [name, times] : samples) times.erase(times.begin());
  return samples;
}

}  // namespace rankmesh::bench
