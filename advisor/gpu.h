#pragma once

#include <string>
#include <vector>

namespace rankmesh::advisor {

/// A type of GPU and the links around it, as a file in advisor/gpus/ describes them. A GB is 10^9
/// bytes, and bandwidths are for one GPU and one direction.
struct Gpu {
  std::string name;
  double memory_gib = 0;  ///< what CUDA can allocate
  double tflops = 0;      ///< the data sheet's rate for dense bf16
  double memory_gb_s = 0;
  /// The fractions of `tflops` that large matrix products, and cuDNN's attention over long
  /// sequences with heads of 128, sustain during training.
  double matmul_efficiency = 0;
  double attention_efficiency = 0;
  /// How much faster than bf16 a matrix product is in these formats, with its casts. It is 0 if the
  /// GPU lacks the format.
  double fp8_speedup = 0;
  double fp4_speedup = 0;
  int gpus_per_node = 0;
  int gpus_per_domain = 0;  ///< how many GPUs NVLink joins
  double nvlink_gb_s = 0;   ///< the bus bandwidth of a large all-reduce
  double network_gb_s = 0;
  /// The time of one step of a ring.
  double nvlink_latency_us = 0;
  double network_latency_us = 0;

  /// Whether `network_gb_s` was measured on the job's own cluster. Overheads::network_efficiency
  /// then does not apply.
  bool network_is_measured = false;
  /// Whether the hosts are in the state in which starting a collective takes time for each member
  /// of its group. See Overheads::slow_call_us.
  bool has_slow_calls = false;
};

/// Returns the names of the built-in GPUs.
std::vector<std::string> gpu_names();

/// Returns a built-in GPU. Case does not matter, and one of 80 GB may also be named as in
/// "H100-80GB". Throws ArgumentError if there is no such GPU.
Gpu builtin_gpu(const std::string& name);

/// Like builtin_gpu(), but reads a YAML or JSON file if the name has such an extension. Throws
/// SpecError if the file is not valid.
Gpu load_gpu(const std::string& name_or_file);

}  // namespace rankmesh::advisor
