#include "rankmesh/comm/ops/codec.h"

#include <map>
#include <random>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

std::string sample() {
  return detail::encode_value(to_value(
      std::tuple(std::map<std::string, std::vector<double>>{{"a", {1.5, 2}}}, values_of(1, {2, 3}),
                 std::optional<bool>(), Value(std::vector<std::int64_t>{1, 2}))));
}

TEST(Codec, EveryTruncationIsAnError) {
  const std::string bytes = sample();
  EXPECT_EQ(detail::encode_value(detail::decode_value(bytes, at::kCPU)), bytes);
  for (std::size_t length = 0; length < bytes.size(); ++length) {
    EXPECT_THAT([&] { detail::decode_value(bytes.substr(0, length), at::kCPU); },
                Raises<Error>("malformed"))
        << length;
  }
}

TEST(Codec, AMutatedMessageDecodesOrIsAnError) {
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string bytes = sample();
    for (int flips = 1 + (round % 3); flips > 0; --flips)
      bytes[random() % bytes.size()] = static_cast<char>(random() >> (round % 2 * 28));
    try {
      detail::decode_value(bytes, at::kCPU);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 5'000);
}

TEST(Codec, NestingHasALimit) {
  c10::impl::GenericList list(c10::AnyType::get());
  list.push_back(list);
  EXPECT_THAT([&] { detail::encode_value(list); }, Raises<ArgumentError>("nests deeper"));
  list.clear();

  Value deepest = at::ones({2});
  for (int level = 0; level < detail::kMaxValueDepth; ++level)
    deepest = to_value(std::vector{deepest});
  EXPECT_TRUE(detail::decode_value(detail::encode_value(deepest), at::kCPU).isList());

  std::string one_more_level = detail::encode_value(to_value(std::tuple(Value())));
  one_more_level.pop_back();
  std::string deep;
  for (int level = 0; level < 100'000; ++level) deep += one_more_level;
  EXPECT_THAT([&] { detail::decode_value(deep, at::kCPU); }, Raises<Error>("depth"));
}

TEST(Codec, AWholeFloatStaysAFloatAndAZeroKeepsItsSign) {
  const auto again = [](double number) {
    return detail::decode_value(detail::encode_value(number), at::kCPU);
  };
  EXPECT_TRUE(again(2).isDouble());
  EXPECT_TRUE(std::signbit(again(-0.0).toDouble()));
}

TEST(Value, AnIntegerThatDoesNotFitIsAnError) {
  EXPECT_EQ(from_value<std::uint8_t>(Value(255)), 255);
  EXPECT_THROW(from_value<std::uint8_t>(Value(256)), MismatchError);
  EXPECT_THROW(from_value<std::size_t>(Value(-1)), MismatchError);
  EXPECT_THROW(from_value<int>(Value(1.5)), MismatchError);
  EXPECT_THROW(to_value(~std::uint64_t{0}), ArgumentError);
}

}  // namespace
}  // namespace rankmesh::test
