// Times `placement: pack`, from the ranks' host names to a checked plan, for a job whose launcher
// has scattered the ranks over the nodes at random.

#include <algorithm>
#include <random>

#include <fmt/format.h>

#include "rankmesh/bench/samples.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::bench {

Samples packing_of(int world_size) {
  std::vector<int> seats = Ranks::range(0, world_size).to_vector();
  std::ranges::shuffle(seats, std::mt19937(0));
  std::vector<std::string> hosts;
  std::vector<std::string> domains;
  for (const int seat : seats) {
    hosts.push_back(fmt::format("node{}", seat / 4));
    domains.push_back(fmt::format("rack{}", seat / 64));
  }
  Samples samples;
  for (const auto& [name, groups] :
       {std::pair{"fast axes", "tp: {within: node}, tp_ep: {within: domain}"},
        std::pair{"slow axes", "pp: {within: node}, mp: {within: domain}"}}) {
    const Spec spec = parse_spec(fmt::format(
        "{{mesh: {{tp: 4, ep: 16, pp: 2}}, groups: {{{}}}, cluster: {{placement: pack}}}}",
        groups));
    for (int turn = 0; turn < 5; ++turn) {
      samples[name].push_back(seconds_of(
          [&] { Plan(spec, Plan(spec, world_size).pack(Placement::from_hosts(hosts, domains))); }));
    }
  }
  return samples;
}

}  // namespace rankmesh::bench
