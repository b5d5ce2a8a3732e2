#include "rankmesh/advisor/accuracy.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::advisor {
namespace {

bool succeeded(const Outcome& outcome) {
  return outcome.status.value_or(Outcome::Status::kOk) == Outcome::Status::kOk;
}

bool ran_out(const Outcome& outcome) {
  return outcome.status == Outcome::Status::kOutOfMemory;
}

/// Formats the median, the mean and the worst of some fractions, of which there is at least one.
std::string describe_spread(std::vector<double> values) {
  std::ranges::sort(values);
  const std::size_t count = values.size();
  return fmt::format("median {:.2f}%, mean {:.2f}%, worst {:.2f}%",
                     50 * (values[(count - 1) / 2] + values[count / 2]),
                     100 * std::reduce(values.begin(), values.end()) / count, 100 * values.back());
}

}  // namespace

std::optional<double> memory_error(const Outcome& outcome, const Estimate& estimate) {
  if (!succeeded(outcome) || !outcome.peak_allocated_gib) return std::nullopt;
  double bytes = estimate.memory.fullest.allocated();
  if (outcome.memory_rank == Outcome::MemoryRank::kFirst) bytes = estimate.memory.first_allocated;
  if (outcome.memory_rank == Outcome::MemoryRank::kLast) bytes = estimate.memory.last_allocated;
  return (bytes / kGiB / *outcome.peak_allocated_gib) - 1;
}

std::optional<double> step_error(const Outcome& outcome, const Estimate& estimate) {
  if (!succeeded(outcome) || !outcome.step_s) return std::nullopt;
  return (estimate.time.total() / *outcome.step_s) - 1;
}

void Accuracy::add(const Run& run, const Estimate& estimate) {
  const Workload& workload = run.workload;
  const std::string source =
      fmt::format("{}{}", run.source.empty() ? "runs without a source" : detail::quote(run.source),
                  run.lacks_sizes ? ", with sizes assumed" : "");
  const std::string job =
      fmt::format("{} {} {} {} {} {} {} {}", run.model_name, workload.model.layers,
                  workload.model.hidden, workload.gpu.name, run.layout.gpus(), workload.seq_length,
                  workload.global_batch, static_cast<int>(workload.framework.recipe.precision));
  sources_[source][job].push_back({estimate, run.outcome});
}

std::string Accuracy::describe_errors(const Jobs& jobs) {
  std::string text;
  for (const auto& [name, error_of] :
       {std::pair{"peak memory", &memory_error}, std::pair{"step time", &step_error}}) {
    std::vector<double> errors;
    for (const auto& [job, samples] : jobs) {
      for (const auto& [estimate, outcome] : samples) {
        if (const auto error = error_of(outcome, estimate)) errors.push_back(std::abs(*error));
      }
    }
    if (!errors.empty())
      text += fmt::format("  {}, {} runs: {}\n", name, errors.size(), describe_spread(errors));
  }
  return text;
}

std::string Accuracy::describe_fits(const Jobs& jobs) {
  int runs = 0;
  int right = 0;
  int out_of_memory = 0;
  int said_to_fit = 0;
  for (const auto& [job, samples] : jobs) {
    for (const auto& [estimate, outcome] : samples) {
      if (outcome.status != Outcome::Status::kOk && !ran_out(outcome)) continue;
      ++runs;
      right += estimate.fits != ran_out(outcome) ? 1 : 0;
      out_of_memory += ran_out(outcome) ? 1 : 0;
      said_to_fit += ran_out(outcome) && estimate.fits ? 1 : 0;
    }
  }
  if (runs == 0) return "";
  return fmt::format("  fits, {} runs: {:.1f}% right; {} of the {} that ran out were said to fit\n",
                     runs, 100.0 * right / runs, said_to_fit, out_of_memory);
}

std::string Accuracy::describe_first_choices(const Jobs& jobs) {
  std::vector<double> losses;
  int out_of_memory = 0;
  for (const auto& [job, samples] : jobs) {
    const Sample* choice = nullptr;
    bool has_alternative = false;
    double best = std::numeric_limits<double>::infinity();
    for (const Sample& sample : samples) {
      const auto& [estimate, outcome] = sample;
      const bool is_timed = succeeded(outcome) && outcome.step_s;
      if (!is_timed && !ran_out(outcome)) continue;
      if (is_timed) best = std::min(best, *outcome.step_s);
      has_alternative |= estimate.layout != samples.front().estimate.layout;
      if (estimate.fits &&
          (choice == nullptr || estimate.time.total() < choice->estimate.time.total()))
        choice = &sample;
    }
    if (choice == nullptr || !has_alternative) continue;
    if (ran_out(choice->outcome)) {
      ++out_of_memory;
    } else {
      losses.push_back((choice->outcome.step_s.value() / best) - 1);
    }
  }
  if (losses.empty() && out_of_memory == 0) return "";
  return fmt::format("  first choice, {} jobs: {} ran out of memory{}\n",
                     losses.size() + out_of_memory, out_of_memory,
                     losses.empty() ? "" : "; slower than the best by " + describe_spread(losses));
}

std::string Accuracy::report() const {
  std::string text;
  for (const auto& [source, jobs] : sources_) {
    const std::string lines =
        describe_errors(jobs) + describe_fits(jobs) + describe_first_choices(jobs);
    if (!lines.empty()) text += fmt::format("errors on {}:\n{}", source, lines);
  }
  return text;
}

}  // namespace rankmesh::advisor
