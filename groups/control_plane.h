#pragma once

#include <atomic>
#include <memory>

#include "rankmesh/comm/runtime/job.h"
#include "rankmesh/comm/runtime/verdict/inquiry.h"
#include "rankmesh/control/connect_barrier.h"
#include "rankmesh/control/work_queue.h"
#include "rankmesh/groups/bootstrap/join.h"
#include "rankmesh/groups/job_layout.h"
#include "rankmesh/groups/recovery/rank_assignment.h"
#include "rankmesh/groups/status/early_warning.h"
#include "rankmesh/groups/status/service.h"

namespace rankmesh::detail {

/// The protocols that a rank runs with its peers during one generation: connect barriers, verdicts,
/// news of failures, status reports and closing. They use the control endpoint, so they keep
/// working while the program is blocked.
///
/// Jobs that join_jobs() has joined end separately, and any of them may run for ever. So their
/// ranks do not wait for one another to close, and write no dumps for a failure in the joint
/// collection.
class ControlPlane final : public Peers {
 public:
  /// `job` must stay alive until stop_answering() has returned. The two functions are those of
  /// StatusService::Context.
  ControlPlane(const JoinedJob& joined, const RankAssignment& assignment,
               const std::shared_ptr<const JobLayout>& layout, const Job& job,
               const RuntimeSpec& runtime, std::function<RankReport()> own_report,
               std::function<void(JobReport&)> complete_report);
  ~ControlPlane() override { stop_answering(); }

  /// Starts answering the peers. If `on_failure` is set, it runs on a background thread whenever a
  /// rank of the job has failed and asks for a verdict.
  void start(std::function<void()> on_failure);

  Verdict investigate(std::int64_t call) override;
  void request_dumps(std::int64_t call) override;
  void request_news() override;
  void announce_gpu_failure() override;
  std::optional<RankStatus> last_status(GlobalRank rank) override;
  void begin_closing() override { closing_ = true; }
  void wait_until_all_close(const Deadline& deadline) override;
  /// Records this rank's final status in the store, and stops answering. The rank that hosts the
  /// store first waits while any peer is alive and has not left. Once a peer is found dead or
  /// frozen, it waits for at most one more timeout. After a `failure` of its own it waits for only
  /// a few seconds.
  void leave(bool failure);
  /// Stops the endpoint without waiting for any peer. It may be called more than once.
  void stop_answering();

  /// Asks every rank what it is doing.
  JobReport status() { return status_->report(/*with_mesh=*/false); }

  const std::shared_ptr<Endpoint> endpoint;
  const std::shared_ptr<ConnectBarrier> connect_barrier;
  /// The rank that hosts the store, unless the store belongs to the launcher or the user.
  const std::optional<GlobalRank> store_host;

 private:
  void react_to_failure();
  void receive_news(const Job& job, const std::string& result);
  void wait_until_all_leave(bool failure);

  StoreClient departures_;  ///< Holds the final status of each rank that has left, and their count.
  bool is_joint_;
  Duration timeout_;
  std::shared_ptr<Recorder> recorder_;
  std::atomic<bool> closing_ = false;
  std::function<void()> on_failure_;
  std::atomic<bool> reaction_is_queued_ = false;
  WorkQueue failure_queue_{"rankmesh-dump"};
  Inquiry::Context inquiry_context_;
  std::shared_ptr<StatusService> status_;
  Inquiry inquiry_;
  std::optional<EarlyWarning> early_warning_;
  Survey closing_survey_;
  std::atomic<bool> has_left_ = false;
  std::atomic<Deadline::Clock::time_point> last_asked_for_news_;
  Survey news_survey_;
};

}  // namespace rankmesh::detail
