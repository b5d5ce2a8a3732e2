#include "rankmesh/tests/contract/launched.h"

int main(int argc, char** argv) {
  return rankmesh::test::run_contract_on_processes(argc, argv, rankmesh::RuntimeSpec::Device::kCpu);
}
