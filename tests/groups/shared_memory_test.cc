// What is particular to groups within a node. tests/contract/ has the rest.

#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include <ATen/CPUGeneratorImpl.h>

#include "rankmesh/comm/hierarchy.h"
#include "rankmesh/control/file_offer.h"
#include "rankmesh/control/memory_file.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kByDefault = "runtime: {device: cpu, timeout: 20s}";
constexpr const char* kWithoutSharing = "runtime: {device: cpu, timeout: 20s, cpu_backend: gloo}";
constexpr uid_t kNobody = 65534;

/// This process's descriptors of shared segments.
std::vector<std::filesystem::path> open_segments() {
  std::vector<std::filesystem::path> found;
  const auto folder = std::filesystem::canonical("/proc/self") / "fd";
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::error_code closed_meanwhile;
    if (read_symlink(entry, closed_meanwhile).string().starts_with("/memfd:rankmesh-"))
      found.push_back(entry);
  }
  return found;
}

TEST(SharedMemory, CarriesTheGroupsWithinANodeAndGlooTheOthers) {
  const auto body = [](const ProcessGroupCollection& pgs) {
    EXPECT_EQ(pgs.node().backend_name(), std::nullopt);
    const at::Tensor tensor = values_of(pgs.rank().value(), {1001});
    Hierarchy({pgs.node(), pgs.cross_node()}).all_reduce(tensor);
    EXPECT_TRUE(same(tensor, at::stack(values_of_all(4, {1001})).sum(0)));
    pgs.world().barrier();
    EXPECT_EQ(pgs.node().backend_name(), "shm");
    EXPECT_EQ(pgs.cross_node().backend_name(), "gloo");
    EXPECT_EQ(pgs.world().backend_name(), "gloo");
  };
  with_thread_ranks("world_size: 4", body, {"a", "b", "a", "b"});
}

TEST(SharedMemory, TheSpecTurnsItOff) {
  on_processes(2, [](int /*rank*/) {
    const ProcessGroupCollection pgs = build(kWithoutSharing);
    pgs.dp().all_reduce(pgs.dp().ring_shift(at::ones({1})));
    EXPECT_EQ(pgs.dp().backend_name(), "gloo");
    EXPECT_THAT(open_segments(), testing::IsEmpty());
  });
}

TEST(SharedMemory, SumsHaveGloosBitsOnEveryMemberAtEverySize) {
  on_processes(3, [](int rank) {
    const ProcessGroupCollection shared = build(kByDefault);
    const ProcessGroupCollection on_gloo = build(kWithoutSharing);
    const auto generator = at::make_generator<at::CPUGeneratorImpl>(rank);
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kDouble}) {
      for (const std::int64_t length : {3, 999, 2730, 2733, 65'472, 65'475, 1'000'002}) {
        SCOPED_TRACE(c10::str(dtype, " ", length));
        const at::Tensor own = at::randn({length}, generator).to(dtype);
        const auto results = [&](const Group& group) {
          Tensors found = {own.clone(), own.clone(), group.reduce_scatter(own)};
          group.all_reduce(found[0]);
          group.reduce(found[1], 1);
          return found;
        };
        const Tensors ours = results(shared.dp());
        const Tensors gloos = results(on_gloo.dp());
        for (int i = 0; i < 3; ++i) EXPECT_TRUE(at::equal(ours[i], gloos[i])) << i;
        EXPECT_TRUE(at::equal(ours[0], shared.dp().ring_shift(ours[0])));
      }
    }
  });
}

TEST(SharedMemory, MembersInDifferentCallsAreToldAtOnceAndKeepTheirValues) {
  on_processes(3, [](int rank) {
    const ProcessGroupCollection pgs = build("runtime: {device: cpu, timeout: 10m}");
    const at::Tensor tensor = at::ones({rank == 1 ? 5 : 4});
    EXPECT_THAT([&] { pgs.dp().all_reduce(tensor); },
                Raises<PeerError>("different calls", "float32[5]"));
    EXPECT_TRUE(same(tensor, at::ones_like(tensor)));
  });
}

TEST(SharedMemory, AMessageThatIsTooLongIsRefusedWithoutBeingWritten) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build(kByDefault);
    const at::Tensor whole = at::full({3}, rank, at::kFloat);
    if (rank == 1) return pgs.dp().send(whole, 0);
    EXPECT_THAT([&] { pgs.dp().recv(whole.narrow(0, 0, 2), 1); },
                Raises<PeerError>("send(float32[3])", "recv(float32[2])"));
    EXPECT_TRUE(same(whole, at::zeros({3})));
  });
}

TEST(SharedMemory, AMemberThatWaitsLongSleeps) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build(kByDefault);
    pgs.dp().barrier();
    if (rank == 1) std::this_thread::sleep_for(1s);
    const std::clock_t before = std::clock();
    pgs.dp().barrier();
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 4);
  });
}

