#include <future>

#include "rankmesh/control/host_record_table.h"
#include "rankmesh/control/lifelines.h"
#include "rankmesh/tests/control/endpoints.h"

namespace rankmesh::test {
namespace {

using detail::HostRecordTable;
using detail::Lifelines;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

bool never(int /*rank*/) {
  return false;
}

/// Rank 0 and rank 1 watch each other.
class TwoLifelines : public testing::Test {
 protected:
  TwoLifelines() {
    job.start();
    watcher.watch({1});
    watched.watch({0});
    watcher.wait_until_mutual(Deadline(1min));
    watched.wait_until_mutual(Deadline(1min));
  }
  ~TwoLifelines() override { job.stop(); }

  std::map<int, std::string> ended_within(Duration timeout) {
    for (const Deadline deadline(timeout); watcher.ended().empty() && !deadline.expired();)
      deadline.pause();
    return watcher.ended();
  }

  Endpoints job{2, "sesame"};
  Lifelines watcher{job[0], "first", never};
  Lifelines watched{job[1], "first", never};
};

TEST_F(TwoLifelines, OnlyTheEndOfTheStreamIsProofAndItComesWithTheLastRecord) {
  watcher.publish("which the other never reads");
  watched.publish("second");
  watched.publish("last");
  job[1]->stop();
  EXPECT_THAT(ended_within(100ms), IsEmpty());
  watched.close();
  EXPECT_THAT(ended_within(1min), ElementsAre(Pair(1, "last")));
}

TEST_F(TwoLifelines, OneThatCouldNotTakeARecordProvesNothing) {
  const std::string record(Lifelines::kLongestRecord, 'x');
  for (std::size_t sent = 0; sent < 128 << 20; sent += record.size()) watched.publish(record);
  job[1]->stop();
  watched.close();
  EXPECT_THAT(ended_within(200ms), IsEmpty());
}

TEST(Lifelines, APeerThatRefusesOrHangsUpBeforeItsFirstRecordProvesNothing) {
  const Endpoints job(3, "sesame");
  Lifelines watcher(job[0], "first", never);
  std::promise<void> hung_up;
  job[1]->listen("lifeline", [&](const Message& /*request*/, const detail::ConnectionPtr& from) {
    from->close();
    hung_up.set_value();
  });
  job.start();
  job[2]->stop();
  watcher.watch({1, 2});
  hung_up.get_future().wait();
  watcher.wait_until_mutual(Deadline(100ms));
  EXPECT_THAT(watcher.ended(), IsEmpty());
  job.stop();
}

TEST(HostRecordTable, GivesTheLastRecordOfThoseThatHaveEndedAndOfNoOthers) {
  HostRecordTable first;
  HostRecordTable second;
  HostRecordTable elsewhere;
  second.join(first.location(), 1);
  first.join(first.location(), 0);
  elsewhere.join({first.location().link, "another name"}, 2);
  for (const HostRecordTable* each : {&first, &second, &elsewhere}) each->publish("a long record");
  first.publish("last");
  for (const int process : {0, 1, 2, 3}) EXPECT_EQ(second.record_if_ended(process), std::nullopt);

  first.close();
  elsewhere.close();
  EXPECT_EQ(second.record_if_ended(0), "last");
  EXPECT_EQ(second.record_if_ended(2), std::nullopt);
}

}  // namespace
}  // namespace rankmesh::test
