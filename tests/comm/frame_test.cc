#include "rankmesh/comm/remote/frame.h"

#include <cstring>
#include <random>

#include "rankmesh/comm/ops/codec.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using detail::Frame;

/// Reads messages as a link does. One that is not the size that the reader expects ends the link.
CallArguments arguments_in(const Tensors& messages) {
  const at::Tensor slot = at::zeros({detail::kSlotBytes}, at::kByte);
  slot.narrow(0, 0, messages[0].numel()).copy_(messages[0]);
  std::size_t next = 1;
  const Frame frame = detail::read_frame(slot, [&](const at::Tensor& buffer) {
    if (next == messages.size() || messages[next].numel() != buffer.numel())
      throw Error("the link is out of step");
    buffer.copy_(messages[next++]);
  });
  return detail::take_arguments(frame, at::kCPU);
}

Tensors request_of(const Value& extra) {
  Frame frame{.call = 7, .group = "tp", .function = "f"};
  const auto nest = std::map<std::string, std::tuple<Tensors, Bytes, double>>{
      {"k", {{values_of(1, {2, 3}), values_of(2, {5000})}, Bytes(3), 0.5}}};
  detail::put_arguments(frame, {{to_value(nest), extra}, {{"flag", true}}});
  return detail::messages_of(frame);
}

TEST(Frames, SurviveAtEverySizeAroundTheSlot) {
  for (std::int64_t size = detail::kSlotBytes - 400; size < detail::kSlotBytes; ++size) {
    const CallArguments arguments = arguments_in(request_of(std::string(size, 'x')));
    ASSERT_EQ(arguments.positional.at(1).toStringRef().size(), size);
    ASSERT_EQ(arguments.keywords.at(0).first, "flag");
  }
}

TEST(Frames, SeededMutationsGiveAnErrorOrAValue) {
  std::mt19937 random(4);
  const Tensors clean = request_of("text");
  int refused = 0;
  for (int round = 0; round < 20'000; ++round) {
    Tensors messages = clean;
    const std::int64_t size = clean[0].numel();
    messages[0] = clean[0].narrow(0, 0, round % 8 == 0 ? 1 + (random() % size) : size).clone();
    for (unsigned flips = 1 + (random() % 3); flips > 0; --flips) {
      messages[0].data_ptr<std::uint8_t>()[random() % messages[0].numel()] =
          round % 2 == 0 ? random() : 255;
    }
    try {
      arguments_in(messages);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(10'000), testing::Lt(20'000)));
}

TEST(Frames, PastTheLimitsTheyAreRefusedAtBothEnds) {
  const Tensors messages = request_of("text");
  const std::uint64_t huge = std::uint64_t{5} << 30;
  std::memcpy(messages[0].data_ptr<std::uint8_t>() + 4, &huge, sizeof(huge));
  EXPECT_THAT([&] { arguments_in(messages); }, Raises<Error>("limit of 4 GiB"));

  Frame frame;
  const Tensors many(5, at::empty({1 << 30}, at::kByte));
  EXPECT_THAT([&] { detail::put_value(frame, to_value(many)); }, Raises<ArgumentError>("4 GiB"));
  Value deep = 1;
  for (int level = 0; level <= detail::kMaxValueDepth; ++level) deep = to_value(Values{deep});
  EXPECT_THAT([&] { request_of(deep); }, Raises<ArgumentError>("limit of 64"));
}

}  // namespace
}  // namespace rankmesh::test