TEST(SharedMemory, AKilledMemberIsNamedThoughItsChildLivesOn) {
  const SharedCounter told;
  const auto body = [&](int rank) {
    const ProcessGroupCollection pgs = build("runtime: {device: cpu, timeout: 10m}");
    pgs.dp().barrier();
    if (rank == 1) {
      if (fork() == 0) {
        alarm(60);
        told.wait_for(1);
        _exit(0);
      }
      std::raise(SIGKILL);
    }
    EXPECT_THAT([&] { pgs.dp().barrier(); }, Raises<PeerError>("lost a peer", "rank 1"));
    told.add();
  };
  on_processes(2, body, 1, 30s);
}

TEST(SharedMemory, IsInNoFolderAndGoesWithItsGroup) {
  on_processes(2, [](int /*rank*/) {
    const ProcessGroupCollection pgs = build(kByDefault);
    pgs.dp().all_reduce(at::ones({8 << 20}));
    const auto segments = open_segments();
    ASSERT_EQ(segments.size(), 1);
    struct stat file{};
    ASSERT_EQ(stat(segments[0].c_str(), &file), 0);
    EXPECT_EQ(file.st_nlink, 0);
    EXPECT_EQ(file.st_mode & ALLPERMS, S_IRUSR | S_IWUSR);
    EXPECT_LT(file.st_blocks * 512, 4 << 20);
    pgs.close();
    EXPECT_THAT(open_segments(), testing::IsEmpty());
  });
}

TEST(SharedMemory, NeedsNoRoomInDevShm) {
  if (geteuid() != 0) GTEST_SKIP() << "mounting needs root";
  on_processes(2, [](int /*rank*/) {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount("", "/", "", MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("", "/dev/shm", "tmpfs", MS_RDONLY, "size=4k"), 0);
    const ProcessGroupCollection pgs = build(kByDefault);
    pgs.dp().all_reduce(at::ones({1 << 20}));
    EXPECT_EQ(pgs.dp().backend_name(), "shm");
  });
}

/// All take Gloo, and the first member warns once, with `why`.
void expect_gloo_because(const std::string& why, const std::function<void(int rank)>& prepare) {
  on_processes(3, [&](int rank) {
    prepare(rank);
    const ProcessGroupCollection pgs = build(kByDefault);
    testing::internal::CaptureStderr();
    for (const Group& group : {pgs.dp(), pgs.world()}) {
      EXPECT_EQ(group.broadcast_object(rank, 2), 2);
      EXPECT_EQ(group.backend_name(), "gloo");
    }
    const std::string printed = testing::internal::GetCapturedStderr();
    EXPECT_THAT(open_segments(), testing::IsEmpty());
    EXPECT_THAT(printed,
                testing::MatchesRegex(
                    rank == 0 ? "rankmesh: warning: dp uses Gloo[^\n]*" + why + "[^\n]*\n" : ""));
  });
}

TEST(SharedMemory, AnotherUserCannotOpenItSoAllTakeGloo) {
  if (geteuid() != 0) GTEST_SKIP() << "becoming another user needs root";
  expect_gloo_because("rank 2 .* cannot map the memory .*another user",
                      [](int rank) { ASSERT_TRUE(rank != 2 || setuid(kNobody) == 0); });
}

TEST(SharedMemory, AnOfferedFileGoesOnlyToItsUserWithItsToken) {
  if (geteuid() != 0) GTEST_SKIP() << "becoming another user needs root";
  on_processes(1, [](int /*rank*/) {
    const detail::Descriptor file = detail::create_memory_file("offered");
    const detail::FileOffer offer(file);
    const auto take = [](const detail::FileOffer::Address& address) {
      return detail::take_offered_file(address, detail::Deadline(1min), {});
    };
    ASSERT_EQ(write(file.get(), "x", 1), 1);
    EXPECT_EQ(lseek(take(offer.address()).get(), 0, SEEK_END), 1);
    EXPECT_THAT([&] { take({offer.address().socket, std::string(32, 'x')}); },
                testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("refused")));

    // In a user namespace without a map, the taker cannot tell the owner from itself. So it is the
    // owner that must refuse.
    const pid_t child = fork();
    if (child == 0) {
      if (setuid(kNobody) != 0 || unshare(CLONE_NEWUSER) != 0) _exit(2);
      try {
        take(offer.address());
      } catch (const std::runtime_error& error) {
        _exit(std::string_view(error.what()).ends_with("refused to hand it over") ? 0 : 3);
      }
      _exit(1);
    }
    int status = 0;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  });
}

TEST(SharedMemory, ALimitOnFilesMakesAllTakeGloo) {
  expect_gloo_because("rank 0 .*ulimit -f", [](int /*rank*/) {
    const rlimit small{64 << 10, 64 << 10};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  });
}

}  // namespace
}  // namespace rankmesh::test
