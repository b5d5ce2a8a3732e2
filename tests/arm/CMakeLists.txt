# Builds rankmesh as users do, with the tests that test_emulated.py runs on it.
cmake_minimum_required(VERSION 3.24)
project(arm_tests LANGUAGES CXX)

cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../..")
add_subdirectory("${root}" rankmesh)
file(CREATE_LINK "${root}/tests" "${PROJECT_BINARY_DIR}/rankmesh/include/rankmesh/tests" SYMBOLIC)
find_package(GTest CONFIG REQUIRED)

function(add_tests name)
  list(TRANSFORM ARGN PREPEND "${root}/")
  add_executable(${name})
  add_unit(${name} ${name} ${ARGN})
  target_link_libraries(${name} PRIVATE rankmesh GTest::gmock)
  target_compile_options(${name} PRIVATE -O0 -Wno-deprecated-declarations)
endfunction()

add_tests(topology_test tests/support/main.cc tests/topology/[amps]*_test.cc)
add_tests(contract_test tests/contract/*_test.cc tests/contract/launched.cc tests/contract/shm_main.cc
          tests/support/ranks.cc tests/support/tensors.cc
          cli/child.cc cli/run_command.cc cli/signal_pipe.cc cli/supervisor.cc)
