#include "rankmesh/tests/contract/launched.h"

#include <filesystem>
#include <optional>

#include "rankmesh/cli/run_command.h"
#include "rankmesh/comm/backends/nccl/nccl.h"
#include "rankmesh/groups/bootstrap/launcher.h"
#include "rankmesh/tests/contract/contract.h"

namespace rankmesh::test {
namespace {

std::optional<ProcessGroupCollection> collection;

}  // namespace

void on_every_rank(const std::function<void(const ProcessGroupCollection&)>& body) {
  if (!collection) GTEST_SKIP() << detail::why_no_nccl().value();
  body(*collection);
}

int run_contract_on_processes(int argc, char** argv, RuntimeSpec::Device device,
                              RuntimeSpec::CpuBackend cpu_backend) {
  Spec spec = parse_spec(kContractSpec);
  spec.runtime.device = device;
  spec.runtime.cpu_backend = cpu_backend;
  const auto launch = detail::read_launcher();
  if (!launch && (device == RuntimeSpec::Device::kCpu || !detail::why_no_nccl())) {
    std::vector<std::string> command(argv, argv + argc);
    command[0] = std::filesystem::read_symlink("/proc/self/exe");
    return cli::run_locally(Plan(spec), command, {.prefix_output = false});
  }
  if (launch) {
    // After a failure the ranks may be out of step. Rank 0 alone reports what passed.
    GTEST_FLAG_SET(fail_fast, true);
    if (launch->rank > 0) {
      GTEST_FLAG_SET(brief, true);
      unsetenv("TEST_PREMATURE_EXIT_FILE");
    }
    collection = ProcessGroupCollection::Builder(spec).build();
  }
  testing::InitGoogleMock(&argc, argv);
  // The command line asks every rank for the same report file.
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (launch && launch->rank > 0) delete listeners.Release(listeners.default_xml_generator());
  const int status = RUN_ALL_TESTS();
  if (status != 0) collection->abort();
  collection.reset();
  return status;
}

}  // namespace rankmesh::test
