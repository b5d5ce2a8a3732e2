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

/// A rank's standing in one generation of a running job: it answers its peers, and leaves without
/// harming them.
class ControlPlane final : public Peers {
 public:
  /// `job` must outlive stop_answering().
  ControlPlane(const JoinedJob& joined, const RankAssignment& assignment,
               const std::shared_ptr<const JobLayout>& layout, const Job& job,
               const RuntimeSpec& runtime, std::function<RankReport()> own_report);
  ~ControlPlane() override { stop_answering(); }

  /// Starts to answer the peers. `on_failure`, if set, runs whenever some rank of the job has run
  /// into a failure and asks why.
  void start(std::function<void()> on_failure);

  Verdict investigate(std::int64_t call) override;
  void request_news() override;
  void announce_gpu_failure() override;
  std::optional<RankStatus> last_status(GlobalRank rank) override;
  void begin_closing() override { closing_ = true; }
  void wait_until_all_close(const Deadline& deadline) override;
  /// The rank that hosts the store stays while its peers are alive and have not left. Once one is
  /// found dead or frozen it stays for one more timeout at most, and after a `failure` for seconds.
  /// Of joined jobs either may go on for ever, so no rank waits for another's closing.
  void leave(bool failure);
  void stop_answering();

  JobReport status() { return status_->report(/*with_mesh=*/false); }

  const std::shared_ptr<Endpoint> endpoint;
  const std::shared_ptr<ConnectBarrier> connect_barrier;
  const std::optional<GlobalRank> store_host;

 private:
  void react_to_failure();
  void receive_news(const Job& job, const std::string& result);
  void wait_until_all_leave(bool failure);

  StoreClient departures_;  // the status with which each rank left, and their count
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
