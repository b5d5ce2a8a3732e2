#include "rankmesh/groups/status/unwinder.h"

#include <dlfcn.h>
#include <link.h>

#include <future>
#include <thread>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"

namespace rankmesh::test {
namespace {

TEST(Unwinder, AThreadThatKeepsTakingTheUnwindersLocksGoesOn) {
  on_processes(1, [](int /*rank*/) {
    std::promise<pid_t> started;
    const std::jthread busy([&](const std::stop_token& stop) {
      started.set_value(detail::this_thread_id());
      while (!stop.stop_requested()) {
        dl_iterate_phdr([](dl_phdr_info*, std::size_t, void*) { return 0; }, nullptr);
        EXPECT_THROW(std::ignore = std::string().at(1), std::out_of_range);
      }
    });
    const pid_t thread = started.get_future().get();
    for (int found = 0; found < 20;) found += detail::return_addresses_of(thread).empty() ? 0 : 1;
  });
}

TEST(Unwinder, AThreadThatBlocksTheSignalGivesNothingAndHoldsUpNoOther) {
  on_processes(1, [](int /*rank*/) {
    std::promise<pid_t> started;
    std::promise<void> asked;
    const std::jthread deaf([&] {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      started.set_value(detail::this_thread_id());
      asked.get_future().wait();
    });
    EXPECT_THAT(detail::return_addresses_of(started.get_future().get()), testing::IsEmpty());
    EXPECT_THAT(detail::return_addresses_of(detail::this_thread_id()),
                testing::Not(testing::IsEmpty()));
    asked.set_value();
  });
}

}  // namespace
}  // namespace rankmesh::test
