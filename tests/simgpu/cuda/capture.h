#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <optional>

#include "rankmesh/tests/simgpu/cuda/stream.h"

namespace simgpu {

/// A place in a capture: how many steps of each stream lie before it.
struct CapturedPoint {
  unsigned long long capture;
  std::map<const Stream*, int> behind;
};

/// Nothing, unless the stream is being captured.
std::optional<CapturedPoint> captured_point(const Stream& stream);
/// Orders `stream` behind the point, which draws it into that capture.
cudaError_t wait_in_capture(const Stream& stream, const CapturedPoint& point);

/// For a call that cannot be captured, such as an allocation or a query. Unless the thread's
/// capture mode allows it, it fails and spoils the captures that forbid it.
cudaError_t check_uncapturable_call();
/// The same for a call that is never allowed on a stream under capture.
cudaError_t check_uncapturable_call(const Stream& stream);

}  // namespace simgpu
