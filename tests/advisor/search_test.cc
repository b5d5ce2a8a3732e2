#include <algorithm>
#include <numeric>
#include <random>

#include <gmock/gmock.h>

#include "rankmesh/advisor/launch_config.h"
#include "rankmesh/advisor/remedies.h"
#include "rankmesh/tests/advisor/examples.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::advisor {
namespace {

using ::testing::Contains;
using ::testing::Field;
using ::testing::HasSubstr;

Request random_request(std::mt19937& random) {
  const auto one_of = [&]<typename T>(std::initializer_list<T> values) {
    return values.begin()[random() % values.size()];
  };
  const std::string framework = one_of({"megatron", "torchtitan", "nanotron"});
  const char* model = framework == "nanotron"
                          ? "llama3_70b"
                          : one_of({"llama3_70b", "mixtral_8x7b", "deepseek_v3"});
  Request request{on_h100(model, framework), one_of({16, 48, 64, 256})};
  request.workload.gpu = builtin_gpu(gpu_names()[random() % gpu_names().size()]);
  request.workload.seq_length = one_of({2048, 8192});
  request.workload.global_batch = one_of({48, 192, 256});
  request.fixed.uneven_stages = request.workload.model.layers == 61;
  return request;
}

void expect_consistent(const Request& request, const Estimate& each) {
  const Workload& workload = request.workload;
  const Layout& layout = each.layout;
  EXPECT_EQ(layout.gpus(), request.gpus);
  EXPECT_EQ(workload.micro_batches(layout) * layout.micro_batch * layout.dp, workload.global_batch);
  const std::vector<int> layers = Pipeline::of(workload, layout.pp, layout.vpp).layers();
  EXPECT_EQ(std::reduce(layers.begin(), layers.end()), workload.model.layers);

  const Plan plan(parse_spec(spec_of(workload, layout).dump()));
  EXPECT_EQ(plan.world_size(), request.gpus);
  EXPECT_EQ(plan.summary("tp").largest, layout.tp);
  EXPECT_EQ(plan.summary("dp").largest, layout.dp);
  EXPECT_EQ(plan.summary("ep").largest, layout.ep);

  Layout changed = layout;
  changed.recompute = Recompute::kNone;
  const Estimate keeping = estimate(workload, changed);
  changed.recompute = Recompute::kFull;
  const Estimate recomputing = estimate(workload, changed);
  EXPECT_GE(recomputing.time.total(), keeping.time.total());
  EXPECT_LE(recomputing.memory.fullest.activations, keeping.memory.fullest.activations);

  Workload faster = workload;
  faster.gpu.network_gb_s *= 2;
  faster.gpu.nvlink_gb_s *= 2;
  EXPECT_LE(estimate(faster, layout).time.total(), each.time.total());
}

TEST(Search, GivesConsistentLayoutsForRandomRequests) {
  std::mt19937 random(34);
  int checked = 0;
  for (int round = 0; round < 40; ++round) {
    SCOPED_TRACE(round);
    const Request request = random_request(random);
    const auto [estimates, fitting, rejections] = search(request);
    EXPECT_EQ(any_fits(request), fitting > 0);
    EXPECT_EQ(std::ranges::count(estimates, true, &Estimate::fits), fitting);
    EXPECT_TRUE(std::ranges::is_sorted(estimates.begin(), estimates.begin() + fitting, {},
                                       [](const Estimate& each) { return each.time.total(); }));
    for (int sample = 0; sample < 10 && !estimates.empty(); ++sample, ++checked)
      expect_consistent(request, estimates[random() % estimates.size()]);
  }
  EXPECT_GT(checked, 300);
}

TEST(Search, KeepsWhatIsFixed) {
  const Fixed fixed{.tp = 2, .cp = 2, .ep = 4, .recompute = Recompute::kFull};
  const Candidates candidates = search({on_h100("mixtral_8x7b"), 64, fixed});
  ASSERT_GT(candidates.fitting, 0);
  for (const Estimate& each : candidates.estimates) {
    const Layout& layout = each.layout;
    ASSERT_EQ(std::tuple(layout.tp, layout.cp, layout.ep, layout.recompute),
              std::tuple(2, 2, 4, Recompute::kFull));
  }
}

TEST(Search, SaysWhyLayersDoNotDivideAndWhatWouldHelp) {
  const Request request{on_h100("llama3_70b"), 96, {.pp = 3}};
  const Candidates candidates = search(request);
  EXPECT_TRUE(candidates.estimates.empty());
  EXPECT_THAT(
      candidates.rejections,
      Contains(Field(&Rejection::reason, "pp = 3 does not divide the number of layers, 80")));
  EXPECT_THAT(find_remedies(request), Contains(HasSubstr("--uneven-stages")));
}

TEST(Search, NamesTheFewestGpusThatWouldDo) {
  EXPECT_THAT(find_remedies({on_h100("llama3_70b"), 8}), Contains("32 GPUs"));
  EXPECT_FALSE(any_fits({on_h100("llama3_70b"), 16}));
}

}  // namespace
}  // namespace rankmesh::advisor
