#include <atomic>
#include <thread>

#include <ATen/record_function.h>
#include <nlohmann/json.hpp>

#include "rankmesh/tests/contract/contract.h"

namespace rankmesh::test {
namespace {

TEST(Recorder, KeepsWhatWasCalledAndDumpsItAsJson) {
  for_each_group([](const Group& group, std::mt19937&) {
    group.reset_trace();
    group.all_reduce(mine(group, {2, 3}), {.op = "max"});
    group.all_gather_async(mine(group, {4}, at::kLong)).synchronize();
    group.barrier();
    const auto dump = nlohmann::json::parse(group.dump_trace());
    EXPECT_EQ(dump["version"], 1);
    ASSERT_EQ(dump["entries"].size(), 3);
    const auto& first = dump["entries"][0];
    EXPECT_EQ(first["group"], group.name());
    EXPECT_EQ(first["signature"], group.device().is_cpu()
                                      ? "all_reduce(float32[2, 3], max)"
                                      : "all_reduce(float32[2, 3] on the GPU, max)");
    EXPECT_EQ(first["inputs"], nlohmann::json::parse(R"([{"dtype": "float32", "shape": [2, 3]}])"));
    EXPECT_EQ(first["state"], "completed");
    EXPECT_FALSE(first.contains("duration_ms"));
    const int sequence = first["sequence"];
    EXPECT_EQ(dump["entries"][1]["sequence"], sequence + 1);
    EXPECT_THAT(group.all_gather_object(sequence), testing::Each(sequence));
    group.reset_trace();
    EXPECT_TRUE(group.trace().empty());
  });
}

TEST(Recorder, HasDurationsOnlyWhileTimingIsOn) {
  for_each_group([](const Group& group, std::mt19937&) {
    group.reset_trace();
    for (const bool timing : {true, false}) {
      group.set_timing(timing);
      group.all_reduce_async(mine(group, {1000})).synchronize();
      EXPECT_EQ(group.trace().back().duration.has_value(), timing);
    }
  });
}

TEST(Recorder, IsBounded) {
  on_every_rank([](const ProcessGroupCollection& pgs) {
    for (std::size_t i = 0; i < kTraceLength + 10; ++i) pgs.tp().cpu().barrier();
    const std::vector<TraceEntry> trace = pgs.trace();
    ASSERT_EQ(trace.size(), kTraceLength);
    EXPECT_EQ(trace.back().sequence - trace.front().sequence + 1, kTraceLength);
    pgs.reset_trace();
  });
}

TEST(Recorder, CanBeReadAndResetWhileOperationsAreInFlight) {
  on_every_rank([](const ProcessGroupCollection& pgs) {
    const Group world = pgs.world();
    if (world.rank() == 0) {
      const Pending<void> pending = world.cpu().recv_async(at::zeros({1}), 1);
      EXPECT_EQ(pgs.trace().back().state, TraceEntry::State::kStarted);
      EXPECT_EQ(pgs.trace().back().peer, GlobalRank(1));
      pgs.reset_trace();
      world.barrier();
      pending.wait();
    } else {
      world.barrier();
      if (world.rank() == 1) world.cpu().send(at::ones({1}), 0);
    }
    const std::jthread reader([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(Duration(1))) {
        EXPECT_TRUE(nlohmann::json::accept(pgs.dump_trace()));
        pgs.reset_trace();
      }
    });
    for (int round = 0; round < 30; ++round) expect_usable(world);
  });
}

TEST(Profiler, ShowsOperationsByTheirGroupsName) {
  for_each_group([](const Group& group, std::mt19937&) {
    static thread_local std::vector<std::string> ranges;
    ranges.clear();
    const auto note = [](const at::RecordFunction& range) {
      ranges.emplace_back(range.name());
      return std::unique_ptr<at::ObserverContext>();
    };
    const auto handle = at::addThreadLocalCallback(
        at::RecordFunctionCallback(note).scopes({at::RecordScope::USER_SCOPE}));
    expect_usable(group);
    at::removeCallback(handle);
    EXPECT_THAT(ranges, testing::Contains("rankmesh:" + group.name() + ":all_reduce"));
  });
}

}  // namespace
}  // namespace rankmesh::test
