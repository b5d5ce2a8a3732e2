#include "rankmesh/groups/live_membership.h"

#include <utility>

#include "rankmesh/comm/runtime/verdict/status_encoding.h"
#include "rankmesh/groups/bootstrap/status_address.h"
#include "rankmesh/groups/status/announcement.h"

namespace rankmesh::detail {

LiveMembership::LiveMembership(JoinedJob joined, const Plan& plan, std::shared_ptr<Job> job,
                               JobBackends backends, std::function<RankReport()> own_report)
    : Membership(
          {plan.spec(), joined.sites,
           RankAssignment::first(plan.world_size(), plan.process_count(), joined.store_host)},
          joined.self.rank),
      joined_(std::move(joined)),
      job_(std::move(job)),
      backends_(std::move(backends)),
      own_report_(std::move(own_report)),
      store_keeper_(joined_, config),
      end_watch_(joined_.endpoint, std::move(joined_.host_records), config),
      paxos_query_(joined_.endpoint, "motion", [this](const std::string& message) {
        return encode(acceptor.answer(decode<PaxosMessage>(message)));
      }) {
  job_->store = joined_.keys.under("user");
  if (acceptor.process == 0 && !joined_.is_joint && joined_.store.port != 0 &&
      process_environment(kAnnounceVariable))
    announce({joined_.store.route_to, joined_.store.port});
  end_watch_.follow(config.first);
  joined_.endpoint->start();
  end_watch_.wait_until_watched();
}

LiveMembership::~LiveMembership() {
  joined_.endpoint->stop();
  alarms_.stop();
}

RankAssignment LiveMembership::decide(const RegroupRequest& request) {
  RegroupRequest with_offer = request;
  store_keeper_.offer(with_offer.intent);
  return Membership::decide(with_offer);
}

Generation LiveMembership::enter(const RankAssignment& assignment,
                                 const std::shared_ptr<const Layout>& layout, at::Device device) {
  open_control(assignment, layout);
  const std::shared_ptr<ControlPlane> plane = control();
  job_->rpc->attach(plane->endpoint);
  const GroupInfo world = whole_job(layout, GlobalRank(plane->endpoint->rank()), device);
  // Dumps are named by rank, so those of joined jobs would replace each job's own.
  if (!joined_.is_joint) on_failure_ = backends_.dumps_on_failure(world, job_->recorder);
  const Placement placement = config.placement_of(assignment);
  Generation generation =
      backends_.start(*job_, {.world = world,
                              .timeout = config.spec.runtime.timeout,
                              .addresses = &plane->endpoint->addresses(),
                              .watchdog = job_->watchdog,
                              .discovery = PeerDiscovery{plane->connect_barrier, joined_.keys},
                              .launcher_ranks = placement.launcher_ranks.value_or(world.ranks),
                              .nodes = placement.nodes});
  generation.number = assignment.generation;
  generation.peers = plane;
  return generation;
}

void LiveMembership::begin() {
  control()->start(on_failure_);
}

void LiveMembership::leave(bool failure) {
  acceptor.leave();
  const RankAssignment last = acceptor.view().in_force;
  // A spare that answers has read all that it needs from the store.
  if (joined_.store.hosted_here && !last.spares.empty())
    run_reporting(
        [&] { network().ask({last.spares.begin(), last.spares.end()}, {.in_force = last}); });
  if (const auto plane = control()) {
    last.rank_of(acceptor.process) ? plane->leave(failure) : plane->stop_answering();
  }
  joined_.shared_secret = Descriptor();
  beacon_.reset();
  joined_.endpoint->stop();
  alarms_.stop();
  end_watch_.close();
  joined_.store.client.close();
  joined_.store.keep_alive.reset();
}

std::optional<JobReport> LiveMembership::status() {
  return control()->status();
}

void LiveMembership::abandon() {
  const RankAssignment& first = config.first;
  if (!control() && first.rank_of(acceptor.process)) {
    run_reporting(
        [&] { open_control(first, std::make_shared<Layout>(first.world_size(), std::nullopt)); });
  }
  if (const auto plane = control()) plane->start({});
  leave(/*failure=*/true);
}

PaxosNetwork LiveMembership::network() {
  const auto ask = [this](const std::set<int>& processes, const PaxosMessage& message) {
    VoteTally poll;
    for (const auto& [process, reply] :
         paxos_query_.ask({processes.begin(), processes.end()}, encode(message))) {
      if (reply.state == PeerState::kAnswers) {
        poll.votes[process] = decode<Vote>(reply.body);
      } else {
        poll.absent[process] = reply.state;
      }
    }
    return poll;
  };
  return {.ask = ask,
          .silence_limit = joined_.endpoint->silence_limit(),
          .ask_who_ended = std::bind_front(&EndWatch::ask_who_ended, &end_watch_)};
}

// Releasing a GPU's kernels takes too long for the event loop.
void LiveMembership::on_alarm() {
  alarms_.post([this] {
    end_watch_.follow(acceptor.view().in_force);
    tell_listener();
  });
}

// The new plane comes first, so that a straggler is told why the old one is gone.
void LiveMembership::open_control(const RankAssignment& assignment,
                                  const std::shared_ptr<const Layout>& layout) {
  store_keeper_.follow(assignment);
  const auto plane = std::make_shared<ControlPlane>(joined_, assignment, layout, *job_,
                                                    config.spec.runtime, own_report_);
  if (const auto last = control()) last->stop_answering();
  {
    const std::scoped_lock lock(control_mutex_);
    control_ = plane;
  }
  joined_.store.client.set_host(plane->store_host);
  beacon_.reset();
  try {
    beacon_ = publish_status_address(joined_, assignment.processes(), plane->endpoint->addresses(),
                                     Deadline(plane->endpoint->silence_limit()));
  } catch (const CommunicationError&) {  // NOLINT(bugprone-empty-catch)
    // The store is lost, which the first group to connect will say.
  }
  joined_.store.client.release_thread();
}

std::shared_ptr<ControlPlane> LiveMembership::control() {
  const std::scoped_lock lock(control_mutex_);
  return control_;
}

}  // namespace rankmesh::detail
