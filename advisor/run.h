#pragma once

#include <map>
#include <optional>
#include <string>

#include "rankmesh/advisor/estimate.h"
#include "rankmesh/advisor/settings.h"

namespace rankmesh::advisor {

/// What was measured of a run. No prediction depends on it.
struct Outcome {
  enum class Status : std::uint8_t { kOk, kOutOfMemory, kError };
  enum class MemoryRank : std::uint8_t { kFirst, kLast, kMax };

  std::optional<Status> status;
  std::optional<double> step_s;
  std::optional<double> peak_allocated_gib;
  MemoryRank memory_rank = MemoryRank::kMax;
};

/// A training run, as one line of the file that `rankmesh estimate` reads describes it.
struct Run {
  std::string source;
  std::string name;
  std::string model_name;
  Workload workload;
  Layout layout;
  std::optional<Pipeline> pipeline;  ///< always set once the run has been read
  /// The value that was taken for each field that the line lacks.
  std::map<std::string, std::string> assumed;
  /// Whether one of those is the vocabulary, the batch or the number of GPUs, without which a
  /// prediction is only a rough one.
  bool lacks_sizes = false;
  Outcome outcome;
};

/// Reads a run. It throws SpecError if a field is invalid, or if the model's main sizes are
/// missing. It does not check the framework's rules for layouts, since a fork may have others.
Run read_run(const Settings& fields);

/// Parses one line of JSON, and reads it as above.
Run read_run(const std::string& line, const SourceLocation& where);

inline Estimate estimate(const Run& run) {
  return estimate(run.workload, run.layout, run.pipeline.value());
}

}  // namespace rankmesh::advisor
