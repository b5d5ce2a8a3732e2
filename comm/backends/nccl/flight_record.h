#pragma once

#include <string>

#include "rankmesh/comm/core/record.h"

namespace rankmesh::detail {

/// Adds calls of ours to a dump of torch's flight recorder, which is a pickle.
///
/// Entering each call in that recorder would cost more than the rest of its launch, and only
/// torch's own NCCL class can reach it. So its entries are made from our records, when a dump is
/// asked for.
std::string add_to_flight_record(const std::string& dump, const DeviceCalls& calls);

}  // namespace rankmesh::detail
