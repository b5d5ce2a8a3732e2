// The three testing tools, on one tensor-parallel layer.

#include <ATen/ATen.h>

#include "rankmesh/comm/autograd.h"
#include "rankmesh/testing/fake_rank.h"
#include "rankmesh/testing/matchers.h"
#include "rankmesh/testing/mock_group.h"
#include "rankmesh/testing/run_ranks.h"

namespace {

using rankmesh::ProcessGroupCollection;

/// Each rank holds some columns of the weight, and all get the whole product.
at::Tensor column_parallel(const ProcessGroupCollection& pgs, const at::Tensor& x,
                           const at::Tensor& shard) {
  const at::Tensor part = rankmesh::autograd::copy_to_region(pgs.tp(), x).matmul(shard);
  return rankmesh::autograd::gather_from_region(pgs.tp(), part, /*dim=*/1);
}

TEST(ColumnParallel, MatchesTheWholeLayer) {
  const at::Tensor input = at::randn({3, 4});
  const at::Tensor weight = at::randn({4, 8});
  rankmesh::run_ranks("mesh: {tp: 4}", [&](ProcessGroupCollection& pgs) {
    const at::Tensor x = input.clone().requires_grad_();
    const at::Tensor y = column_parallel(pgs, x, weight.chunk(4, 1)[pgs.tp().rank()]);
    EXPECT_THAT(y, rankmesh::TensorNear(input.matmul(weight), 1e-5));
    y.sum().backward();
    EXPECT_THAT(x.grad(), rankmesh::TensorNear(weight.sum(1).expand({3, 4}), 1e-5));
  });
}

TEST(ColumnParallel, SendsOnlyItsOwnColumns) {
  rankmesh::FakeRank fake(rankmesh::parse_spec("{world_size: 16384, mesh: {tp: 8}}"),
                          /*rank=*/4097);
  const at::Tensor y = column_parallel(fake.groups(), at::ones({3, 4}), at::ones({4, 2}));
  EXPECT_THAT(y, rankmesh::HasShape({3, 16}));
  EXPECT_EQ(fake.bytes("tp", "all_gather"), sizeof(float) * 3 * 2);
}

TEST(ColumnParallel, GathersAlongTheColumns) {
  rankmesh::MockGroup tp(/*rank=*/1, /*size=*/2);
  ProcessGroupCollection pgs;
  pgs.set("tp", tp);
  EXPECT_CALL(tp, all_gather(rankmesh::HasShape({3, 2}), /*dim=*/1));
  column_parallel(pgs, at::ones({3, 4}), at::ones({4, 2}));
}

}  // namespace
