#include "rankmesh/comm/trace/status.h"

#include <algorithm>
#include <memory>

namespace rankmesh::detail {
namespace {

struct Run {
  int first;
  int count;
  int step;
};

/// Members as they travelled. Left folded, since every member of a large group sends them.
class Runs final : public Sequence {
 public:
  void add(const Run& run) {
    runs_.push_back(run);
    ends_.push_back(size() + run.count);
  }

  int size() const override { return ends_.empty() ? 0 : ends_.back(); }
  int at(int index) const override {
    const auto end = std::ranges::upper_bound(ends_, index);
    const Run& run = runs_[end - ends_.begin()];
    return run.first + ((index - *end + run.count) * run.step);
  }
  std::optional<int> index_of(int value) const override {
    for (int index = 0; index < size(); ++index) {
      if (at(index) == value) return index;
    }
    return std::nullopt;
  }

 private:
  std::vector<Run> runs_;
  std::vector<int> ends_;
};

void write_ranks(ByteWriter& out, const Ranks& ranks) {
  std::vector<Run> runs;
  for (const int rank : ranks.to_vector()) {
    Run* last = runs.empty() ? nullptr : &runs.back();
    if (last != nullptr && last->count == 1) last->step = rank - last->first;
    const bool continues = last != nullptr && rank == last->first + (last->count * last->step);
    continues ? void(++last->count) : runs.push_back({rank, 1, 1});
  }
  out.number<std::uint64_t>(runs.size());
  for (const Run& run : runs) out.number(run);
}

Ranks read_ranks(ByteReader& in) {
  const auto runs = std::make_shared<Runs>();
  for (std::size_t left = in.count(); left > 0; --left)
    runs->add({in.number<int>(), in.number<int>(), in.number<int>()});
  return Ranks(runs);
}

std::string text(ByteReader& in) {
  return std::string(in.string());
}

void write_call(ByteWriter& out, const RankStatus::OpenCall& call) {
  out.number(call.id);
  out.number(call.kind);
  for (const std::string* name : {&call.group, &call.stream, &call.peer_stream}) out.string(*name);
  out.number(call.sequence);
  out.string(call.operation);
  out.string(call.signature);
  write_ranks(out, call.others);
  out.number<std::uint8_t>(call.awaited ? 1 : 0);
  out.number(call.behind);
}

RankStatus::OpenCall read_call(ByteReader& in) {
  return {.id = in.number<std::int64_t>(),
          .kind = static_cast<RankStatus::OpenCall::Kind>(in.number<std::uint8_t>()),
          .group = text(in),
          .stream = text(in),
          .peer_stream = text(in),
          .sequence = in.number<std::int64_t>(),
          .operation = text(in),
          .signature = text(in),
          .others = read_ranks(in),
          .awaited = in.number<std::uint8_t>() != 0,
          .behind = in.number<std::int64_t>()};
}

}  // namespace

void write_status(ByteWriter& out, const RankStatus& status) {
  out.number(status.rank.value());
  out.number<std::uint8_t>(status.closed ? 1 : 0);
  out.number<std::uint64_t>(status.calls.size());
  for (const RankStatus::OpenCall& call : status.calls) write_call(out, call);
  out.number<std::uint64_t>(status.streams.size());
  for (const auto& [name, progress] : status.streams) {
    out.string(name);
    out.number(progress.entered);
    out.string(progress.last_signature);
  }
  out.string(status.last_call);
  out.number<std::uint64_t>(status.failed_groups.size());
  for (const std::string& group : status.failed_groups) out.string(group);
  out.number<std::uint8_t>(status.failure ? 1 : 0);
  if (!status.failure) return;
  out.string(status.failure->call);
  write_verdict(out, status.failure->verdict);
}

RankStatus read_status(ByteReader& in) {
  RankStatus status{.rank = GlobalRank(in.number<int>()), .closed = in.number<std::uint8_t>() != 0};
  for (std::size_t left = in.count(); left > 0; --left) status.calls.push_back(read_call(in));
  for (std::size_t left = in.count(); left > 0; --left) {
    RankStatus::Progress& progress = status.streams[text(in)];
    progress = {in.number<std::int64_t>(), text(in)};
  }
  status.last_call = in.string();
  for (std::size_t left = in.count(); left > 0; --left) status.failed_groups.insert(text(in));
  if (in.number<std::uint8_t>() != 0) status.failure = {text(in), read_verdict(in)};
  return status;
}

void write_verdict(ByteWriter& out, const Verdict& verdict) {
  out.number(verdict.cause);
  out.number<std::uint64_t>(verdict.culprits.size());
  for (const GlobalRank culprit : verdict.culprits) out.number(culprit.value());
  out.string(verdict.text);
  out.string(verdict.finding);
}

Verdict read_verdict(ByteReader& in) {
  Verdict verdict{.cause = static_cast<Verdict::Cause>(in.number<std::uint8_t>())};
  for (std::size_t left = in.count(); left > 0; --left)
    verdict.culprits.emplace_back(in.number<int>());
  verdict.text = in.string();
  verdict.finding = in.string();
  return verdict;
}

}  // namespace rankmesh::detail
