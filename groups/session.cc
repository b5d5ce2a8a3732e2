#include "rankmesh/groups/session.h"

namespace rankmesh::detail {

GroupInfo whole_job(const Plan& plan, GlobalRank rank, at::Device device) {
  return {"world", Ranks::range(0, plan.world_size()), rank.value(), device,
          [plan](GlobalRank described) { return plan.describe(described); }};
}

GroupInfo Session::group_info(const std::string& name, const Ranks& members) const {
  GroupInfo info = whole_job(plan, rank, device);
  info.name = name;
  info.ranks = members;
  info.rank = members.index_of(rank).value();
  return info;
}

}  // namespace rankmesh::detail
