#pragma once

#include <memory>

#include "rankmesh/comm/group.h"
#include "rankmesh/python/native/blocking.h"

namespace rankmesh::python {

/// Converts a result as pybind11 does.
struct Cast {
  template <typename T>
  py::object operator()(const T& result) const {
    return py::cast(result);
  }
};

/// Runs `call`, and converts its result for Python with `convert`. No result becomes None.
template <typename Call, typename Convert>
py::object converted(const Call& call, Convert convert) {
  if constexpr (std::is_void_v<decltype(call())>) {
    call();
    return py::none();
  } else {
    return convert(call());
  }
}

/// Like converted(), for a call that may block on `group`. See blocking().
template <typename Call, typename Convert>
py::object result_of(const Group& group, const Call& call, Convert convert) {
  return converted([&] { return blocking(group, call); }, convert);
}

/// A Pending<T> with its type erased. Call its methods with the GIL.
class AnyPending {
 public:
  virtual ~AnyPending() = default;
  virtual py::object wait() = 0;
  virtual py::object synchronize() = 0;
  virtual bool ready() = 0;
};

/// Wraps `pending` in a new rankmesh.Pending.
py::object python_pending(std::unique_ptr<AnyPending> pending);

/// Returns a rankmesh.Pending for a call on `group`, whose result is converted with `convert`.
template <typename T, typename Convert = Cast>
py::object pending_of(const Group& group, Pending<T> pending, Convert convert = {}) {
  class Typed final : public AnyPending {
   public:
    Typed(Group group, Pending<T>&& pending, Convert convert)
        : group_(std::move(group)), pending_(std::move(pending)), convert_(convert) {}

    py::object wait() override {
      const detail::Result* result = nullptr;
      // Freeing a tensor takes the GIL, so these are freed once it is held again.
      detail::SpentTensors spent;
      {
        const WithoutGil released;  // Any CUDA call can block while CUDA's queue is full.
        result = pending_.try_wait(spent);
      }
      if (result != nullptr) return converted([&] { return pending_.unwrap(*result); }, convert_);
      return result_of(group_, [&] { return pending_.wait(); }, convert_);
    }
    py::object synchronize() override {
      return result_of(group_, [&] { return pending_.synchronize(); }, convert_);
    }
    bool ready() override {
      const WithoutGil released;
      return pending_.ready();
    }

   private:
    Group group_;
    Pending<T> pending_;
    std::decay_t<Convert> convert_;
  };
  return python_pending(std::make_unique<Typed>(group, std::move(pending), convert));
}

}  // namespace rankmesh::python
