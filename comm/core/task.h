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

/// The group, as an operation's algorithm sees it. It runs primitives on the CPU at once, and
/// keeps those on the device, which start together once the algorithm has returned.
class Wire {
 public:
  struct Deferred {
    Primitive primitive;
    std::vector<std::function<void()>> steps;
  };

  Wire(const GroupInfo& group, bool checking, c10::function_ref<void(Primitive&)> run_on_cpu)
      : group_(group), checking_(checking), run_on_cpu_(run_on_cpu) {}

  [[nodiscard]] const GroupInfo& group() const { return group_; }
  /// Whether sizes that the caller gave should be compared between ranks all the same.
  [[nodiscard]] bool checking() const { return checking_; }

  void run(Primitive primitive) {
    if (group_.size() == 1) return primitive.run_alone();
    primitive.on_device() ? deferred.push_back({std::move(primitive)}) : run_on_cpu_(primitive);
  }
  /// Runs `step` after the primitives so far. Whatever reads their output on the device goes here.
  void then(std::function<void()> step) {
    deferred.empty() ? step() : deferred.back().steps.push_back(std::move(step));
  }

  /// For a collective on the CPU alone. They take the group's own communicator.
  StartTransfers start_transfers;
  std::vector<Deferred> deferred;

 private:
  const GroupInfo& group_;
  bool checking_;
  c10::function_ref<void(Primitive&)> run_on_cpu_;
};

/// A call and how to carry it out. The algorithm returns the call's result, whose tensors may be
/// filled later by the steps that it left with the wire.
struct Task {
  Call call;
  std::function<Result(Wire&)> algorithm;
  std::shared_ptr<Record> record;  ///< once it has been admitted
};

/// Tasks that must all be under way before any is waited for, and the result of the whole.
struct Batch {
  std::vector<Task> tasks;
  Result result;
};

}  // namespace rankmesh::detail
