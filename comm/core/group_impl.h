#pragma once

#include <any>
#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/pending.h"
#include "rankmesh/comm/trace.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace rankmesh::detail {

class Communicator;

/// What stands behind a Group. The methods mean what Group's do.
class GroupImpl : public GroupInfo, public std::enable_shared_from_this<GroupImpl> {
 public:
  explicit GroupImpl(GroupInfo info) : GroupInfo(std::move(info)) {}
  virtual ~GroupImpl() = default;

  virtual std::shared_ptr<Completion> start(Task task) = 0;
  virtual std::shared_ptr<Completion> start(Batch batch) = 0;
  virtual std::any run(Task task) { return start(std::move(task))->wait(); }
  virtual std::any run(Batch batch) { return start(std::move(batch))->wait(); }

  /// An empty handler ends the service.
  virtual void serve(const std::string& function, Handler handler, const ServeOptions& options) = 0;
  /// The completion's result is a Value.
  virtual std::shared_ptr<Completion> call(Request request) = 0;

  virtual std::shared_ptr<GroupImpl> shadow() = 0;
  /// Connects the group, or its link to `peer`. Returns null where there is nothing to connect.
  virtual std::shared_ptr<Communicator> connect(std::optional<int> peer) = 0;
  virtual bool is_initialized() = 0;
  virtual void set_timeout(Duration timeout) = 0;
  virtual Duration timeout() = 0;
  virtual void abort() = 0;

  virtual std::vector<TraceEntry> trace() { return {}; }
  virtual void reset_trace() {}

  // For torch().

  /// Why the group can no longer be used, if it cannot. The caller is not taken to have been told.
  virtual std::exception_ptr failure() { return nullptr; }
  /// A part of the job's store that is the group's own. Null where the ranks share none.
  virtual c10::intrusive_ptr<c10d::Store> store() = 0;
  /// See Communicator::in_front_of.
  virtual c10d::Backend* device_backend(c10d::Backend& /*front*/) { return nullptr; }
  /// A new group of these members, or null on the others. Every member of this one calls it. The
  /// last `request`, repeated, gets the same answer.
  virtual std::shared_ptr<GroupImpl> split(const std::shared_ptr<const void>& request,
                                           const std::vector<int>& members, Duration timeout) = 0;
  /// Closes a group that split() made. Any other lasts as long as its collection.
  virtual void release() {}

  std::atomic<RuntimeSpec::Checks> checks;
  std::atomic<bool> timing = false;

  /// Where Group::torch() keeps its one c10d::ProcessGroup, whose header is too heavy for this one.
  std::once_flag torch_once;
  std::shared_ptr<void> torch_group;
};

}  // namespace rankmesh::detail
