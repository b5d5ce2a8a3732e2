#include "rankmesh/advisor/plan_review.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "rankmesh/advisor/report.h"
#include "rankmesh/advisor/request.h"
#include "rankmesh/advisor/rules.h"

namespace rankmesh::advisor {
namespace {

bool has_torchtitans_mesh(const Plan& plan) {
  const auto& preset = plan.spec().mesh.preset;
  return preset && preset->name == "torchtitan";
}

Layout layout_of(const Plan& plan) {
  if (plan.mesh_names().empty() && plan.mesh().is_megatrons()) {
    const Mesh::Sizes& size = plan.mesh().sizes();
    if (size.gtp == 1 && size.egtp == 1) {
      return {.tp = size.tp,
              .pp = size.pp,
              .vpp = size.vpp,
              .cp = size.cp,
              .ep = size.ep,
              .etp = size.etp,
              .dp = size.dp,
              .replicas = size.optimizer_instances};
    }
  }
  if (!has_torchtitans_mesh(plan)) {
    throw SpecError(plan.spec().where("mesh"), "--model cannot estimate this kind of mesh",
                    "give one mesh with Megatron's sizes and no gtp, or with torchtitan's preset");
  }
  const auto size = [&](const char* group) { return std::max(1, plan.summary(group).largest); };
  return {.tp = size("tp"),
          .pp = size("pp"),
          .cp = size("cp"),
          .ep = size("ep"),
          .etp = size(size("ep") > 1 ? "etp" : "tp"),
          .dp = size("dp"),
          .replicas = size("dp_replicate")};
}

/// Adds what the plan says to the options. For a check of the model alone, it adds a job as well.
Settings with_plan(const Settings& options, const Plan& plan, bool has_job) {
  std::map<std::string, std::string> implied = {
      {"gpus", std::to_string(plan.world_size())},
      {"framework", has_torchtitans_mesh(plan) ? "torchtitan" : "megatron"}};
  if (!has_job)
    implied.insert({{"gpu", gpu_names().front()}, {"seq_length", "1"}, {"global_batch", "1"}});
  return {[=](const std::string& name) -> std::optional<Setting> {
            if (auto given = options.find(name)) return given;
            if (!implied.contains(name)) return std::nullopt;
            return Setting{name, implied.at(name), options.where()};
          },
          options.where()};
}

void fix_layout(const Plan& plan, const Layout& layout, Request& request) {
  Fixed& fixed = request.fixed;
  std::tie(fixed.tp, fixed.pp, fixed.cp, fixed.ep, fixed.etp, fixed.dp) =
      std::tie(layout.tp, layout.pp, layout.cp, layout.ep, layout.etp, layout.dp);
  // torchtitan's mesh does not say how it interleaves.
  if (!has_torchtitans_mesh(plan)) fixed.vpp = layout.vpp;
  fixed.sharding = layout.sharding;
  fixed.replicas = layout.replicas;

  Gpu& gpu = request.workload.gpu;
  const ClusterSpec& cluster = plan.spec().cluster;
  const bool node_is_domain = gpu.gpus_per_node == gpu.gpus_per_domain;
  gpu.gpus_per_node = cluster.ranks_per_node.value_or(gpu.gpus_per_node);
  gpu.gpus_per_domain =
      cluster.ranks_per_domain.value_or(node_is_domain ? gpu.gpus_per_node : gpu.gpus_per_domain);
  if (!plan.spec().mesh.order.empty() || cluster.placement == ClusterSpec::Placing::kPack)
    request.notes.emplace_back("the times are for ranks in the order tp-cp-ep-dp-pp");
}

}  // namespace

PlanReview review_plan(const Plan& plan, const Settings& options, const Model& model) {
  const bool has_job =
      options.find("gpu") || options.find("seq_length") || options.find("global_batch");
  Layout layout = layout_of(plan);
  PlanReview review{.request = read_request(with_plan(options, plan, has_job), model)};
  Request& request = review.request;
  const Workload& workload = request.workload;
  if (!model.experts) layout.etp = 1;
  layout.micro_batch = request.fixed.micro_batch.value_or(1);
  layout.recompute = request.fixed.recompute.value_or(Recompute::kNone);
  layout.sharding = request.fixed.sharding.value_or(workload.framework.shardings.front());
  fix_layout(plan, layout, request);

  for (const Rule& rule : rules_of(workload.framework, request.fixed.uneven_stages)) {
    if ((has_job || !rule.concerns_batch) && rule.is_broken(workload, layout))
      review.warnings.push_back(rule.explain(workload, layout));
  }
  if (!has_job || !review.warnings.empty()) return review;
  review.estimate = search(request).estimates.at(0);
  if (!review.estimate->fits) {
    review.warnings.push_back(fmt::format(
        "this layout will not fit in memory: at the least it {}\n  fix: run `rankmesh advise`",
        describe_shortage(workload, *review.estimate)));
  }
  return review;
}

}  // namespace rankmesh::advisor
