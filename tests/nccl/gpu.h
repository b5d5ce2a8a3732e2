#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <gtest/gtest.h>

#include "rankmesh/comm/backends/nccl/nccl.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {

/// Tests that fork their ranks, which CUDA forbids once it has started. So even the question
/// whether there is a GPU is asked in a child.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    const pid_t child = fork();
    if (child == 0) _exit(detail::why_no_nccl() ? 1 : 0);
    int status = 0;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_TRUE(WIFEXITED(status));
    if (status != 0) GTEST_SKIP() << detail::why_no_nccl().value();
  }
};

}  // namespace rankmesh::test
