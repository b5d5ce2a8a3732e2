#pragma once

#include <string>
#include <vector>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

using Row = std::vector<std::string>;

/// Prints rows of equal length in aligned columns.
void print_table(const std::vector<Row>& rows);

/// "16 ranks = tp 2 x cp 4 (hcp 2 x 2) x dp 1 x pp 2", with a line more for experts and for nodes.
std::string describe_job(const Plan& plan);

/// The only mesh, or each of `meshes`.
std::vector<const Mesh*> meshes_of(const Plan& plan);

/// "4", or "2-6".
std::string describe_range(int least, int most);

/// The cells for a kind of group: its name, its size and how many there are.
Row describe_kind(const std::string& name, const GroupSummary& summary);

}  // namespace rankmesh::cli
