#pragma once

#include <string>
#include <vector>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

using Row = std::vector<std::string>;

/// Prints rows of equal length in aligned columns.
void print_table(const std::vector<Row>& rows);

/// Returns the heading of a report, such as "16 ranks = tp 2 x cp 4 (hcp 2 x 2) x dp 1 x pp 2".
/// Experts, spares, nodes, domains and packing each add a line.
std::string describe_job(const Plan& plan);

/// Returns the plan's single mesh, or each entry of `meshes`.
std::vector<const Mesh*> meshes_of(const Plan& plan);

/// Formats a range as "2-6", or as "4" if both ends are equal.
std::string describe_range(int least, int most);

/// Returns the first cells of the row for a kind of group: its name, its size, and how many such
/// groups there are.
Row describe_kind(const std::string& name, const GroupSummary& summary);

}  // namespace rankmesh::cli
