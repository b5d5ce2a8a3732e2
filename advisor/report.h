#pragma once

#include <array>
#include <string>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "rankmesh/advisor/run.h"
#include "rankmesh/advisor/search.h"

/// The advisor's results as JSON, and the names of their parts.
namespace rankmesh::advisor {

inline constexpr std::array<std::pair<const char*, int Layout::*>, 8> kLayoutSizes = {{
    {"tp", &Layout::tp},
    {"pp", &Layout::pp},
    {"vpp", &Layout::vpp},
    {"cp", &Layout::cp},
    {"ep", &Layout::ep},
    {"etp", &Layout::etp},
    {"dp", &Layout::dp},
    {"micro_batch", &Layout::micro_batch},
}};

inline constexpr std::array<std::pair<const char*, double Memory::*>, 8> kMemoryParts = {{
    {"weights", &Memory::weights},
    {"gradients", &Memory::gradients},
    {"optimizer", &Memory::optimizer},
    {"activations", &Memory::activations},
    {"temporary", &Memory::temporary},
    {"fragmentation", &Memory::fragmentation},
    {"nccl", &Memory::nccl},
    {"cuda_context", &Memory::context},
}};

inline constexpr std::array<std::pair<const char*, double StepTime::*>, 9> kTimeParts = {{
    {"compute", &StepTime::compute},
    {"host", &StepTime::host},
    {"tp", &StepTime::tp},
    {"cp", &StepTime::cp},
    {"ep", &StepTime::ep},
    {"pp", &StepTime::pp},
    {"dp", &StepTime::dp},
    {"bubble", &StepTime::bubble},
    {"optimizer", &StepTime::optimizer},
}};

/// How many layouts a report in JSON lists, unless the user says otherwise.
inline constexpr int kLayoutsInJson = 100;

/// Returns a layout with its figures.
nlohmann::ordered_json to_json(const Workload& workload, const Estimate& estimate);

/// Returns what `rankmesh advise --json` prints, with the `top` fastest layouts.
nlohmann::ordered_json advice_to_json(const Request& request, const Candidates& candidates,
                                      int top);

/// Returns the line that `rankmesh estimate` prints for a run.
nlohmann::ordered_json run_to_json(const Run& run, const Estimate& estimate);

/// Returns the candidates' rejections, followed by one for all the layouts that do not fit.
std::vector<Rejection> all_rejections(const Request& request, const Candidates& candidates);

/// Says how much memory a layout needs, and how much the GPU has.
std::string describe_shortage(const Workload& workload, const Estimate& estimate);

/// Serialises JSON on one line. A byte that is not UTF-8 becomes U+FFFD.
inline std::string to_text(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace rankmesh::advisor
