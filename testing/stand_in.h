#pragma once

#include <any>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "rankmesh/comm/core/group_impl.h"

namespace rankmesh::detail {

/// A group without peers. Every call is done by the time it has started.
class StandIn : public GroupImpl {
 public:
  StandIn(GroupInfo info, Duration timeout) : GroupImpl(std::move(info)), timeout_(timeout) {}

  std::shared_ptr<Completion> start(Task task) final;
  std::shared_ptr<Completion> start(Batch batch) final;
  void serve(const std::string& function, Handler handler, const ServeOptions& options) override;
  std::shared_ptr<Completion> call(Request request) final;

  std::shared_ptr<GroupImpl> shadow() override { return shared_from_this(); }
  std::shared_ptr<Communicator> connect(std::optional<int> /*peer*/) override { return nullptr; }
  bool is_initialized() override { return true; }
  void set_timeout(Duration timeout) override { timeout_ = timeout; }
  Duration timeout() override { return timeout_; }
  void abort() override { aborted_ = true; }
  c10::intrusive_ptr<c10d::Store> store() override;
  std::shared_ptr<GroupImpl> split(const std::shared_ptr<const void>& request,
                                   const std::vector<int>& members, Duration timeout) override;

 protected:
  virtual std::any perform(const Task& task) = 0;
  virtual Value perform(const Request& request) = 0;

  /// The result if every member passed what this rank did. A receive gives zeros. Nothing, if even
  /// the result's shape is known only to a peer.
  std::optional<std::any> mirror(const Task& task);
  /// What this rank's own function of that name returns.
  Value call_own(const Request& request);
  /// `arrived`, as the result of a call that receives something.
  static std::any as_result(const Call& call, const Value& arrived);

 private:
  void admit(const Call& call) const;

  std::atomic<Duration> timeout_;
  std::atomic<bool> aborted_ = false;
  std::mutex mutex_;
  std::map<std::string, Handler> served_;
};

}  // namespace rankmesh::detail
