#include "rankmesh/advisor/network.h"

#include <algorithm>
#include <cmath>

namespace rankmesh::advisor {
namespace {

int members_in_domain(const Gpu& gpu, int gpus, int size, int stride) {
  if (gpus <= gpu.gpus_per_domain) return size;
  // A job uses as much of each domain as whole groups fill, such as 64 of 72 GPUs. In a single
  // node, it has no such choice.
  const int span = size * stride;
  const bool straddles = gpu.gpus_per_domain == gpu.gpus_per_node && gpu.gpus_per_node % span != 0;
  if (span <= gpu.gpus_per_domain) return straddles ? std::max(1, size / 2) : size;
  return std::max(1, gpu.gpus_per_domain / stride);
}

}  // namespace

GroupLinks::GroupLinks(const Workload& workload, int gpus, int size, int stride)
    : size_(size), near_(members_in_domain(workload.gpu, gpus, size, stride)) {
  const Gpu& gpu = workload.gpu;
  const Overheads& overheads = workload.framework.overheads;
  fixed_ = 1e-6 * overheads.collective_us;
  nvlink_ = 1e9 * gpu.nvlink_gb_s * overheads.nvlink_efficiency;
  network_ = 1e9 * gpu.network_gb_s * (gpu.network_is_measured ? 1 : overheads.network_efficiency);
  if (size_ > 2 * near_) network_ *= std::pow(size_ / near_ / 2, -overheads.network_decay);
  const double remote_us = gpu.network_latency_us * overheads.network_latency;
  latency_ = 1e-6 * (near_ < size_ ? remote_us : gpu.nvlink_latency_us);
}

double slow_call_us(const Workload& workload, int gpus, int size) {
  if (!workload.gpu.has_slow_calls || size == 1) return 0;
  const Overheads& overheads = workload.framework.overheads;
  return overheads.slow_call_us * size *
         std::pow(size / 8.0 * gpus / 64, overheads.slow_call_growth);
}

double GroupLinks::all_gather(double bytes) const {
  if (size_ == 1) return 0;
  // What a domain lacks enters it once, through the network cards of all its members.
  const double transfer =
      bytes / size_ * std::max((size_ - 1) / nvlink_, (size_ - near_) / (near_ * network_));
  // Beyond this size it has algorithms with fewer steps than a ring's.
  constexpr double kLongestRing = 32;
  const double steps =
      size_ <= kLongestRing ? size_ - 1 : kLongestRing * (1 + std::log2(size_ / kLongestRing));
  return fixed_ + (steps * latency_) + transfer;
}

double GroupLinks::all_to_all(double bytes, int copies) const {
  if (size_ == 1) return 0;
  const double chance = near_ / size_;  // that a copy is for a given domain
  const double sent = (1 - std::pow(1 - chance, copies)) / (chance * copies);
  return fixed_ + latency_ +
         (bytes / size_ * std::max((near_ - 1) / nvlink_, sent * (size_ - near_) / network_));
}

double GroupLinks::send(double bytes) const {
  if (size_ == 1) return 0;
  return latency_ + (bytes / (near_ < size_ ? network_ : nvlink_));
}

}  // namespace rankmesh::advisor
