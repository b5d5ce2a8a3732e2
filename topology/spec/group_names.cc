#include "rankmesh/topology/spec/group_names.h"

#include <algorithm>

#include <fmt/format.h>

namespace rankmesh::detail {

const std::vector<std::string>& builtin_group_names() {
  static const std::vector<std::string> kNames = {"world",
                                                  "tp",
                                                  "pp",
                                                  "dp",
                                                  "cp",
                                                  "hcp",
                                                  "mp",
                                                  "tp_cp",
                                                  "dp_cp",
                                                  "tp_dp",
                                                  "tp_dp_cp",
                                                  "embd",
                                                  "pos_embd",
                                                  "ep",
                                                  "expt_tp",
                                                  "expt_dp",
                                                  "tp_ep",
                                                  "tp_ep_pp",
                                                  "intra_dp_cp",
                                                  "intra_expt_dp",
                                                  "inter_dist_opt",
                                                  "intra_dist_opt",
                                                  "node",
                                                  "cross_node"};
  return kNames;
}

bool is_builtin_group(const std::string& name) {
  return std::ranges::count(builtin_group_names(), name) > 0;
}

std::optional<Boundary> boundary_of_group(std::string_view name) {
  for (const Boundary boundary : kBoundaries) {
    if (name == name_of(boundary) || name == fmt::format("cross_{}", name_of(boundary)))
      return boundary;
  }
  return std::nullopt;
}

std::optional<std::string> problem_with_name(const std::string& name) {
  constexpr std::size_t kLongestName = 64;
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  if (!name.empty() && name.size() <= kLongestName && std::ranges::all_of(name, allowed))
    return std::nullopt;
  return fmt::format("a name is from 1 to {} letters, digits, '_' and '-'", kLongestName);
}

std::string qualify(std::string_view mesh, std::string_view group) {
  return mesh.empty() ? std::string(group) : fmt::format("{}.{}", mesh, group);
}

std::string without_level(std::string_view name) {
  const auto dot = name.find_last_not_of("0123456789");
  const bool is_level = dot != std::string_view::npos && dot + 1 < name.size() && name[dot] == '.';
  return std::string(is_level ? name.substr(0, dot) : name);
}

}  // namespace rankmesh::detail
