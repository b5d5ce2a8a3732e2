#include "rankmesh/groups/end_watch.h"

#include <algorithm>
#include <utility>

namespace rankmesh::detail {

std::set<int> watched_by(int process, const std::set<int>& acceptors) {
  const std::vector<int> ring(acceptors.begin(), acceptors.end());
  const auto size = std::ssize(ring);
  const int arcs = size <= 17 ? 17 : 9;
  const auto own = std::ranges::find(ring, process) - ring.begin();
  std::set<int> watched;
  if (own == size) return watched;
  for (int arc = 1; arc <= arcs / 2; ++arc) {
    const auto distance = ((arc * size) + arcs - 1) / arcs;
    watched.insert({ring[(own + distance) % size], ring[(own + size - distance) % size]});
  }
  watched.erase(process);
  return watched;
}

EndWatch::EndWatch(const std::shared_ptr<Endpoint>& endpoint, HostRecordTable host_records,
                   const JobConfig& config)
    : process_(endpoint->rank()),
      patience_(endpoint->silence_limit()),
      host_records_(std::move(host_records)),
      lifelines_(endpoint, encode(VoteRecord()),
                 std::bind_front(&HostRecordTable::has, &host_records_)),
      who_ended_query_(endpoint, "who ended", [this](const std::string& /*question*/) {
        return encode(ends_known_here());
      }) {
  const Partition& nodes = config.sites.nodes.value();
  on_this_host_ = nodes.members(nodes.of(GlobalRank(process_))).to_vector();
  host_records_.publish(encode(VoteRecord()));
}

void EndWatch::follow(const RankAssignment& assignment) {
  lifelines_.watch(watched_by(process_, assignment.acceptors()));
}

void EndWatch::wait_until_watched() {
  lifelines_.wait_until_mutual(Deadline(patience_));
}

void EndWatch::publish(const VoteRecord& record) {
  const std::string bytes = encode(record);
  host_records_.publish(bytes);
  lifelines_.publish(bytes);
}

std::map<int, VoteRecord> EndWatch::ask_who_ended(std::set<int> witnesses) {
  witnesses.erase(process_);
  std::map<int, VoteRecord> ended = ends_known_here();
  for (const auto& [witness, reply] :
       who_ended_query_.ask({witnesses.begin(), witnesses.end()}, "")) {
    if (reply.state == PeerState::kAnswers)
      ended.merge(decode<std::map<int, VoteRecord>>(reply.body));
  }
  return ended;
}

void EndWatch::close() {
  lifelines_.close();
  host_records_.close();
}

std::map<int, VoteRecord> EndWatch::ends_known_here() {
  std::map<int, VoteRecord> ended;
  for (const auto& [process, record] : lifelines_.ended())
    ended[process] = decode<VoteRecord>(record);
  for (const int process : on_this_host_) {
    if (const auto record = host_records_.record_if_ended(process))
      ended[process] = decode<VoteRecord>(*record);
  }
  return ended;
}

}  // namespace rankmesh::detail
