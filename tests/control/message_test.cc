#include "rankmesh/control/message.h"

#include <random>

#include "rankmesh/comm/runtime/verdict/status_encoding.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/control/handshake.h"
#include "rankmesh/control/tree.h"
#include "rankmesh/tests/control/endpoints.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::test {
namespace {

using detail::Handshake;
using detail::MalformedMessage;

std::string bytes_of(const Message& message) {
  std::string bytes = detail::header_of(message) + message.body;
  for (const auto& attachment : message.attachments)
    bytes.append(attachment.bytes.begin(), attachment.bytes.end());
  return bytes;
}

Message message_of_sizes(std::size_t body, const std::vector<std::size_t>& attachments) {
  Message message{"topic", std::string(body, 'b'), {}, 3};
  for (const std::size_t size : attachments) {
    const auto& added = message.attachments.emplace_back(detail::Attachment::allocate(size));
    std::ranges::generate(added.bytes, [next = size]() mutable { return next++ % 251; });
  }
  return message;
}

/// The stream arrives in pieces of random sizes.
std::vector<Message> parse(std::string_view stream, std::mt19937& random) {
  detail::MessageParser parser;
  std::vector<Message> messages;
  while (!stream.empty()) {
    const std::span space = parser.space();
    const std::size_t most = std::size_t{1} << (random() % 16);
    const std::size_t count = stream.copy(space.data(), std::min(space.size(), most));
    stream.remove_prefix(count);
    std::ranges::move(parser.commit(count), std::back_inserter(messages));
  }
  return messages;
}

std::string mutated(std::string bytes, std::mt19937& random) {
  if (random() % 8 == 0) bytes.resize(1 + (random() % bytes.size()));
  for (unsigned flips = 1 + (random() % 3); flips > 0; --flips)
    bytes[random() % bytes.size()] = static_cast<char>(random() % 2 == 0 ? random() : 0xdd);
  return bytes;
}

std::string with_length(const std::string& header) {
  const auto length = static_cast<std::uint32_t>(header.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header;
}

TEST(Messages, ArriveWholeHoweverTheStreamIsCut) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const auto size = [&] { return random() % 3 == 0 ? 0 : random() % (1 << (random() % 16)); };
    std::string stream;
    for (int i = 0; i < 4; ++i) stream += bytes_of(message_of_sizes(size(), {size(), size()}));
    std::string again;
    for (const Message& message : parse(stream, random)) again += bytes_of(message);
    ASSERT_TRUE(again == stream) << "round " << round;
  }
}

TEST(Messages, SeededMutationsGiveAnErrorOrMessages) {
  std::mt19937 random(2);
  const std::string clean = bytes_of(message_of_sizes(9, {5, 0})) + bytes_of({"last"});
  int refused = 0;
  for (int round = 0; round < 20'000; ++round) {
    try {
      parse(mutated(clean, random), random);
    } catch (const MalformedMessage&) {
      ++refused;
    }
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(5'000), testing::Lt(20'000)));
}

TEST(Messages, SeededMutationsOfAStatusGiveAnErrorOrAStatus) {
  std::mt19937 random(3);
  const Ranks members({4, 2, 0, 9, 10, 11, 7});
  const std::string clean = detail::encode<detail::RankStatus>(
      {.calls = {{.id = 1, .group = "tp", .others = members}},
       .streams = {{"tp", {2, "barrier()"}}},
       .failure = detail::RankStatus::Failure{"dp send #1", {.culprits = {GlobalRank(3)}}}});
  EXPECT_EQ(detail::decode<detail::RankStatus>(clean).calls.at(0).others, members);
  int refused = 0;
  for (int round = 0; round < 10'000; ++round) {
    try {
      detail::decode<detail::RankStatus>(mutated(clean, random));
    } catch (const MalformedMessage&) {
      ++refused;
    }
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(5'000), testing::Lt(10'000)));
}

