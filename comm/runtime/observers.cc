#include "rankmesh/comm/runtime/observers.h"

#include <utility>

#include "rankmesh/control/thread.h"

namespace rankmesh::detail {

void Observers::set_completion_hook(std::function<void(const Record&)> hook) {
  auto shared = std::make_shared<const decltype(hook)>(std::move(hook));
  const std::scoped_lock lock(mutex_);
  completion_hook_.swap(shared);
  has_completion_hook_ = true;
}

void Observers::set_failure_hook(std::int64_t id, std::function<void()> hook) {
  auto shared = std::make_shared<const decltype(hook)>(std::move(hook));
  const std::scoped_lock lock(mutex_);
  failure_hooks_[id].swap(shared);
}

void Observers::tell_of_completion(const Record& call) {
  if (!has_completion_hook_) return;
  std::unique_lock lock(mutex_);
  const auto hook = completion_hook_;
  lock.unlock();
  run_reporting([&] { (*hook)(call); });
}

void Observers::tell_of_failure() {
  std::unique_lock lock(mutex_);
  const auto hooks = failure_hooks_;
  lock.unlock();
  for (const auto& [id, hook] : hooks) {
    if (*hook) run_reporting(*hook);
  }
}

}  // namespace rankmesh::detail
