#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <c10/util/FunctionRef.h>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/comm/core/primitive.h"

namespace rankmesh::detail {

class Record;

/// Starts sends and receives that make progress together, and returns what waits for them all.
using StartTransfers = std::function<std::function<void()>(std::vector<Primitive>)>;

/// Collects what an algorithm asks of the device. It starts together once the algorithm returns.
class DeviceSteps {
 public:
  virtual void add(Primitive&& primitive) = 0;
  /// Runs `step` behind the last primitive, or at once if there has been none.
  virtual void then(std::function<void()>&& step) = 0;

 protected:
  ~DeviceSteps() = default;
};

/// The group, as an operation's algorithm sees it. It runs primitives on the CPU at once, and hands
/// those on the device to `device`. Without that, `run_at_once` gets them all.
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
  /// Runs `step` after the primitives so far. Whatever reads their output on the device goes here.
  void then(std::function<void()> step) {
    if (device_ != nullptr) return device_->then(std::move(step));
    step();
  }

  /// For a collective on the CPU alone. They take the group's own communicator.
  StartTransfers start_transfers;

 private:
  const GroupInfo& group_;
  c10::function_ref<void(Primitive&)> run_at_once_;
  DeviceSteps* device_;
};

/// A call and how to carry it out. The algorithm runs once, and returns its result, whose tensors
/// may be filled later by the steps that it left with the wire.
struct Task {
  Call call;
  std::function<Result(PrimitiveRunner&)> algorithm;
  std::shared_ptr<Record> record;  ///< once it has been admitted
};

/// Tasks that must all be under way before any is waited for, and the result of the whole.
struct Batch {
  std::vector<Task> tasks;
  Result result;
};

}  // namespace rankmesh::detail
