#pragma once

#include "rankmesh/topology/spec.h"

namespace rankmesh::test {

/// The main() of a contract test program. It starts itself once for each rank, and all ranks run
/// the tests in step on one collection. If `device` is not available, every test is skipped.
int run_contract_on_processes(int argc, char** argv, RuntimeSpec::Device device,
                              RuntimeSpec::CpuBackend cpu_backend = RuntimeSpec::CpuBackend::kAuto);

}  // namespace rankmesh::test
