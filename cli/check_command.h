#pragma once

#include "rankmesh/topology/spec.h"

namespace rankmesh::cli {

/// On every rank of a launched job: builds the collection and verifies each group and shadow. Rank
/// 0 prints the table. Returns whether all were right.
bool check_job(const Spec& spec);

}  // namespace rankmesh::cli
