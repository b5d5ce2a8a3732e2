#include "rankmesh/cli/estimate_command.h"

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <system_error>

#include <fmt/format.h>

#include "rankmesh/advisor/accuracy.h"
#include "rankmesh/advisor/report.h"

namespace rankmesh::cli {

bool estimate_runs(const std::string& file) {
  std::ifstream in(file == "-" ? "/dev/stdin" : file);
  advisor::Accuracy accuracy;
  bool all_read = true;
  int runs = 0;
  int number = 0;
  for (std::string line; std::getline(in, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    ++runs;
    try {
      const advisor::Run run = advisor::read_run(line, {file, number, 1});
      const advisor::Estimate estimate = advisor::estimate(run);
      accuracy.add(run, estimate);
      fmt::print("{}\n", advisor::to_text(advisor::run_to_json(run, estimate)));
    } catch (const SpecError& error) {
      all_read = false;
      fmt::print("{}\n", advisor::to_text({{"error", error.what()}}));
      fmt::print(stderr, "{}\n", error.what());
    }
  }
  if (!in.eof())
    throw ArgumentError(
        fmt::format("cannot read {}: {}", file, std::generic_category().message(errno)));
  if (runs == 0) throw ArgumentError(file + " has no runs; write one JSON object on each line");
  std::fflush(stdout);
  fmt::print(stderr, "{}", accuracy.report());
  return all_read;
}

}  // namespace rankmesh::cli
