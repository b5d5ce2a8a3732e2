#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include <deque>
#include <filesystem>
#include <future>
#include <numeric>
#include <random>

#include "rankmesh/control/connect_barrier.h"
#include "rankmesh/control/survey.h"
#include "rankmesh/control/work_queue.h"
#include "rankmesh/tests/control/endpoints.h"

namespace rankmesh::test {
namespace {

/// A plain connection to one of the test's own endpoints.
class Client {
 public:
  explicit Client(std::uint16_t port) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { close(socket_); }

  void write(std::string_view bytes) const {
    send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  void greet(const std::string& secret) const {
    detail::Handshake handshake({Endpoints::kJob, 1, secret}, 0);
    std::string greeting(handshake.wanted(), 0);
    ASSERT_EQ(recv(socket_, greeting.data(), greeting.size(), MSG_WAITALL), greeting.size());
    write(handshake.take(greeting));
  }

  [[nodiscard]] bool is_hung_up_within(Duration timeout) const {
    pollfd watched{socket_, POLLRDHUP};
    return poll(&watched, 1, static_cast<int>(timeout.count())) == 1;
  }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
};

/// Two ranks, of which rank 0 sends back what it gets.
class Echo : public testing::Test {
 protected:
  Echo() {
    job[0]->listen("echo", [this](Message message, const detail::ConnectionPtr& from) {
      ++echoes;
      from->send(std::move(message));
    });
    job.start();
  }

  /// Over a new connection. The answer, or why there is none.
  std::string ask(const std::string& text, const std::string& topic = "echo") {
    const auto answer = std::make_shared<std::promise<std::string>>();
    const auto connection = job[1]->connect(
        0, {[=](const Message& message) { answer->set_value(message.body); },
            [=](detail::PeerState /*state*/, const std::string& why) { answer->set_value(why); }});
    connection->send({topic, text});
    std::string result = answer->get_future().get();
    job[1]->post([connection] { connection->close(); });
    return result;
  }

  std::atomic<int> echoes = 0;
  Endpoints job{2, "sesame"};
  std::uint16_t port = job.addresses[0].port;
};

TEST_F(Echo, CarriesMoreThanASocketHolds) {
  const std::string large(50'000'000, 'x');
  EXPECT_TRUE(ask(large) == large);
}

TEST_F(Echo, GarbageTruncatedAndOversizedInputEndOnlyTheirOwnConnection) {
  std::mt19937 random(5);
  std::string garbage(100'000, 0);
  std::ranges::generate(garbage, random);
  const std::string whole = detail::header_of({"echo", "text"}) + "text";
  for (const bool greets : {false, true}) {
    for (const std::string& input : {garbage, std::string(100, '\xff'), whole.substr(0, 9)}) {
      const Client client(port);
      if (greets) client.greet("sesame");
      client.write(input);
      EXPECT_TRUE(input.size() == 9 || client.is_hung_up_within(5s));
      EXPECT_EQ(ask("still here"), "still here");
    }
  }
  EXPECT_EQ(echoes, 6);
  EXPECT_THAT(ask("", "unheard of"), testing::HasSubstr("has ended"));
}

TEST_F(Echo, IdleConnectionsAreFewAndKeepNobodyOut) {
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = descriptors();
  std::deque<Client> idle;
  for (int i = 0; i < 700; ++i) idle.emplace_back(port);
  EXPECT_EQ(ask("let me in"), "let me in");
  EXPECT_LE(descriptors() - before, 700 + 256 + 2);
  EXPECT_TRUE(idle.front().is_hung_up_within(0s));
  EXPECT_TRUE(idle.back().is_hung_up_within(15s));
}

TEST(Secret, WithoutItNoMessageIsRead) {
  const Endpoints job(2, "sesame");
  std::atomic<int> heard = 0;
  job[0]->listen("echo", [&](const auto&... /*message*/) { ++heard; });
  job.start();
  const std::string message =
      detail::header_of({"echo", std::string(100, 'x')}) + std::string(100, 'x');
  for (const char* guess : {"", "barley"}) {
    const Client client(job.addresses[0].port);
    client.greet(guess);
    client.write(message);
    EXPECT_TRUE(client.is_hung_up_within(5s));
  }
  EXPECT_EQ(heard, 0);

  const Client member(job.addresses[0].port);
  member.greet("sesame");
  member.write(message);
  EXPECT_FALSE(member.is_hung_up_within(500ms));
  job.stop();
  EXPECT_EQ(heard, 1);
}

TEST(BackgroundErrors, OneOnTheLoopIsReportedAndFailsWhoeverWaitsOnIt) {
  const Endpoints job(2);
  detail::ConnectBarrier connect_barrier(job[0], detail::describe_plainly);
  job.start();
  testing::internal::CaptureStderr();
  job[0]->post_after(100ms, [] { throw std::logic_error("a bug"); });
  for (const char* name : {"in progress", "later"}) {
    EXPECT_THAT([&] { connect_barrier.arrive(name, Ranks::range(0, 2), "", Deadline(10min)); },
                Raises<PeerError>("endpoint of rank 0 has failed: a bug"));
  }
  job.stop();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("a bug"));
}

TEST(BackgroundErrors, OneInASurveysDecisionReachesEveryRankThatAsked) {
  const Endpoints job(3);
  std::deque<detail::Survey> surveys;
  for (int rank = 0; rank < 3; ++rank) {
    surveys.emplace_back(
        job[rank], "survey", [] { return ""; },
        [](const auto& /*replies*/) -> std::map<int, std::string> { throw Error("no idea"); });
  }
  job.start();
  job.on_each([&](int rank) {
    EXPECT_THAT([&] { surveys[rank].next(Deadline(1min)); }, Raises<Error>("no idea"));
  });
  job.stop();
}

TEST(BackgroundErrors, OneInAQueuedJobIsReportedAndTheNextStillRuns) {
  testing::internal::CaptureStderr();
  detail::WorkQueue queue("test");
  bool ran = false;
  queue.post([] { throw std::logic_error("a bug"); });
  queue.post([&] { ran = true; });
  queue.drain();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("failed: a bug"));
  EXPECT_TRUE(ran);
}

class ConnectBarriers : public testing::Test {
 protected:
  static constexpr int kRanks = 300;

