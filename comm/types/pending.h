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

/// The result of any operation.
using Result = std::variant<std::monostate, at::Tensor, Tensors, TensorDict, Value>;

/// Tensors that a call no longer needs. They are handed to the caller so that it can choose where
/// to free them, since freeing a tensor may need Python's lock.
using SpentTensors = c10::SmallVector<at::Tensor, 4>;

/// A call that has started, whatever the type of its result. Any thread may call its methods.
class Completion : public std::enable_shared_from_this<Completion> {
 public:
  virtual ~Completion() = default;
  /// Waits as Pending::wait() does, and returns the result or throws the call's error.
  virtual const Result& wait() = 0;
  /// Tells the call that the program is about to wait for it, though perhaps for other calls first.
  virtual void note_awaited() {}
  /// Does what wait() does, if that would neither wait for a peer nor throw, and otherwise returns
  /// null. It moves the tensors that the call no longer needs into `spent`.
  virtual const Result* try_wait(SpentTensors& /*spent*/) { return nullptr; }
  /// Blocks until the call's work on a device has finished or failed. The error is thrown by
  /// wait(), and not here.
  virtual void synchronize() {}
  /// Works like synchronize(), but the work times out after `limit` if that comes before its own
  /// deadline.
  virtual void synchronize_within(std::chrono::milliseconds /*limit*/) {}
  /// Returns whether the call has finished or failed, without blocking.
  virtual bool ready() = 0;
  /// Returns how long the device took, if the call has finished and was timed.
  virtual std::optional<std::chrono::nanoseconds> duration() { return std::nullopt; }
  /// Calls `callback`, on any thread, once wait() would no longer block the host. For work on a
  /// device, the stream of that work is current during the callback.
  virtual void when_waitable(const std::function<void()>& /*callback*/) {
    throw std::logic_error("a remote call takes no callbacks");
  }
  /// Calls `callback`, on any thread, once the call has ended, including its work on a device. The
  /// callback gets the call's error, or null if it succeeded.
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

/// An operation that has started, and whose result will be a T. Any thread may call its methods.
///
/// It keeps the operation's tensors alive, and the program must not touch them until wait() has
/// returned. Destroying a Pending is safe, and the operation still runs to its end.
template <typename T>
class Pending {
 public:
  using Unwrap = T (*)(const detail::Result&);

  explicit Pending(std::shared_ptr<detail::Completion> completion,
                   Unwrap unwrap = detail::unwrap<T>)
      : completion_(std::move(completion)), unwrap_(unwrap) {}

  /// Waits for the operation, and returns its result or throws its error. It may be called any
  /// number of times. For CUDA tensors it does not block the host, but makes the current stream
  /// wait for the operation.
  T wait() const { return unwrap_(completion_->wait()); }

  /// Works like wait(), but also blocks the host until a CUDA operation has finished, so that a
  /// timeout is thrown from this call.
  T synchronize() const {
    completion_->synchronize();
    return wait();
  }

  /// Returns whether the operation has finished or failed. Even then, call wait() before using its
  /// tensors.
  [[nodiscard]] bool ready() const { return completion_->ready(); }

  /// For language bindings, which use this and unwrap() to avoid preparing for an interrupt when
  /// the call need not wait for a peer. See Completion::try_wait().
  [[nodiscard]] const detail::Result* try_wait(detail::SpentTensors& spent) const {
    return completion_->try_wait(spent);
  }
  [[nodiscard]] T unwrap(const detail::Result& result) const { return unwrap_(result); }

 private:
  std::shared_ptr<detail::Completion> completion_;
  Unwrap unwrap_;
};

}  // namespace rankmesh
