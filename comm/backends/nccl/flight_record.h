#pragma once

#include <string>

#include "rankmesh/comm/core/record.h"

namespace rankmesh::detail {

/// Takes `dump`, a pickled dump of torch's flight recorder, and returns it with our `calls` added.
///
/// Entering each call in that recorder as it is made would cost more than the rest of its launch,
/// and only torch's own NCCL class can do so. So the entries are built from our records when a dump
/// is requested.
std::string add_to_flight_record(const std::string& dump, const DeviceCalls& calls);

}  // namespace rankmesh::detail
