#include "rankmesh/comm/runtime/callbacks.h"

#include <future>
#include <memory>
#include <utility>

#include <c10/util/ScopeExit.h>

namespace rankmesh::detail {
namespace {

/// Setting this releases the queue that has paused for this thread's callback.
thread_local std::promise<void>* go_on = nullptr;

}  // namespace

void Callbacks::run(std::vector<std::function<void()>> callbacks) {
  constexpr Duration kLongestHold = std::chrono::seconds(1);
  const auto promise = std::make_shared<std::promise<void>>();
  const std::future<void> released = promise->get_future();
  threads_.post([promise, signals = programs_signals_, callbacks = std::move(callbacks)] {
    signals.adopt();
    go_on = promise.get();
    const auto release = c10::make_scope_exit(&note_call);
    for (const auto& callback : callbacks) callback();
  });
  released.wait_for(kLongestHold);
}

void Callbacks::note_call() {
  if (go_on != nullptr) std::exchange(go_on, nullptr)->set_value();
}

}  // namespace rankmesh::detail
