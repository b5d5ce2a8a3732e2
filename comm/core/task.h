#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <c10/util/FunctionRef.h>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/comm/core/primitive.h"

namespace rankmesh::detail {

class Record;

/// Starts several sends and receives at once, and returns a function that waits for all of them.
using StartTransfers = std::function<std::function<void()>(std::vector<Primitive>)>;

/// Collects the primitives that an algorithm wants to run on the device. They are launched together
/// once the algorithm has returned.
class DeviceSteps {
 public:
  virtual void add(Primitive&& primitive) = 0;
  /// Enqueues `step` behind the last primitive, or runs it at once if there has been no primitive.
  virtual void then(std::function<void()>&& step) = 0;

 protected:
  ~DeviceSteps() = default;
};

/// Runs the primitives of an operation's algorithm on a group. A primitive on the CPU goes to
/// `run_at_once`, and is done when run() returns. One on the device is only collected by `device`.
/// If there is no `device`, every primitive goes to `run_at_once`.
class PrimitiveRunner {
 public:
  PrimitiveRunner(const GroupInfo& group, c10::function_ref<void(Primitive&)> run_at_once,
                  DeviceSteps* device = nullptr)
      : group_(group), run_at_once_(run_at_once), device_(device) {}

  [[nodiscard]] const GroupInfo& group() const { return group_; }

  void run(Primitive primitive) {
    const bool alone = group_.size() == 1;
    if (!alone && device_ != nullptr && primitive.on_device())
      return device_->add(std::move(primitive));
    primitive.flatten();
    if (alone) return primitive.run_alone();
    run_at_once_(primitive);
  }
  /// Runs `step` after the primitives so far. Any code that reads a primitive's output on the
  /// device must go here, since that output does not exist yet when run() returns.
  void then(std::function<void()> step) {
    if (device_ != nullptr) return device_->then(std::move(step));
    step();
  }

  /// It is set only for a collective on the CPU. These transfers use the whole group's
  /// communicator, and not links.
  StartTransfers start_transfers;

 private:
  const GroupInfo& group_;
  c10::function_ref<void(Primitive&)> run_at_once_;
  DeviceSteps* device_;
};

/// A call, and the algorithm that carries it out. The algorithm runs once and returns the call's
/// result. The tensors in that result may be filled only later, by steps that it gave to then().
struct Task {
  Call call;
  std::function<Result(PrimitiveRunner&)> algorithm;
  std::shared_ptr<Record> record;  ///< The group sets it when the task starts.
};

/// Tasks that must all have started before any of them is waited for, and the result of the whole.
struct Batch {
  std::vector<Task> tasks;
  Result result;
};

}  // namespace rankmesh::detail
