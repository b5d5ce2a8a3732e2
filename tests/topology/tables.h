#pragma once

#include <fstream>
#include <map>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "rankmesh/topology/plan.h"

namespace rankmesh::test {

using Table = std::vector<std::vector<int>>;
using Tables = std::map<std::string, Table>;

inline Plan plan_of(const std::string& text, std::optional<int> world_size = std::nullopt) {
  return Plan(parse_spec(text, "mesh.yaml"), world_size);
}

inline Tables tables_of(const Plan& plan) {
  Tables tables;
  for (const std::string& name : plan.group_names()) {
    Table& table = tables[name];
    for (const Ranks& members : plan.groups(name)) table.push_back(members.to_vector());
  }
  return tables;
}

inline std::vector<nlohmann::json> records_in(const std::string& file) {
  std::ifstream in("tests/data/" + file);
  std::vector<nlohmann::json> records;
  for (std::string line; std::getline(in, line);) records.push_back(nlohmann::json::parse(line));
  return records;
}

}  // namespace rankmesh::test
