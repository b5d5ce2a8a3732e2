// PAGE_test.cc tests the C++ examples of docs/PAGE.md. Each test declares the names that an example
// uses, includes the example as "rankmesh/tests/manual/PAGE_N.h", and checks what it has done.
//
// An example is included inside a function, so include its own headers at the top of the test file.
// All the test files compile as one unit, so their tests and helpers need distinct names.

#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
#include <functional>

#include <gmock/gmock.h>

#include "rankmesh/groups/process_group_collection.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {

using namespace std::chrono_literals;

class Manual : public testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::current_path(testing::TempDir());
    std::ofstream("mesh.yaml") << "{mesh: {tp: 2, pp: 2}, runtime: {device: cpu}}";
  }

  static void on_two_nodes(const std::function<void(ProcessGroupCollection&)>& body) {
    with_thread_ranks("world_size: 4", body, {"a", "a", "b", "b"});
  }
};

}  // namespace rankmesh::test
