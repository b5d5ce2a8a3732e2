#pragma once

#include <string>

#include "rankmesh/advisor/search.h"

/// The advisor's results as text for people.
namespace rankmesh::cli {

/// Returns a line such as "70.6B parameters on 64 H100 with megatron, 128 sequences of 8192
/// tokens".
std::string describe_request(const advisor::Request& request);

/// Returns a line such as "tp 4, pp 4, dp 4, micro-batch 1, recompute none, sharding optimizer".
std::string describe_layout(const advisor::Layout& layout);

/// Prints the layout's memory and step time by part, and its tokens a second.
void print_breakdown(const advisor::Workload& workload, const advisor::Estimate& estimate);

/// Prints the request's notes to standard error.
void print_notes(const advisor::Request& request);

}  // namespace rankmesh::cli
