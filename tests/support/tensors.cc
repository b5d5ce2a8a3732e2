#include "rankmesh/tests/support/tensors.h"

#include <algorithm>
#include <numeric>

namespace rankmesh::test {
namespace {

at::Tensor bits_of(const at::Tensor& tensor) {
  return at::empty({tensor.numel()}, tensor.scalar_type())
      .view(tensor.sizes())
      .copy_(tensor.detach())
      .view(-1)
      .view(at::kByte);
}

}  // namespace

testing::AssertionResult same(const at::Tensor& actual, const at::Tensor& expected,
                              double tolerance) {
  if (actual.sizes() != expected.sizes() || actual.scalar_type() != expected.scalar_type()) {
    return testing::AssertionFailure() << actual.scalar_type() << actual.sizes() << " is not "
                                       << expected.scalar_type() << expected.sizes();
  }
  const auto wide = [](const at::Tensor& tensor) {
    const at::Tensor here = tensor.detach().cpu();
    return here.is_complex() ? at::view_as_real(here.to(at::kComplexDouble).resolve_conj())
                             : here.to(at::kDouble);
  };
  if (tolerance == 0 ? bits_of(actual).equal(bits_of(expected))
                     : wide(actual).allclose(wide(expected), tolerance, tolerance)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << actual.scalar_type() << actual.sizes() << " begins\n"
         << wide(actual).flatten().slice(0, 0, 12) << "\nand should begin\n"
         << wide(expected).flatten().slice(0, 0, 12);
}

testing::AssertionResult same(const Tensors& actual, const Tensors& expected) {
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << actual.size() << " tensors, not " << expected.size();
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (auto result = same(actual[i], expected[i]); !result) return result << " at index " << i;
  }
  return testing::AssertionSuccess();
}

at::Tensor values_of(int member, const Shape& shape, at::ScalarType dtype) {
  const at::Tensor index = at::arange(c10::multiply_integers(shape)).view(shape);
  if (dtype == at::kBool) return ((index * 7 + member * 3) % 5).lt(2);
  const at::Tensor numbers =
      (index * 5 + member * 11) % (c10::elementSize(dtype) <= 2 ? 23 : 1009) + 1;
  if (!c10::isComplexType(dtype)) return numbers.to(dtype);
  return at::complex(numbers.to(at::kDouble), (numbers + member + 2).to(at::kDouble)).to(dtype);
}

Tensors values_of_all(int members, const Shape& shape, at::ScalarType dtype) {
  Tensors all;
  for (int member = 0; member < members; ++member) all.push_back(values_of(member, shape, dtype));
  return all;
}

LaidOut::LaidOut(const at::Tensor& values, int layout, at::Device device) {
  const std::int64_t dims = values.dim();
  std::vector<std::int64_t> fastest_first(dims);
  std::iota(fastest_first.rbegin(), fastest_first.rend(), 0);
  layout %= kLayouts;
  if (layout == 1) std::ranges::reverse(fastest_first);
  if (layout == 4 && dims > 2)
    std::rotate(fastest_first.begin(), fastest_first.end() - 2, fastest_first.end() - 1);

  std::vector<std::int64_t> strides(dims);
  std::int64_t stride = layout == 2 ? 2 : 1;
  for (const std::int64_t dim : fastest_first) {
    strides[dim] = stride;
    stride *= std::max<std::int64_t>(values.size(dim), 1) + (layout == 3 ? 1 : 0);
  }
  const std::int64_t margin = layout == 0 ? 0 : 3;
  base_ = values_of(97, {stride + (2 * margin)}, values.scalar_type()).to(device);
  view = base_.as_strided(values.sizes(), strides, margin);
  view.copy_(values);
  before_ = base_.clone();
}

testing::AssertionResult LaidOut::surroundings_intact() const {
  const at::Tensor expected = before_.clone();
  expected.as_strided(view.sizes(), view.strides(), view.storage_offset()).copy_(view);
  return same(base_, expected);
}

Shape random_shape(std::mt19937& random, int least_dims) {
  Shape shape(least_dims + (random() % (5 - least_dims)));
  for (std::int64_t& size : shape)
    size = random() % 12 == 0 ? 0 : 1 + static_cast<std::int64_t>(random() % 4);
  return shape;
}

const std::vector<at::ScalarType>& all_dtypes() {
  static const std::vector<at::ScalarType> kDtypes = {
      at::kBool,          at::kByte,          at::kChar,       at::kShort,       at::kInt,
      at::kLong,          at::kUInt16,        at::kUInt32,     at::kUInt64,      at::kHalf,
      at::kBFloat16,      at::kFloat,         at::kDouble,     at::kComplexHalf, at::kComplexFloat,
      at::kComplexDouble, at::kFloat8_e4m3fn, at::kFloat8_e5m2};
  return kDtypes;
}

}  // namespace rankmesh::test
