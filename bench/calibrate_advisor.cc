// Fits the advisor's constants to measured runs, and estimates its error on models that it has not
// seen. For each model in turn, it fits the constants to the other models' runs, starting from the
// priors below and not from the values that we ship, and then predicts that model's runs.
//
//   ./dev bazel run //bench:calibrate_advisor -- /path/to/runs.jsonl

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "rankmesh/advisor/accuracy.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::advisor {
namespace {

struct Constant {
  std::string owner;  // a framework or a GPU
  std::string name;
  std::function<double&(Workload&)> in;
  double prior;
  double spread;  // how far its logarithm may plausibly be from the prior's
  double value = prior;

  [[nodiscard]] bool applies_to(const Workload& workload) const {
    return workload.framework.name == owner || workload.gpu.name == owner;
  }
};

std::vector<Constant> priors() {
  std::vector<Constant> all;
  const auto add = [&](const std::vector<std::string>& owners, const char* name, auto member,
                       double prior, double spread) {
    const auto in = [member](Workload& workload) -> double& {
      if constexpr (std::is_same_v<decltype(member), double Gpu::*>) {
        return workload.gpu.*member;
      } else {
        return workload.framework.overheads.*member;
      }
    };
    for (const std::string& owner : owners) all.push_back({owner, name, in, prior, spread});
  };
  const std::vector<std::string> every = {"megatron", "megatron-bridge", "nanotron"};
  const std::vector<std::string> megatrons = {"megatron", "megatron-bridge"};
  add(every, "layer_launch_us", &Overheads::layer_launch_us, 2000, 1);
  add(megatrons, "experts_launch_us", &Overheads::experts_launch_us, 3000, 1);
  add(every, "call_launch_us", &Overheads::call_launch_us, 100, 1);
  add({"nanotron"}, "slow_call_us", &Overheads::slow_call_us, 200, 1);
  add({"megatron", "nanotron"}, "step_us", &Overheads::step_us, 10000, 1);
  add({"megatron-bridge", "nanotron"}, "matmul_speed", &Overheads::matmul_speed, 1, 0.2);
  add(every, "elementwise_traffic", &Overheads::elementwise_traffic, 1.5, 0.5);
  add(megatrons, "routing_traffic", &Overheads::routing_traffic, 2, 0.7);
  add({"megatron", "nanotron"}, "optimizer_traffic", &Overheads::optimizer_traffic, 1.5, 0.5);
  add(every, "nvlink_efficiency", &Overheads::nvlink_efficiency, 0.75, 0.3);
  add(every, "network_efficiency", &Overheads::network_efficiency, 0.75, 0.5);
  add({"nanotron"}, "network_latency", &Overheads::network_latency, 2, 1);
  add({"megatron-bridge", "nanotron"}, "overlap_loss", &Overheads::overlap_loss, 0.2, 0.7);
  add({"nanotron"}, "slice_launch_us", &Overheads::slice_launch_us, 30, 1);
  add({"megatron", "nanotron"}, "collective_us", &Overheads::collective_us, 30, 1);
  add({"nanotron"}, "fragmentation", &Overheads::fragmentation, 0.06, 0.5);
  add({"nanotron"}, "block_fragmentation", &Overheads::block_fragmentation, 0.5, 0.7);
  add({"nanotron"}, "held_buffers", &Overheads::held_buffers, 2, 0.7);
  add({"nanotron"}, "slow_call_growth", &Overheads::slow_call_growth, 0.1, 1);
  add({"nanotron"}, "network_decay", &Overheads::network_decay, 0.1, 1);
  add({"nanotron"}, "loss_traffic", &Overheads::loss_traffic, 1.5, 0.5);
  add({"nanotron"}, "launch_sharpness", &Overheads::launch_sharpness, 8, 0.5);
  add({"megatron"}, "routing_stall_us", &Overheads::routing_stall_us, 1000, 1);
  add({"A100"}, "matmul_efficiency", &Gpu::matmul_efficiency, 0.8, 0.15);
  add({"H100", "B200", "GB200", "GB300"}, "matmul_efficiency", &Gpu::matmul_efficiency, 0.65, 0.15);
  add({"B200", "GB200"}, "attention_efficiency", &Gpu::attention_efficiency, 0.5, 0.2);
  add({"H100", "B200", "GB200", "GB300"}, "fp8_speedup", &Gpu::fp8_speedup, 1.6, 0.15);
  add({"GB200", "GB300"}, "fp4_speedup", &Gpu::fp4_speedup, 2.5, 0.2);
  return all;
}

/// Gives all sizes and variants of a model's runs one name, whichever source they come from.
std::string model_of(const Run& run) {
  const Model& model = run.workload.model;
  return fmt::format("hidden {}{}", model.hidden, model.experts ? ", with experts" : "");
}

/// A logistic loss on how far the run is from the GPU's limit. Saying that a run fits when it does
/// not costs the user more than the opposite.
double loss_of_fit(const Run& run) {
  const bool ran_out = run.outcome.status == Outcome::Status::kOutOfMemory;
  const Memory memory = predict_memory(run.workload, run.layout, run.pipeline.value()).fullest;
  const double spare = 1 - (memory.total() / kGiB / run.workload.gpu.memory_gib);
  constexpr double kScale = 0.02;
  return (ran_out ? 12 : 4) / (1 + std::exp((ran_out ? -spare : spare) / kScale));
}

/// Small models' times, and those of runs whose batch or GPUs are unknown, say nothing of speed.
bool is_timed(const Run& run) {
  constexpr int kSmallestHidden = 2048;
  return run.outcome.status == Outcome::Status::kOk && run.outcome.step_s &&
         run.workload.model.hidden >= kSmallestHidden && !run.assumed.contains("gpus") &&
         !run.assumed.contains("global_batch");
}

/// A Cauchy loss, because some runs are many times slower than their neighbours. A line that leaves
/// more unsaid has a wider scale, and so less weight.
double loss_of_time(const Run& run) {
  if (!is_timed(run)) return 0;
  const bool is_vague =
      run.lacks_sizes || run.assumed.contains("tied_embeddings") || run.assumed.contains("ffn");
  const double scale = is_vague ? 0.15 : 0.025;
  const double seconds = predict_step_time(run.workload, run.layout, run.pipeline.value()).total();
  const double error = std::log(seconds / run.outcome.step_s.value()) / scale;
  return std::log1p(error * error);
}

void set_constant(const Constant& constant, std::vector<Run>& runs) {
  for (Run& run : runs) {
    if (constant.applies_to(run.workload)) constant.in(run.workload) = constant.value;
  }
}

/// Sets the constant to `value`, and returns the part of the loss that depends on it.
double try_value(Constant& constant, double value, std::vector<Run>& runs) {
  constant.value = value;
  set_constant(constant, runs);
  double loss = std::pow(std::log(value / constant.prior) / constant.spread, 2);
  const bool is_of_memory =
      constant.name.ends_with("fragmentation") || constant.name == "held_buffers";
  for (const Run& run : runs) {
    if (constant.applies_to(run.workload))
      loss += is_of_memory ? loss_of_fit(run) : loss_of_time(run);
  }
  return loss;
}

/// Coordinate descent, with steps that shrink, five times over.
std::vector<Constant> fit(std::vector<Run> runs) {
  std::erase_if(runs, [](const Run& run) {
    return !is_timed(run) && run.outcome.status != Outcome::Status::kOutOfMemory;
  });
  std::vector<Constant> constants = priors();
  for (const Constant& constant : constants) set_constant(constant, runs);
  constexpr int kSweeps = 100;
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (Constant& constant : constants) {
      double best = constant.value;
      double least = try_value(constant, best, runs);
      const double step = std::exp(0.4 * constant.spread * std::pow(0.75, sweep % 20));
      for (const double value : {best * step, best / step}) {
        if (constant.name.ends_with("efficiency") && value > 1) continue;
        if (const double loss = try_value(constant, value, runs); loss < least) {
          least = loss;
          best = value;
          break;
        }
      }
      constant.value = best;
      set_constant(constant, runs);
    }
  }
  return constants;
}

