#include "rankmesh/cli/trace_command.h"

#include <fstream>
#include <iostream>
#include <set>
#include <tuple>

#include <fmt/format.h>

#include "rankmesh/cli/trace_timeline.h"
#include "rankmesh/comm/runtime/verdict/analysis.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {
namespace {

using detail::RankStatus;
using Kind = RankStatus::OpenCall::Kind;

/// Converts a dumped call to what its rank would have reported while it was waiting. `others` is
/// left empty if the group's members are not known.
RankStatus::OpenCall as_open(int rank, const RankDump& dump, const DumpedCall& call) {
  RankStatus::OpenCall open{
      .id = call.id,
      .group = call.group,
      .stream = call.group,
      .peer_stream = call.group,
      .sequence = call.sequence,
      .name = fmt::format("{} {} #{}", call.group, call.operation, call.sequence),
      .signature = call.signature,
      .awaited = true};
  if (!call.peer) {
    // A receive from any source is not numbered with the group's collectives.
    if (call.operation.starts_with("recv"))
      open.stream = open.peer_stream = fmt::format("{} from any {}", call.group, call.tag);
    if (dump.groups.contains(call.group)) open.others = dump.groups.at(call.group);
    return open;
  }
  const bool sends = !call.operation.starts_with("recv");
  open.kind = call.operation == "call" ? Kind::kRemoteCall : Kind::kTransfer;
  const int tag = open.kind == Kind::kRemoteCall ? detail::kRemoteCallTag : call.tag;
  open.stream = fmt::format("{} {} {} {}", call.group, sends ? "to" : "from", *call.peer, tag);
  open.peer_stream = fmt::format("{} {} {} {}", call.group, sends ? "from" : "to", rank, tag);
  open.others = Ranks::range(*call.peer, 1);
  return open;
}

/// A call that failed is treated as still waiting, since that is what it was doing when it failed.
std::string verdict_on(const Dumps& dumps, const std::optional<Plan>& plan) {
  detail::JobStatus job;
  // The groups whose members have been looked up, by name, first member and size.
  std::set<std::tuple<std::string, GlobalRank, int>> looked_up;
  for (const auto& [rank, dump] : dumps) {
    RankStatus& status = job.ranks[GlobalRank(rank)];
    for (const auto& [id, call] : dump.calls) {
      RankStatus::OpenCall open = as_open(rank, dump, call);
      status.streams[open.stream] = {call.sequence, call.signature};
      status.last_call = open.name;
      if (call.state == "completed") continue;
      if (open.others.empty()) {
        return fmt::format(
            "there is no verdict: rank {} stopped in {}, whose members the dump does not give. "
            "Name the job's spec with --spec.",
            rank, open.name);
      }
      if (looked_up.emplace(open.group, open.others[0], open.others.size()).second) {
        for (const GlobalRank other : open.others) {
          if (!dumps.contains(other.value())) job.without_dump.insert(other);
        }
      }
      status.calls.push_back(std::move(open));
    }
  }
  const auto describe = [&](GlobalRank rank) {
    return plan ? plan->describe(rank) : detail::describe_plainly(rank);
  };
  // A rank's first unfinished call is the one that held it.
  std::optional<Verdict> best;
  for (const auto& [rank, own] : detail::analyse(job, describe)) {
    if (!best || best->cause == Verdict::Cause::kUnknown) best = own.begin()->second;
  }
  return best ? "verdict: " + best->text : "every call in the dumps has completed";
}

}  // namespace

void merge_traces(const std::vector<std::string>& paths, const std::optional<Plan>& plan,
                  const std::optional<std::string>& output) {
  const Dumps dumps = read_dumps(paths, plan);
  const std::string verdict = verdict_on(dumps, plan);
  std::ofstream file;
  if (output) {
    for (std::error_code absent; const std::string& path : paths) {
      const bool replaces_one_in_folder =
          std::filesystem::equivalent(path / std::filesystem::path(*output).filename(), *output,
                                      absent) &&
          output->ends_with(".json");
      if (replaces_one_in_folder || std::filesystem::equivalent(path, *output, absent))
        throw ArgumentError("--output names a dump; choose another name for the timeline");
    }
    file.open(*output);
  }
  std::ostream& out = output ? file : std::cout;
  const bool has_times = write_timeline(dumps, plan, out);
  if (!out.flush())
    throw Error("cannot write " + detail::excerpt(output.value_or("to standard output")));
  if (!has_times)
    fmt::print(stderr, "rankmesh: some dumps have no times, so those calls are drawn end to end\n");
  fmt::print(output ? stdout : stderr, "{}\n", detail::replaced(verdict, '\x1b', "?"));
}

}  // namespace rankmesh::cli
