#include <algorithm>
#include <atomic>
#include <future>
#include <latch>
#include <numeric>
#include <thread>

#include "rankmesh/tests/contract/contract.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

/// Serves a function for a scope. No member leaves the scope while another may still call.
class Service {
 public:
  Service(const Group& group, const std::string& name, const Handler& function,
          const ServeOptions& options = {})
      : Service(group, name) {
    group.serve(name, function, options);
  }
  /// Takes over a function that is already served.
  Service(Group group, std::string name) : group_(std::move(group)), name_(std::move(name)) {}
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service() {
    EXPECT_NO_THROW(group_.cpu().barrier());
    EXPECT_NO_THROW(group_.unserve(name_));
    EXPECT_NO_THROW(group_.cpu().barrier());
  }

 private:
  Group group_;
  std::string name_;
};

void for_each_calling_group(const std::function<void(const Group&)>& body) {
  for_each_group([&](const Group& group, std::mt19937& /*random*/) { body(group); });
}

TEST(Calls, EveryKindOfValueGoesThereAndBack) {
  for_each_calling_group([](const Group& group) {
    const Service echo(group, "echo", [](const Value& value) { return value; });
    const auto round_trip = [&]<typename T>(const T& value) {
      EXPECT_EQ(group.call<T>(group.next(), "echo", value), value);
    };
    round_trip(std::optional<int>());
    round_trip(true);
    round_trip(std::numeric_limits<std::int64_t>::min());
    round_trip(-0.125);
    round_trip(std::string("a\0é", 4) + std::string(100'000, 'x'));
    round_trip(Bytes{std::byte{0}, std::byte{255}});
    round_trip(std::map<std::string, std::tuple<std::vector<int>, double>>{{"k", {{1, 2}, 0.5}}});
  });
}

TEST(Calls, TensorsAtAnyDepthKeepTheirValuesAndTheirKindOfDevice) {
  using Nest = std::map<std::string, Tensors>;
  for_each_calling_group([](const Group& group) {
    const Service twice(group, "twice", [&](Nest nest) {
      EXPECT_EQ(nest["device"][0].device(), group.device());
      EXPECT_TRUE(nest["host"][0].is_cpu());
      for (auto& [where, tensors] : nest) {
        for (at::Tensor& tensor : tensors) tensor.mul_(2);
      }
      return nest;
    });
    for (const Shape& shape : {Shape{}, {1, 0, 2}, {3, 5}, {300, 70}}) {
      for (int layout = 0; layout < kLayouts; ++layout) {
        const at::Tensor values = values_of(group.rank(), shape);
        const LaidOut laid(values, layout, group.device());
        Nest back = group.call<Nest>(group.prev(), "twice",
                                     Nest{{"device", {laid.view}}, {"host", {values}}});
        EXPECT_TRUE(same(back["device"][0], values * 2));
        EXPECT_TRUE(same(back["host"][0], values * 2));
        EXPECT_EQ(back["device"][0].device(), group.device());
        EXPECT_TRUE(back["host"][0].is_cpu());
        EXPECT_TRUE(same(laid.view, values_of(group.rank(), shape)));
      }
    }
  });
}

TEST(Calls, WrongArgumentsShowWhatWasExpected) {
  for_each_calling_group([](const Group& group) {
    const Service repeat(group, "repeat", [](const std::string& text, int times) {
      return std::vector(times, text).size();
    });
    const int peer = group.next();
    EXPECT_THAT([&] { group.call(peer, "repeat", "a"); },
                Raises<RemoteError>("(string, int)", "(string)"));
    EXPECT_THAT([&] { group.call(peer, "repeat", 2, "a"); },
                Raises<RemoteError>("(string, int)", "argument 1"));
    EXPECT_THAT([&] { group.call(group.size(), "repeat"); }, Raises<ArgumentError>("peer"));
    EXPECT_THAT([&] { group.call(peer, "repeat", Value(group.device())); },
                Raises<ArgumentError>("cannot travel"));
    EXPECT_THAT([&] { group.serve("repeat", [] {}); }, Raises<ArgumentError>("served already"));
    EXPECT_EQ(group.call<int>(peer, "repeat", "a", 3), 3);
  });
}

TEST(Calls, CallAllGivesEachResultOrErrorInOrderAndRetriesNothing) {
  for_each_calling_group([](const Group& group) {
    std::atomic<int> runs = 0;
    {
      const Service even(group, "even", [&](int add) {
        ++runs;
        if (group.rank() % 2 == 1) throw std::runtime_error("odd one");
        return group.rank() + add;
      });
      const auto outcomes = group.call_all<int>("even", 10);
      ASSERT_EQ(outcomes.size(), group.size());
      for (int member = 0; member < group.size(); ++member) {
        try {
          EXPECT_EQ(outcomes[member].value(), member + 10);
          EXPECT_EQ(member % 2, 0);
        } catch (const RemoteError& error) {
          EXPECT_EQ(std::tuple(member % 2, error.peer(), error.function(), error.reason()),
                    std::tuple(1, group.ranks()[member], "even", "odd one"));
        }
      }
    }
    EXPECT_EQ(runs, group.size());
  });
}

TEST(Calls, AHandlerMayCallOnwardAndBack) {
  for_each_calling_group([](const Group& group) {
    const Service walk(group, "walk", [&](int steps) {
      auto path = steps == 0 ? std::vector<int>()
                             : group.call<std::vector<int>>(group.next(), "walk", steps - 1);
      path.push_back(group.rank());
      return path;
    });
    std::vector<int> expected;
    for (int step = 11; step >= 0; --step) expected.push_back((group.rank() + step) % group.size());
    EXPECT_EQ(group.call<std::vector<int>>(group.rank(), "walk", 11), expected);
  });
}

TEST(Calls, ManyCallersDoNotDisturbCollectives) {
  for_each_calling_group([](const Group& group) {
    const Service add(group, "add", [](int a, int b) { return a + b; });
    const auto call_many = [&](int caller) {
      std::vector<Pending<int>> calls;
      for (int i = 0; i < 40; ++i)
        calls.push_back(group.call_async<int>(i % group.size(), "add", i, caller));
      for (int i = 0; i < 40; ++i) EXPECT_EQ(calls[i].wait(), i + caller);
    };
    const std::jthread one(call_many, 100);
    const std::jthread other(call_many, 200);
    for (int round = 0; round < 20; ++round) expect_usable(group);
  });
}

TEST(Calls, ASlowHandlerHoldsUpNothingAndItsLateReplyIsDropped) {
  for_each_calling_group([](const Group& group) {
    std::promise<void> release;
    const Service slow(group, "slow", [gate = release.get_future().share()](int value) {
      gate.wait();
      return value;
    });
    const Service quick(group, "quick", [](int value) { return value; });
    const int peer = group.next();
    const Pending<int> waiting = group.call_async<int>(peer, "slow", 1);
    EXPECT_EQ(group.call<int>(peer, "quick", 2), 2);
    EXPECT_THAT([&] { group.call(peer, "slow", {.timeout = 50ms}, 3); },
                Raises<TimeoutError>("'slow'", "50ms"));
    EXPECT_FALSE(waiting.ready());
    group.barrier();
    release.set_value();
    EXPECT_EQ(waiting.wait(), 1);
    EXPECT_EQ(group.call<int>(peer, "slow", 4), 4);
  });
}

TEST(Calls, OrderedOnesRunOneAtATimeAndAFullQueueIsAnError) {
  for_each_calling_group([](const Group& group) {
    std::promise<void> release;
    std::vector<int> seen;
    const auto append = [&, gate = release.get_future().share()](int value) {
      gate.wait();
      seen.push_back(value);
      return seen;
    };
    const Service ordered(group, "append", append, {.ordered = true, .max_pending = 20});
    group.barrier();
    std::vector<int> expected(20);
    std::iota(expected.begin(), expected.end(), 0);
    std::vector<Pending<std::vector<int>>> calls;
    for (const int value : expected)
      calls.push_back(group.call_async<std::vector<int>>(group.next(), "append", value));
    EXPECT_THAT([&] { group.call(group.next(), "append", 20); },
                Raises<RemoteError>("queue is full"));
    group.barrier();
    release.set_value();
    EXPECT_EQ(calls.back().wait(), expected);
  });
}

TEST(Calls, OrderedHandlersMayUseCollectives) {
  on_every_rank([](const ProcessGroupCollection& pgs) {
    const Group world = pgs.world();
    const auto sum = [&](int value) {
      const at::Tensor total = at::full({}, value * (world.rank() + 1), at::kLong);
      pgs.dp().cpu().all_reduce(total);
      return total.item<int>();
    };
    const Service service(world, "sum", sum, {.ordered = true});
    std::vector<Pending<int>> calls;
    for (int i = 0; world.rank() == 0 && i < 20; ++i)
      calls.push_back(world.call_async<int>(i % 5, "sum", i / 5));
    for (int i = 0; i < std::ssize(calls); ++i) EXPECT_EQ(calls[i].wait(), i / 5 * 15);
  });
}

TEST(Calls, OneThatComesEarlyWaitsForItsNameAndThenListsTheOthers) {
  on_every_rank([](const ProcessGroupCollection& pgs) {
    const Group world = pgs.world();
    const Pending<int> early = world.call_async<int>(world.next(), "later");
    const Service other(world, "other", [] {});
    world.call(world.next(), "other");
    EXPECT_THAT([&] { world.call(world.next(), "never", {.timeout = 1s}); },
                Raises<Error>("'never'", "it serves other"));
    EXPECT_FALSE(early.ready());
    world.barrier();
    const Service later(world, "later", [&] { return world.rank(); });
    EXPECT_EQ(early.wait(), world.next());
  });
}

TEST(Calls, RemoteRunsThePeersFunctionAndOnlyTheHooksOutputTravels) {
  on_every_rank([](const ProcessGroupCollection& pgs) {
    EXPECT_THAT([&] { pgs.world().remote("f", [] {}); }, Raises<ArgumentError>("give the `peer`"));
    if (!pgs.has("two")) return;
    const Group pair = pgs["two"];
    // The raw argument and the raw result are devices, which cannot travel.
    const auto body = [&](const std::string& text) {
      EXPECT_EQ(text, "cpu from " + std::to_string(pair.next()));
      return Value(at::Device(at::kMeta));
    };
    const auto describe = pair.remote<std::string>(
        "describe", body,
        {.preprocess =
             [&](const Value& device) {
               return device.toDevice().str() + " from " + std::to_string(pair.rank());
             },
         .postprocess =
             [&](const Value& device) {
               return device.toDevice().str() + " at " + std::to_string(pair.rank());
             }});
    const Service service(pair, "describe");
    EXPECT_EQ(describe(Value(at::Device(at::kCPU))), "meta at " + std::to_string(pair.next()));
  });
}

TEST(Calls, ARemoteMethodRunsOnThePeersOwnObject) {
  struct Account {
    int balance;
    int deposit(int amount) { return balance += amount; }
  };
  for_each_calling_group([](const Group& group) {
    Account account{100 * group.rank()};
    {
      const auto deposit =
          group.remote("deposit", &Account::deposit, &account, {.peer = group.next()});
      const Service service(group, "deposit");
      EXPECT_EQ(deposit(group.rank() + 1), (100 * group.next()) + group.rank() + 1);
    }
    EXPECT_EQ(account.balance, (100 * group.rank()) + group.prev() + 1);
  });
}

TEST(Calls, ACheckedCallOfAllThrowsWhileTheOthersStillRun) {
  on_every_rank([](const ProcessGroupCollection& pgs) {
    const Group world = pgs.world();
    const auto released = std::make_shared<std::latch>(1);
    world.serve("last_fails", [released, rank = world.rank()](bool fail) {
      if (fail && rank == 4) throw std::runtime_error("no data");
      if (fail) released->wait();
      return rank;
    });
    if (world.rank() == 0) {
      EXPECT_THAT(world.call_all_checked<int>("last_fails", false),
                  testing::ElementsAre(0, 1, 2, 3, 4));
      EXPECT_THAT([&] { world.call_all_checked<void>("last_fails", true); },
                  Raises<RemoteError>("rank 4", "no data"));
    }
    world.cpu().barrier();
    released->count_down();
  });
}

}  // namespace
}  // namespace rankmesh::test
