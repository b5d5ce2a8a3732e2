#include "rankmesh/cli/measure.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include <ATen/ops/zeros.h>

namespace rankmesh::cli {
namespace {

at::Tensor tensor_of(std::int64_t bytes, const Group& group) {
  return at::zeros({(bytes + 3) / 4}, group.device());
}

double seconds_of(const auto& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_seconds(const Group& group, std::int64_t bytes, int rounds) {
  const at::Tensor tensor = tensor_of(bytes, group);
  std::vector<double> times(rounds);
  for (double& time : times) {
    time = seconds_of([&] {
      if (tensor.is_cpu()) {
        group.all_reduce(tensor);
      } else {
        group.all_reduce_async(tensor).synchronize();
      }
    });
  }
  std::ranges::sort(times);
  return times[rounds / 2];
}

}  // namespace

Speed measure(const Group& group, std::int64_t bytes) {
  const double on_each_link = 2.0 * (group.size() - 1) / group.size() * static_cast<double>(bytes);
  return {median_seconds(group, 4, 9) * 1e6, on_each_link / median_seconds(group, bytes, 3) / 1e9};
}

// A send ends once it is buffered, and a receive may find its data waiting. So the clock runs
// over several exchanges, from one handshake to another.
double measure_exchange(const Group& group, int partner, std::int64_t bytes) {
  constexpr int kExchanges = 4;
  const at::Tensor sent = tensor_of(bytes, group);
  const at::Tensor received = tensor_of(bytes, group);
  const auto exchange = [&](std::int64_t count) {
    group
        .exchange_async({Transfer::send(sent.narrow(0, 0, count), partner),
                         Transfer::recv(received.narrow(0, 0, count), partner)})
        .synchronize();
  };
  exchange(sent.numel());  // The first exchange connects the two ranks.
  exchange(1);
  const double seconds = seconds_of([&] {
    for (int turn = 0; turn < kExchanges; ++turn) exchange(sent.numel());
    exchange(1);
  });
  return static_cast<double>(kExchanges * bytes) / seconds / 1e9;
}

}  // namespace rankmesh::cli
