#include "rankmesh/comm/rpc/frame.h"

#include <random>

#include "rankmesh/comm/ops/codec.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using detail::Frame;

CallArguments arguments_in(detail::Message message) {
  return detail::take_arguments(detail::frame_of(std::move(message)), at::kCPU);
}

detail::Message request_of(const Value& extra) {
  Frame frame{.call = 7, .group = "tp", .function = "f"};
  const auto nest = std::map<std::string, std::tuple<Tensors, Bytes, double>>{
      {"k", {{values_of(1, {2, 3}), values_of(2, {5000})}, Bytes(3), 0.5}}};
  detail::put_arguments(frame, {{to_value(nest), extra}, {{"flag", true}}});
  return detail::message_of(detail::with_own_memory(frame));
}

TEST(Frames, ALargeTensorArrivesAsAnyOtherAndCanGrow) {
  const at::Tensor sent = values_of(3, {10'000});
  const CallArguments arguments = arguments_in(request_of(sent));
  EXPECT_EQ(arguments.keywords.at(0).first, "flag");
  EXPECT_TRUE(
      same(arguments.positional.at(1).toTensor().resize_({20'000}).slice(0, 0, 10'000), sent));
}

TEST(Frames, SeededMutationsGiveAnErrorOrAValue) {
  std::mt19937 random(4);
  const detail::Message clean = request_of("text");
  int refused = 0;
  for (int round = 0; round < 20'000; ++round) {
    detail::Message message = clean;
    std::string& body = message.body;
    if (round % 8 == 0) body.resize(1 + (random() % body.size()));
    for (unsigned flips = 1 + (random() % 3); flips > 0; --flips)
      body[random() % body.size()] = static_cast<char>(round % 2 == 0 ? random() : 255);
    try {
      arguments_in(message);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(10'000), testing::Lt(20'000)));
}

TEST(Frames, PastTheLimitsTheyAreNotSent) {
  Frame frame;
  const Tensors many(5, at::empty({1 << 30}, at::kByte));
  EXPECT_THAT([&] { detail::put_value(frame, to_value(many)); }, Raises<ArgumentError>("4 GiB"));
  Value deep = 1;
  for (int level = 0; level <= detail::kMaxValueDepth; ++level) deep = to_value(Values{deep});
  EXPECT_THAT([&] { request_of(deep); }, Raises<ArgumentError>("limit of 64"));
}

}  // namespace
}  // namespace rankmesh::test
