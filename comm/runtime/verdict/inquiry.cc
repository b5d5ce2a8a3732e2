#include "rankmesh/comm/runtime/verdict/inquiry.h"

#include <fmt/format.h>

#include "rankmesh/comm/runtime/verdict/status_encoding.h"

namespace rankmesh::detail {
namespace {

/// Returns the function that each finding on a remote call is about. The calls that are held up by
/// that remote call have the same finding.
std::map<std::string, ServedName> functions_by_finding(const JobStatus& job,
                                                       const Verdicts& verdicts) {
  std::map<std::string, ServedName> functions;
  for (const auto& [rank, status] : job.ranks) {
    for (const RankStatus::OpenCall& call : status.calls) {
      if (call.kind != RankStatus::OpenCall::Kind::kRemoteCall) continue;
      const std::size_t name = call.signature.find('(') + 1;  // It reads "call(NAME)".
      functions[verdicts.at(rank).at(call.id).finding] = {
          call.group, call.signature.substr(name, call.signature.size() - name - 1)};
    }
  }
  return functions;
}

}  // namespace

JobStatus Inquiry::job_status(const Replies& replies, const Context& context) {
  JobStatus job;
  bool can_tell = true;
  for (const auto& [number, reply] : replies) {
    std::optional<std::string> status;
    if (reply.state == PeerState::kAnswers) status = reply.body;
    try {
      if (reply.state == PeerState::kEnded && can_tell) status = context.last_status(number);
    } catch (const Error&) {
      can_tell = false;
    }
    const GlobalRank rank(number);
    if (status) {
      job.ranks.emplace(rank, decode<RankStatus>(*status));
    } else if (reply.state == PeerState::kEnded) {
      const bool surely_dead = can_tell || rank == context.store_host;
      (surely_dead ? job.dead : job.dead_or_closed).insert(rank);
    } else if (reply.state == PeerState::kUnreachable) {
      job.unreachable.emplace(rank, reply.body);
    }
  }
  return job;
}

Verdicts Inquiry::judge(const JobStatus& job, const Context& context) {
  // Finding a rank's line costs a question to that rank.
  constexpr std::size_t kMostLocated = 4;
  Verdicts verdicts = analyse(job, context.describe);
  std::map<std::string, ServedName> functions = functions_by_finding(job, verdicts);
  std::map<std::pair<GlobalRank, ServedName>, std::string> lines;
  for (auto& [rank, own] : verdicts) {
    for (auto& [call, verdict] : own) {
      if (verdict.cause != Verdict::Cause::kLate || !context.line_of) continue;
      const GlobalRank culprit = verdict.culprits.front();
      const ServedName& function = functions[verdict.finding];
      const auto [found, is_new] = lines.try_emplace({culprit, function});
      std::string& line = found->second;
      if (is_new && lines.size() <= kMostLocated) line = context.line_of(culprit, function);
      if (!line.empty()) verdict.text += fmt::format("\n  rank {} is at {}", culprit.value(), line);
    }
  }
  return verdicts;
}

Inquiry::Inquiry(const std::shared_ptr<Endpoint>& endpoint, const Context& context)
    : patience_(endpoint->silence_limit()),
      survey_(
          endpoint, "verdict", [context] { return encode(context.own_status()); },
          [context](const Replies& replies) {
            std::map<int, std::string> results;
            for (const auto& [rank, verdicts] : judge(job_status(replies, context), context))
              results[rank.value()] = encode(verdicts);
            return results;
          }) {}

Verdict Inquiry::investigate(std::int64_t call) {
  // This leaves time for a second round, in case the first began before the call or loses its
  // coordinator.
  const Deadline deadline(4 * patience_);
  // If a call is missing from this many rounds, another thread has closed it, and no later round
  // will have it.
  constexpr int kMostRounds = 3;
  std::string text = "there is no verdict, because the ranks could not be asked in time";
  try {
    std::optional<std::string> result = survey_.recent(2 * patience_).value_or("");
    for (int rounds = 0; result;
         result = deadline.expired() ? std::nullopt : survey_.next(deadline)) {
      const CallVerdicts verdicts =
          result->empty() ? CallVerdicts() : decode<CallVerdicts>(*result);
      if (const auto found = verdicts.find(call); found != verdicts.end()) return found->second;
      if (rounds++ < kMostRounds) continue;
      text = "there is no verdict, because the call had ended when the ranks were asked";
      break;
    }
  } catch (const Error& error) {
    const auto* stopped = dynamic_cast<const PeerError*>(&error);
    if (stopped != nullptr && stopped->verdict().cause != Verdict::Cause::kUnknown)
      return stopped->verdict();
    text = std::string("there is no verdict, because ") + error.what();
  }
  return {.text = text, .finding = text};
}

}  // namespace rankmesh::detail
