#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace rankmesh::bench {

/// Connects c10d's Gloo backend with torch.distributed's default options, on loopback.
inline c10::intrusive_ptr<c10d::Backend> bare_gloo(const c10::intrusive_ptr<c10d::Store>& store,
                                                   int rank, int size) {
  const auto options = c10d::ProcessGroupGloo::Options::create(std::chrono::minutes(10));
  options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname("127.0.0.1")};
  return c10::make_intrusive<c10d::ProcessGroupGloo>(store, rank, size, options);
}

}  // namespace rankmesh::bench