TEST(Messages, PastTheLimitsTheyAreRefusedByTheirHeader) {
  std::mt19937 random(4);
  using Sizes = std::vector<std::uint64_t>;
  const auto header = [](std::uint64_t body, const Sizes& attachments) {
    return with_length(detail::encode(std::tuple("topic", 0, body, attachments)));
  };
  const auto expect_refused = [&](const std::string& stream, const std::string& why) {
    EXPECT_THAT([&] { parse(stream, random); }, Raises<MalformedMessage>(why));
  };
  expect_refused("\xff\xff\xff\x7f", "header is too long");
  expect_refused(header(std::uint64_t{5} << 30, {}), "limit of 4 GiB");
  expect_refused(header(1, Sizes(2, std::uint64_t{1} << 63)), "limit of 4 GiB");
  expect_refused(header(0, Sizes(70'000, 1)), "too many attachments");
  expect_refused(with_length(std::string(100'000, '\x91')), "depth");
  expect_refused(with_length("\xdd\xff\xff\xff\xff"), "array");
}

TEST(Messages, ABodyThatIsAnnouncedAndNeverComesTakesNoMemory) {
  const std::string header = with_length(
      detail::encode(std::tuple("topic", 0, std::uint64_t{3} << 30, std::vector<int>())));
  detail::MessageParser parser;
  EXPECT_TRUE(parser.commit(header.copy(parser.space().data(), header.size())).empty());
  EXPECT_LE(parser.space().size(), 8192);
}

/// Returns what the dialer sent.
std::string shake(const detail::Identity& dialing, int dialed, const detail::Identity& accepting) {
  Handshake dialer(dialing, dialed);
  Handshake acceptor(accepting, std::nullopt);
  std::string answer = dialer.take(acceptor.opening());
  EXPECT_EQ(answer.size(), acceptor.wanted());
  if (const std::string proof = acceptor.take(answer); !proof.empty()) dialer.take(proof);
  EXPECT_EQ(dialer.wanted() + acceptor.wanted(), 0);
  return answer;
}

TEST(Handshake, TakesOnlyTheRightRankOfTheRightJobWithTheRightSecret) {
  EXPECT_THAT(shake({7, 0, "sesame"}, 1, {7, 1, "sesame"}),
              testing::Not(testing::HasSubstr("sesame")));
  EXPECT_THAT([] { shake({7, 0, "barley"}, 1, {7, 1, "sesame"}); }, Raises<PeerError>("secret"));
  EXPECT_THAT([] { shake({8, 0, ""}, 1, {7, 1, ""}); }, Raises<PeerError>("another has its port"));
  EXPECT_THAT([] { shake({7, 0, ""}, 2, {7, 1, ""}); }, Raises<PeerError>("another has its port"));
}

TEST(Handshake, AProofServesOnceAndInOneDirection) {
  const detail::Identity caller{7, 0, "sesame"};
  const detail::Identity callee{7, 1, "sesame"};
  const std::string overheard = shake(caller, 1, callee);
  EXPECT_THROW(Handshake(callee, std::nullopt).take(overheard), PeerError);

  Handshake dialer(caller, 1);
  const std::string sent = dialer.take(Handshake({7, 1, "guess"}, std::nullopt).opening());
  EXPECT_THROW(dialer.take(sent.substr(sent.size() - dialer.wanted())), PeerError);
}

TEST(Tree, EveryRankHasOneParentAndFewAncestors) {
  for (const int size : {1, 2, 17, 18, 273, 274, 1000}) {
    int children = 0;
    for (int rank = 0; rank < size; ++rank) {
      const auto path = detail::path_to(rank, size);
      ASSERT_LE(std::ssize(path) - 1, detail::tree_height(size));
      ASSERT_LE(path.back().children().size(), detail::kFanOut);
      children += static_cast<int>(path.back().children().size());
    }
    EXPECT_EQ(children, size - 1);
  }
  EXPECT_EQ(detail::tree_height(kMaxWorldSize), 6);
}

}  // namespace
}  // namespace rankmesh::test
