#include "rankmesh/reshard/checksum.h"

#include <set>

#include <gmock/gmock.h>

#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

constexpr std::int64_t kBytesOfABlock = 64'480;

/// The loops for the CPU and the operators for a GPU must agree on each.
std::vector<std::uint64_t> checksums(const Tensors& tensors) {
  std::vector<detail::reshard::ChecksumInput> all;
  for (const at::Tensor& tensor : tensors) all.push_back({tensor, tensor.scalar_type()});
  std::vector<std::uint64_t> found = detail::reshard::checksums_of(all);
  EXPECT_EQ(found, detail::reshard::checksums_of(all, /*by_aten_on_cpu=*/true));
  return found;
}

std::size_t distinct_checksums(const Tensors& tensors) {
  const std::vector<std::uint64_t> found = checksums(tensors);
  return std::set(found.begin(), found.end()).size();
}

at::Tensor random_bytes(std::int64_t count) {
  return at::randint(256, {count}, at::kByte);
}

TEST(Checksum, EveryBitCountsInABlockInARowAndInTheLastBytes) {
  for (const at::Tensor& bytes : {random_bytes((2 * kBytesOfABlock) + 1003),
                                  at::zeros({(2 * kBytesOfABlock) + 1003}, at::kByte)}) {
    Tensors flipped = {bytes};
    for (const std::int64_t start :
         {std::int64_t{0}, kBytesOfABlock + 984, 2 * kBytesOfABlock, bytes.numel() - 11}) {
      for (int bit = 0; bit < 11 * 8; ++bit)
        flipped.emplace_back(bytes.clone()).data_ptr<std::uint8_t>()[start + (bit / 8)] ^=
            1 << (bit % 8);
    }
    EXPECT_EQ(distinct_checksums(flipped), flipped.size());
  }
}

TEST(Checksum, ChangesThatAPlainSumWouldMissCount) {
  for (const at::ScalarType dtype : {at::kBFloat16, at::kFloat, at::kDouble}) {
    for (const Shape& shape : {Shape{4, 4}, Shape{260, 248}, Shape{512, 512}}) {
      const at::Tensor values = at::randn(shape).to(dtype);
      const Tensors changed = {values,         values.neg(),      values.flip(0),
                               values.flip(1), values.roll(1, 0), values.roll(2, 1),
                               values.t()};
      EXPECT_EQ(distinct_checksums(changed), changed.size());
    }
  }
}

TEST(Checksum, NeitherStridesNorAlignmentCount) {
  for (const at::ScalarType dtype : all_dtypes()) {
    for (const Shape& shape : {Shape{}, Shape{7}, Shape{3, 5, 67, 71}}) {
      const at::Tensor values = values_of(1, shape, dtype);
      const at::Tensor shifted =
          at::empty({values.numel() + 1}, dtype).slice(0, 1).view(shape).copy_(values);
      Tensors all = {values, shifted};
      for (int layout = 0; layout < kLayouts; ++layout)
        all.push_back(LaidOut(values, layout, at::kCPU).view);
      EXPECT_EQ(distinct_checksums(all), 1) << dtype;
    }
  }
  const at::Tensor complex = at::randn({9}, at::kComplexDouble);
  EXPECT_EQ(distinct_checksums({complex.conj(), complex.conj().resolve_conj(), complex}), 2);
}

TEST(Checksum, ItIsTheSameAcrossBuffersAndBatchesAndAfterACast) {
  const at::Tensor large = at::randn({1500, 1501});
  EXPECT_EQ(distinct_checksums({large.t(), large.t().contiguous()}), 1);
  const std::vector<detail::reshard::ChecksumInput> cast = {{large, at::kHalf}};
  EXPECT_EQ(detail::reshard::checksums_of(cast), checksums({large.to(at::kHalf)}));

  // Together they have more rows than the GPU's code digests at once.
  Tensors many;
  for (int i = 0; i < 300; ++i) many.push_back(random_bytes(kBytesOfABlock - 1 - (7 * i)));
  EXPECT_EQ(distinct_checksums(many), many.size());
}

}  // namespace
}  // namespace rankmesh::test
