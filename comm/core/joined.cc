#include "rankmesh/comm/core/joined.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <ranges>
#include <utility>

#include "rankmesh/comm/types/errors.h"

namespace rankmesh::detail {
namespace {

class Joined final : public Completion {
 public:
  Joined(std::vector<std::shared_ptr<Completion>> parts, Result result, std::exception_ptr error)
      : parts_(std::move(parts)), result_(std::move(result)), error_(std::move(error)) {}

  const Result& wait() override {
    note_awaited();
    std::exception_ptr cause = error_;
    std::exception_ptr consequence;
    for (const auto& part : parts_) {
      try {
        part->wait();
      } catch (const AbortedError&) {
        consequence = std::current_exception();
      } catch (const Error&) {
        if (!cause) cause = std::current_exception();
      }
    }
    if (cause || consequence) std::rethrow_exception(cause ? cause : consequence);
    return result_;
  }

  void note_awaited() override {
    for (const auto& part : parts_) part->note_awaited();
  }

  const Result* try_wait(SpentTensors& spent) override {
    const auto is_over = [&](const auto& part) { return part->try_wait(spent) != nullptr; };
    return !error_ && std::ranges::all_of(parts_, is_over) ? &result_ : nullptr;
  }

  void synchronize() override {
    for (const auto& part : parts_) part->synchronize();
  }

  void synchronize_within(std::chrono::milliseconds limit) override {
    for (const auto& part : parts_) part->synchronize_within(limit);
  }

  bool ready() override { return std::ranges::all_of(parts_, &Completion::ready); }

  void when_waitable(const std::function<void()>& callback) override {
    if (parts_.empty()) return callback();
    const auto left = std::make_shared<std::atomic<std::size_t>>(parts_.size());
    const auto count_down = [left, callback] {
      if (--*left == 0) callback();
    };
    for (const auto& part : parts_) part->when_waitable(count_down);
  }

  void when_over(std::function<void(const std::exception_ptr&)> callback) override {
    // Each part is asked once the one before it is over, and the callback gets the first error.
    for (const auto& part : std::views::reverse(parts_)) {
      callback = [part, rest = std::move(callback)](const std::exception_ptr& earlier) {
        part->when_over([=](const std::exception_ptr& own) { rest(earlier ? earlier : own); });
      };
    }
    callback(nullptr);
  }

 private:
  std::vector<std::shared_ptr<Completion>> parts_;
  Result result_;
  std::exception_ptr error_;
};

}  // namespace

std::shared_ptr<Completion> join(std::vector<std::shared_ptr<Completion>> parts, Result result,
                                 std::exception_ptr error) {
  return std::make_shared<Joined>(std::move(parts), std::move(result), std::move(error));
}

}  // namespace rankmesh::detail
