#include "rankmesh/comm/torch/work.h"

#include <mutex>
#include <thread>
#include <utility>

#include <ATen/ops/stack.h>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <torch/version.h>

#include "rankmesh/control/deadline.h"
#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

class TorchWork final : public c10d::Work {
 public:
  TorchWork(std::shared_ptr<Completion> completion, WorkDetails&& details)
      : Work(/*rank=*/-1, details.type),
        completion_(std::move(completion)),
        details_(std::move(details)) {}

  bool isCompleted() override { return completion_->ready(); }
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override try {
    if (completion_->ready()) completion_->wait();
    return nullptr;
  } catch (const Error&) {
    return std::current_exception();
  }
  std::uint64_t getSequencenumber() const override { return details_.sequence; }
  int sourceRank() const override {
    if (!details_.source) throw ArgumentError("only a receive has a source rank");
    return *details_.source != kAnyPeer ? *details_.source
                                        : from_value<int>(std::get<Value>(completion_->wait()));
  }
  Tensors result() override { return at::TensorList(details_.outputs).vec(); }
  void synchronize() override { completion_->wait(); }
  /// For work on a GPU, the base class would launch a kernel that spins until the work is done.
  void blockCurrentStream() override {
    if (details_.outputs.empty() || details_.outputs[0].is_cpu()) return Work::blockCurrentStream();
    completion_->wait();
  }
  float getDuration() const override {
    const auto duration = completion_->duration();
    if (!duration)
      throw ArgumentError("only GPU work that has finished while timing was on has a duration");
    return std::chrono::duration<float, std::milli>(*duration).count();
  }
#if TORCH_VERSION_MINOR >= 16
  bool hasFutureResult() const override { return true; }
#endif

  /// As with c10d's backends, a wait with a timeout blocks the host. If that timeout expires on the
  /// CPU, the call goes on and can be waited for again. On a device, it fails the group.
  bool wait(Duration timeout) override {
    if (timeout != kNoTimeout) block_for(std::min(timeout, kMaxTimeout));
    completion_->wait();
    return true;
  }

  /// On a device the future completes at once, and waiting for it orders the waiter's stream behind
  /// the work.
  FuturePtr getFuture() override {
    std::call_once(future_once_, [&] {
      std::vector<at::Device> devices;
      if (!details_.outputs.empty() && !details_.outputs[0].is_cpu())
        devices.push_back(details_.outputs[0].device());
      future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
      completion_->when_waitable([future = future_, completion = completion_, details = details_] {
        try {
          completion->wait();
        } catch (const Error&) {
          return future->setError(std::current_exception());
        }
        future->markCompleted(details.stacks ? Tensors{at::stack(details.outputs)}
                                             : at::TensorList(details.outputs).vec());
      });
    });
    return future_;
  }

  FuturePtr getFutureResult() override {
    std::call_once(result_once_, [&] {
      result_ = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
      completion_->when_over([future = result_](const std::exception_ptr& error) {
        using enum c10d::WorkResult;
        const auto result = !error ? SUCCESS : is_timeout(error) ? TIMEOUT : COMM_ERROR;
        future->markCompleted(static_cast<std::int64_t>(result));
      });
    });
    return result_;
  }

 private:
  void block_for(Duration timeout) {
    const Deadline deadline(timeout);
    completion_->synchronize_within(timeout);
    while (!isCompleted()) {
      if (deadline.expired())
        throw TimeoutError("the operation did not finish within " + format_duration(timeout));
      std::this_thread::sleep_for(Duration(1));
    }
  }

  std::shared_ptr<Completion> completion_;
  WorkDetails details_;
  std::once_flag future_once_;
  FuturePtr future_;
  std::once_flag result_once_;
  FuturePtr result_;
};

}  // namespace

c10::intrusive_ptr<c10d::Work> torch_work(std::shared_ptr<Completion> completion,
                                          WorkDetails&& details) {
  return c10::make_intrusive<TorchWork>(std::move(completion), std::move(details));
}

}  // namespace rankmesh::detail
