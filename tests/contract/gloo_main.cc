#include "rankmesh/tests/contract/launched.h"

int main(int argc, char** argv) {
  using Runtime = rankmesh::RuntimeSpec;
  return rankmesh::test::run_contract_on_processes(argc, argv, Runtime::Device::kCpu,
                                                   Runtime::CpuBackend::kGloo);
}
