// Tests that the ranks of a large job get each other's addresses without loading the store.

#include "rankmesh/groups/bootstrap/relay.h"

#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "rankmesh/control/descriptors.h"
#include "rankmesh/groups/bootstrap/rendezvous.h"
#include "rankmesh/tests/support/counting_store.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"

namespace rankmesh::test {
namespace {

TEST(Relay, EveryProcessPastTheFirstHasOneThatExpectsIt) {
  for (const int world_size : {2, 256, 257, 4097, 100'000}) {
    std::vector<int> served(world_size);
    for (int rank = detail::kStoreReaders; rank < world_size; ++rank) {
      ASSERT_LT(detail::relay_of(rank).value(), rank);
      ++served[detail::relay_of(rank).value()];
    }
    for (int rank = 0; rank < world_size; ++rank)
      ASSERT_EQ(detail::relayed_by(rank, world_size), served[rank]) << rank;
  }
}

TEST(Relay, OneThatHasEndedOrHasAnotherSecretGivesNothing) {
  const detail::Deadline deadline(std::chrono::minutes(1));
  const detail::Identity job{.job = 7, .secret = "sesame"};
  detail::Listener listener = detail::listen_on("127.0.0.1");
  const detail::Address address{"127.0.0.1", listener.port()};
  std::jthread relay(
      [&] { detail::serve_as_relay(std::move(listener), address.host, job, "text", 1, deadline); });
  EXPECT_EQ(detail::fetch_from_relay(address, {.job = 7, .secret = "barley"}, deadline),
            std::nullopt);
  EXPECT_EQ(detail::fetch_from_relay(address, job, deadline), "text");
  relay.join();
  EXPECT_EQ(detail::fetch_from_relay(address, job, deadline), std::nullopt);
}

TEST(Relay, ARankThatHasOneReadsLessFromTheStoreThanTheAddressesTake) {
  constexpr int kRanks = detail::kStoreReaders + 20;
  // Long names make the directory far larger than anything else that a rank reads.
  const auto host_of = [](int rank) { return std::string(200, 'h') + std::to_string(rank); };
  detail::raise_descriptor_limit();
  const auto store = c10::make_intrusive<c10d::HashStore>();
  const Plan plan(parse_spec(""), kRanks);
  std::atomic<int> light_readers = 0;
  on_threads(kRanks, [&](int rank) {
    const detail::Deadline deadline(std::chrono::minutes(10));
    const auto load = std::make_shared<CountingStore::Load>();
    const detail::StoreClient client(
        [&] { return c10::make_intrusive<CountingStore>(store, load); }, "the store",
        deadline.timeout());
    const detail::Arrival self{.rank = rank,
                               .world_size = kRanks,
                               .host = host_of(rank),
                               .address = {"127.0.0.1", static_cast<std::uint16_t>(1 + rank)}};
    const detail::RendezvousResult met = detail::rendezvous(client, self, plan, {}, deadline);
    EXPECT_EQ(met.process, rank);
    EXPECT_EQ(met.addresses[kRanks - 1].port, kRanks);
    EXPECT_EQ(met.sites.nodes.value().name(17), host_of(17));
    light_readers += load->bytes < 200 * kRanks / 4 ? 1 : 0;
  });
  // The rank that evaluates the arrivals reads them all, and may be one of the 20.
  EXPECT_THAT(light_readers.load(), testing::AnyOf(19, 20));
}

}  // namespace
}  // namespace rankmesh::test
