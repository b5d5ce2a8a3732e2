#include "rankmesh/tests/support/ranks.h"

#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <system_error>
#include <thread>

#include <gtest/gtest.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

void run_rank(int rank, const std::function<void(int)>& body) {
  SCOPED_TRACE("rank " + std::to_string(rank));
  try {
    body(rank);
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

/// Stays bound without listening, so that the kernel gives the port to nobody else, while the job's
/// store can still take it.
class ReservedPort {
 public:
  ReservedPort() {
    const int on = 1;
    setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    socklen_t length = sizeof(address_);
    auto* any = reinterpret_cast<sockaddr*>(&address_);
    if (bind(socket_, any, length) != 0 || getsockname(socket_, any, &length) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot reserve a port");
  }
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;
  ~ReservedPort() { close(socket_); }

  [[nodiscard]] int number() const { return ntohs(address_.sin_port); }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

[[noreturn]] void be_rank(int rank, int count, int port, const std::function<void(int)>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const auto& [name, value] : {std::pair{"RANK", rank},
                                    {"WORLD_SIZE", count},
                                    {"MASTER_PORT", port},
                                    {"NCCL_HOSTID", rank},
                                    {"NCCL_IB_DISABLE", 1}}) {
    setenv(name, std::to_string(value).c_str(), 1);
  }
  // Ranks that have to share a GPU still test NCCL, unless the test's environment says otherwise.
  setenv("RANKMESH_IPC", "0", 0);
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  run_rank(rank, body);
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

int entries_in(const char* folder) {
  return static_cast<int>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

}  // namespace

void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int rank = 0; rank < count; ++rank) threads.emplace_back(run_rank, rank, body);
}

void with_thread_ranks(const std::string& spec,
                       const std::function<void(ProcessGroupCollection&)>& body,
                       const std::vector<std::string>& hosts) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  Spec parsed = parse_spec(spec);
  if (!parsed.locations.contains("runtime.timeout")) parsed.runtime.timeout = 30s;
  const int world = Plan(parsed).world_size();
  on_threads(world, [&](int rank) {
    Builder builder(parsed);
    if (!hosts.empty()) builder.host(hosts[rank]);
    ProcessGroupCollection pgs = builder.store(store, rank, world).device(at::kCPU).build();
    body(pgs);
  });
}

void on_processes(int count, const std::function<void(int)>& body, const std::set<int>& victims,
                  std::chrono::seconds limit) {
  const ReservedPort port;
  std::fflush(nullptr);
  std::vector<pid_t> pids;
  for (int rank = 0; rank < count; ++rank) {
    const pid_t pid = fork();
    if (pid == 0) be_rank(rank, count, port.number(), body);
    ASSERT_GT(pid, 0);
    pids.push_back(pid);
  }
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (int rank = 0; rank < count; ++rank) {
    int status = -1;
    while (!victims.contains(rank) && waitpid(pids[rank], &status, WNOHANG) == 0 &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(5ms);
    }
    if (status != -1) pids[rank] = 0;
    EXPECT_TRUE(victims.contains(rank) || status == 0)
        << "rank " << rank
        << (status == -1 ? " hung" : " ended with wait status " + std::to_string(status));
  }
  for (const pid_t pid : pids) {
    if (pid > 0 && kill(pid, SIGKILL) == 0) waitpid(pid, nullptr, 0);
  }
}

void signal_after(int signal, std::chrono::microseconds delay) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = signal;
  timer_t timer{};
  const itimerspec when{.it_value = {.tv_nsec = std::chrono::nanoseconds(delay).count()}};
  ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
  ASSERT_EQ(timer_settime(timer, 0, &when, nullptr), 0);
}

ProcessGroupCollection build(const std::string& spec, std::optional<CpuBackend> backend) {
  Spec parsed = parse_spec(spec);
  parsed.runtime.cpu_backend = backend.value_or(parsed.runtime.cpu_backend);
  return Builder(parsed).build();
}

SharedCounter::SharedCounter()
    : value_(new (mmap(nullptr, sizeof(*value_), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                       -1, 0)) std::atomic<int>(0)) {}

SharedCounter::~SharedCounter() {
  munmap(value_, sizeof(*value_));
}

void SharedCounter::wait_for(int value) const {
  while (*value_ < value) std::this_thread::sleep_for(1ms);
}

Resources Resources::now() {
  // A thread that has been joined stays listed for a moment.
  std::this_thread::sleep_for(20ms);
  return {entries_in("/proc/self/task"), entries_in("/proc/self/fd")};
}

}  // namespace rankmesh::test
