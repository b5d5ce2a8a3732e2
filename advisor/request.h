#pragma once

#include <array>
#include <utility>

#include "rankmesh/advisor/search.h"
#include "rankmesh/advisor/settings.h"

namespace rankmesh::advisor {

inline constexpr int kMostGpus = 1 << 20;

/// The sizes that a user can fix, by the names of their options.
inline constexpr std::array<std::pair<const char*, std::optional<int> Fixed::*>, 8> kFixedSizes = {{
    {"tp", &Fixed::tp},
    {"pp", &Fixed::pp},
    {"vpp", &Fixed::vpp},
    {"cp", &Fixed::cp},
    {"ep", &Fixed::ep},
    {"etp", &Fixed::etp},
    {"dp", &Fixed::dp},
    {"micro_batch", &Fixed::micro_batch},
}};

/// Reads the options of `rankmesh advise`, other than the model and those about the output. Throws
/// SpecError or ArgumentError if one is invalid, or if the framework cannot train such a model.
Request read_request(const Settings& options, Model model);

}  // namespace rankmesh::advisor
