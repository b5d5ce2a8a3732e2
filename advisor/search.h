#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/advisor/estimate.h"

namespace rankmesh::advisor {

/// The choices that the user has made. The search makes the others.
struct Fixed {
  std::optional<int> tp, pp, vpp, cp, ep, etp, dp, micro_batch;
  std::optional<Recompute> recompute;
  std::optional<Sharding> sharding;
  int replicas = 1;
  /// Whether Megatron's first and last stages may have fewer layers than the others.
  bool uneven_stages = false;
};

/// A question for the advisor.
struct Request {
  Workload workload;
  int gpus = 0;
  Fixed fixed;
  std::vector<std::string> notes;  ///< what the user should know about how the input was taken
};

/// The layouts that break one rule.
struct Rejection {
  std::string rule;
  long count = 0;
  Layout example;
  std::string reason;  ///< why `example` fails
};

struct Candidates {
  /// Every layout that the framework accepts. The first `fitting` of them fit, and the fastest of
  /// those comes first. The rest follow, the smallest first.
  std::vector<Estimate> estimates;
  int fitting = 0;
  std::vector<Rejection> rejections;
};

/// Estimates every layout that agrees with `request.fixed`. Unless they are fixed, tp stays within
/// an NVLink domain if any such layout fits, etp divides tp, cp leaves each GPU 2,048 tokens of a
/// sequence or more, and a micro-batch has at most 64 sequences.
Candidates search(const Request& request);

/// Returns whether search() would find a layout that fits. It is much faster.
bool any_fits(const Request& request);

}  // namespace rankmesh::advisor
