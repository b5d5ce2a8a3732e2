#include <array>
#include <cstdlib>
#include <string>

#include "rankmesh/tests/contract/launched.h"

// The groups then span nodes with equal and unequal numbers of members, in and out of order.
int main(int argc, char** argv) {
  constexpr std::array kHosts = {"a", "b", "a", "c", "b"};
  if (const char* rank = std::getenv("RANK"))
    setenv("RANKMESH_HOST", kHosts.at(std::stoi(rank)), 1);
  return rankmesh::test::run_contract_on_processes(argc, argv, rankmesh::RuntimeSpec::Device::kCpu);
}
