#include "rankmesh/groups/live_membership.h"

#include <utility>

#include "rankmesh/comm/runtime/verdict/status_encoding.h"
#include "rankmesh/groups/bootstrap/status_address.h"
#include "rankmesh/groups/status/job_names.h"

namespace rankmesh::detail {

LiveMembership::LiveMembership(JoinedJob joined, const Plan& plan, std::shared_ptr<Job> job,
                               JobBackends backends, std::function<RankReport()> own_report,
                               const std::string& host)
    : Membership(
          {plan.spec(), joined.sites,
           RankAssignment::first(plan.world_size(), plan.process_count(), joined.store_host)},
          joined.self.rank),
      joined_(std::move(joined)),
      job_(std::move(job)),
      backends_(std::move(backends)),
      own_report_(std::move(own_report)),
      store_failover_(joined_, config),
      end_watch_(joined_.endpoint, std::move(joined_.host_records), config),
      paxos_query_(joined_.endpoint, "paxos",
                   [this](const std::string& message) {
                     return encode(acceptor.answer(decode<PaxosMessage>(message)));
                   }),
      spare_query_(joined_.endpoint, host, config.sites) {
  job_->store = joined_.keys.under("user");
  end_watch_.follow(config.first);
  joined_.endpoint->start();
  end_watch_.wait_until_watched();
  if (!config.first.rank_of(acceptor.process)) {
    beacon_ = publish_status_address(joined_, config.first.processes(),
                                     joined_.endpoint->addresses(), Deadline(Duration::zero()));
  }
}

LiveMembership::~LiveMembership() {
  joined_.endpoint->stop();
  alarms_.stop();
}

RankAssignment LiveMembership::decide(const RegroupRequest& request) {
  RegroupRequest with_offer = request;
  store_failover_.offer(with_offer.intent);
  return Membership::decide(with_offer);
}

Generation LiveMembership::enter(const RankAssignment& assignment,
                                 const std::shared_ptr<const JobLayout>& layout,
                                 at::Device device) {
  open_control(assignment, layout);
  const std::shared_ptr<ControlPlane> plane = control_.load();
  job_->rpc->attach(plane->endpoint);
  const GroupInfo world = world_info(layout, GlobalRank(plane->endpoint->rank()), device);
  on_failure_ = backends_.dumps_on_failure(world, job_->recorder);
  const Placement placement = config.placement_of(assignment);
  Generation generation =
      backends_.start(*job_, {.world = world,
                              .timeout = config.spec.runtime.timeout,
                              .addresses = &plane->endpoint->addresses(),
                              .watchdog = job_->watchdog,
                              .discovery = PeerDiscovery{plane->connect_barrier, joined_.keys},
                              .launcher_ranks = placement.launcher_ranks.value_or(world.ranks),
                              .nodes = placement.nodes,
                              .ipc = config.spec.runtime.ipc});
  generation.peers = plane;
  return generation;
}

void LiveMembership::begin() {
  control_.load()->start(on_failure_);
}

void LiveMembership::leave(bool failure) {
  acceptor.leave();
  const RankAssignment last = acceptor.view().in_force;
  // The store ends with this process, so wait for the spares first. One that answers has read all
  // that it needs from the store.
  if (joined_.store.hosted_here && !last.spares.empty())
    run_reporting(
        [&] { network().ask({last.spares.begin(), last.spares.end()}, {.in_force = last}); });
  if (const auto plane = control_.load(); plane && last.rank_of(acceptor.process)) {
    plane->leave(failure);
  } else if (plane) {
    plane->stop_answering();
  }
  joined_.shared_secret = Descriptor();
  beacon_.reset();
  joined_.endpoint->stop();
  alarms_.stop();
  end_watch_.close();
  joined_.store.client.close();
  joined_.store.keep_alive.reset();
}

void LiveMembership::abandon() {
  const RankAssignment& first = config.first;
  if (!control_.load() && first.rank_of(acceptor.process)) {
    run_reporting([&] {
      open_control(first, std::make_shared<JobLayout>(first.world_size(), std::nullopt));
    });
  }
  if (const auto plane = control_.load()) plane->start({});
  leave(/*failure=*/true);
}

PaxosNetwork LiveMembership::network() {
  const auto ask = [this](const std::set<int>& processes, const PaxosMessage& message) {
    VoteTally tally;
    for (const auto& [process, reply] :
         paxos_query_.ask({processes.begin(), processes.end()}, encode(message))) {
      if (reply.state == PeerState::kAnswers) {
        tally.votes[process] = decode<Vote>(reply.body);
      } else {
        tally.absent[process] = reply.state;
      }
    }
    return tally;
  };
  return {.ask = ask,
          .silence_limit = joined_.endpoint->silence_limit(),
          .ask_who_ended = std::bind_front(&EndWatch::ask_who_ended, &end_watch_)};
}

// The listener may release the GPU's kernels, which takes too long to do on the event loop.
void LiveMembership::on_alarm() {
  alarms_.post([this] {
    end_watch_.follow(acceptor.view().in_force);
    tell_listener();
  });
}

// The new control plane is made before the old one stops, so that a rank that is still in the old
// generation is told why that has ended.
void LiveMembership::open_control(const RankAssignment& assignment,
                                  const std::shared_ptr<const JobLayout>& layout) {
  store_failover_.follow(assignment);
  const auto complete_report = [assignment, spares = spare_query_,
                                id = joined_.self.job](JobReport& report) {
    report.generation = assignment.generation;
    report.spares = spares.ask(assignment.spares);
    for (const LocalJob& job : local_jobs(getpid())) {
      if (job.id() != id) report.other_collections.push_back(name_of_job(job));
    }
  };
  const auto plane = std::make_shared<ControlPlane>(
      joined_, assignment, layout, *job_, config.spec.runtime, own_report_, complete_report);
  if (const auto last = control_.load()) last->stop_answering();
  control_ = plane;
  joined_.store.client.set_host(plane->store_host);
  beacon_.reset();
  beacon_ = publish_status_address(joined_, assignment.processes(), plane->endpoint->addresses(),
                                   Deadline(plane->endpoint->silence_limit()));
  joined_.store.client.release_thread();
}

}  // namespace rankmesh::detail