  ConnectBarriers() {
    for (int rank = 0; rank < kRanks; ++rank)
      barriers.emplace_back(job[rank], detail::describe_plainly);
    job.start();
  }
  ~ConnectBarriers() override { job.stop(); }

  Endpoints job{kRanks};
  std::deque<detail::ConnectBarrier> barriers;
};

TEST_F(ConnectBarriers, EveryMemberGetsEveryPayloadInTheGroupsOrder) {
  std::vector<int> members(kRanks);
  std::iota(members.rbegin(), members.rend(), 0);
  const Ranks backwards(members);
  job.on_each([&](int rank) {
    const auto all = barriers[rank].arrive("tp", backwards, std::to_string(rank), Deadline(1min));
    ASSERT_EQ(all.size(), kRanks);
    for (int i = 0; i < kRanks; ++i) ASSERT_EQ(all[i], std::to_string(kRanks - 1 - i));
    EXPECT_LE(job[rank]->traffic().connections, detail::kFanOut + 1);
  });
}

TEST_F(ConnectBarriers, WithOneAbsentAllTimeOutAndSoDoesTheLatecomer) {
  const auto call = [&](int rank) {
    barriers[rank].arrive("tp", Ranks::range(0, kRanks), "", Deadline(1s));
  };
  job.on_each([&](int rank) {
    if (rank == 299) return;
    EXPECT_THAT([&] { call(rank); }, Raises<TimeoutError>("within the timeout of 1s"));
  });
  EXPECT_THAT([&] { call(299); }, Raises<TimeoutError>("rank 299 did not come"));
}

TEST(Generations, OneThatIsEarlyWaitsAndOneThatIsOverIsToldSo) {
  const Endpoints job(3);
  job.start();
  const auto stale = job[2]->for_generation(0, {0, 1, 2});
  const auto early = job[1]->for_generation(1, {0, 1});
  detail::ConnectBarrier stale_barrier(stale, detail::describe_plainly);
  detail::ConnectBarrier early_barrier(early, detail::describe_plainly);
  stale->start();
  early->start();
  auto answer = std::async(std::launch::async, [&] {
    return early_barrier.arrive("tp", Ranks::range(0, 2), "early", Deadline(30s));
  });
  std::this_thread::sleep_for(100ms);

  const auto late = job[0]->for_generation(1, {0, 1});
  detail::ConnectBarrier late_barrier(late, detail::describe_plainly);
  late->start();
  EXPECT_THAT([&] { stale_barrier.arrive("tp", Ranks({0, 2}), "stale", Deadline(30s)); },
              Raises<PeerError>("this rank was replaced"));
  late_barrier.arrive("tp", Ranks::range(0, 2), "late", Deadline(30s));
  EXPECT_THAT(answer.get(), testing::ElementsAre("late", "early"));
  job.stop();
}

}  // namespace
}  // namespace rankmesh::test
