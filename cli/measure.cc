#include "rankmesh/cli/measure.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include <ATen/ops/zeros.h>

namespace rankmesh::cli {
namespace {

double median_seconds(const Group& group, std::int64_t bytes, int rounds) {
  const at::Tensor tensor = at::zeros({(bytes + 3) / 4}, group.device());
  std::vector<double> times;
  for (int round = 0; round < rounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    tensor.is_cpu() ? group.all_reduce(tensor) : group.all_reduce_async(tensor).synchronize();
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[rounds / 2];
}

}  // namespace

Speed measure(const Group& group, std::int64_t bytes) {
  const double on_each_link = 2.0 * (group.size() - 1) / group.size() * static_cast<double>(bytes);
  return {median_seconds(group, 4, 9) * 1e6, on_each_link / median_seconds(group, bytes, 3) / 1e9};
}

}  // namespace rankmesh::cli
