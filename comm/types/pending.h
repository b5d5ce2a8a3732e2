#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>
#include <variant>

#include <c10/util/SmallVector.h>

#include "rankmesh/comm/types/options.h"
#include "rankmesh/comm/types/value.h"

namespace rankmesh {
namespace detail {

/// What an operation gives.
using Result = std::variant<std::monostate, at::Tensor, Tensors, TensorDict, Value>;

using SpentTensors = c10::SmallVector<at::Tensor, 4>;

/// A started call, whatever its result's type. Thread-safe.
class Completion : public std::enable_shared_from_this<Completion> {
 public:
  virtual ~Completion() = default;
  virtual const Result& wait() = 0;
  /// Says that the caller is about to wait for this call, though perhaps for others first.
  virtual void note_awaited() {}
  /// The same as wait() if that can be done without waiting for a peer or throwing, and otherwise
  /// null. The tensors that the call need not keep any longer are moved to `spent`.
  virtual const Result* try_wait(SpentTensors& /*spent*/) { return nullptr; }
  /// Blocks until work on a device is done or has failed. It is wait() that throws.
  virtual void synchronize() {}
  /// The same, but work on a device times out after `limit`, if that comes before its deadline.
  virtual void synchronize_within(std::chrono::milliseconds /*limit*/) {}
  virtual bool ready() = 0;
  /// How long a device took for it, once it is done and if it was timed.
  virtual std::optional<std::chrono::nanoseconds> duration() { return std::nullopt; }
  /// Calls `callback` on some thread, once wait() would not block the host. For work on a device,
  /// the stream that it runs on is then current.
  virtual void when_waitable(const std::function<void()>& /*callback*/) {
    throw std::logic_error("a remote call takes no callbacks");
  }
  /// Calls `callback` on some thread once the call is over, on a device too, with its error if any.
  virtual void when_over(std::function<void(const std::exception_ptr&)> callback);
};

inline void Completion::when_over(std::function<void(const std::exception_ptr&)> callback) {
  when_waitable([self = shared_from_this(), callback = std::move(callback)] {
    try {
      self->wait();
    } catch (const std::exception&) {
      return callback(std::current_exception());
    }
    callback(nullptr);
  });
}

template <typename T>
T unwrap(const Result& result) {
  if constexpr (!std::is_void_v<T>) return std::get<T>(result);
}

}  // namespace detail

/// An operation in progress. It keeps its tensors alive, and they must not be touched until wait()
/// returns. Dropping it is safe: the operation still runs to its end.
template <typename T>
class Pending {
 public:
  using Unwrap = T (*)(const detail::Result&);

  explicit Pending(std::shared_ptr<detail::Completion> completion,
                   Unwrap unwrap = detail::unwrap<T>)
      : completion_(std::move(completion)), unwrap_(unwrap) {}

  /// Returns the result or throws the failure, as often as it is called. For CUDA tensors it orders
  /// the current stream after the operation, and does not block the host.
  T wait() const { return unwrap_(completion_->wait()); }

  /// Like wait(), but blocks the host until a CUDA operation is done, so that a timeout is thrown.
  T synchronize() const {
    completion_->synchronize();
    return wait();
  }

  /// Whether the operation has finished or failed. Call wait() before using its tensors.
  [[nodiscard]] bool ready() const { return completion_->ready(); }

  // For bindings, which need not prepare for an interrupt where the wait is for no peer.
  [[nodiscard]] const detail::Result* try_wait(detail::SpentTensors& spent) const {
    return completion_->try_wait(spent);
  }
  [[nodiscard]] T unwrap(const detail::Result& result) const { return unwrap_(result); }

 private:
  std::shared_ptr<detail::Completion> completion_;
  Unwrap unwrap_;
};

}  // namespace rankmesh
