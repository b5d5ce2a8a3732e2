#include <csignal>
#include <future>
#include <thread>

#include <gtest/gtest.h>

#include "rankmesh/cli/run_command.h"

namespace rankmesh::test {
namespace {

/// The kernel gives a signal to any thread that does not block it, such as one of CUDA's.
class SupervisorBesideAThread : public testing::Test {
 protected:
  void TearDown() override { over_.set_value(); }

  static int run(const std::string& script) {
    const Plan plan(parse_spec("{world_size: 3, runtime: {device: cpu}}"));
    return cli::run_locally(plan, {"sh", "-c", script}, {.prefix_output = false});
  }

 private:
  std::promise<void> over_;
  std::jthread earlier_{[over = over_.get_future()] { over.wait(); }};
};

TEST_F(SupervisorBesideAThread, SeesItsChildrenEnd) {
  EXPECT_EQ(run("exit 0"), 0);
  EXPECT_EQ(run("exit 3"), 3);
}

TEST_F(SupervisorBesideAThread, PassesASignalOn) {
  EXPECT_EQ(run("[ $RANK != 2 ] || kill -TERM $PPID; exec sleep 600"), 128 + SIGTERM);
}

}  // namespace
}  // namespace rankmesh::test