void add_predictions(std::vector<Run> runs, const std::vector<Constant>& constants,
                     Accuracy& accuracy) {
  for (const Constant& constant : constants) set_constant(constant, runs);
  for (const Run& run : runs) accuracy.add(run, estimate(run));
}

void calibrate(const std::string& file) {
  std::ifstream in(file);
  if (!in) throw ArgumentError("cannot read " + detail::quote(file));
  std::vector<Run> runs;
  for (std::string line; std::getline(in, line);)
    runs.push_back(read_run(line, {file, static_cast<int>(runs.size()) + 1, 1}));

  const std::vector<Constant> constants = fit(runs);
  for (const Constant& constant : constants)
    fmt::print("{} {} {:.3g}\n", constant.owner, constant.name, constant.value);
  Accuracy fitted;
  add_predictions(runs, constants, fitted);
  fmt::print("\nFitted to all runs:\n{}", fitted.report());
  std::fflush(stdout);

  std::set<std::string> models;
  for (const Run& run : runs) models.insert(model_of(run));
  Accuracy unseen;
  for (const std::string& model : models) {
    std::vector<Run> others;
    std::vector<Run> own;
    for (const Run& run : runs) (model_of(run) == model ? own : others).push_back(run);
    add_predictions(own, std::ranges::any_of(own, is_timed) ? fit(others) : constants, unseen);
  }
  fmt::print("\nLeaving out one model at a time:\n{}", unseen.report());
}

}  // namespace
}  // namespace rankmesh::advisor

int main(int argc, char** argv) try {
  if (argc != 2) throw rankmesh::ArgumentError("usage: calibrate_advisor RUNS.jsonl");
  rankmesh::advisor::calibrate(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
