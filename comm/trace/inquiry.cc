#include "rankmesh/comm/trace/inquiry.h"

#include <thread>
#include <utility>

#include <fmt/format.h>

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

/// A mailbox answers while its rank computes, so one that is silent this long after the others
/// counts as frozen.
constexpr Duration kSilence = 1500ms;
constexpr Duration kLongestCollection = 3s;
constexpr Duration kLongestWait = 4s;
/// For how long an answer describes the rank well enough to be used for a later timeout.
constexpr Duration kFreshness = 2500ms;
/// Keeps a key far below the store's limit on the size of a value.
constexpr int kRanksPerKey = 128;

std::string folder_of(std::int64_t number) {
  return std::to_string(number);
}

}  // namespace

Inquiry::Inquiry(const StoreClient& store, Mailbox& mailbox, Context context)
    : store_(store.under("inquiry").until(Deadline(Duration::zero()))),
      mailbox_(mailbox),
      context_(std::move(context)) {
  mailbox.listen("inquiry", [this](GlobalRank /*from*/, const std::string& number) {
    answer(std::stoll(number));
  });
  mailbox.listen("verdicts",
                 [this](GlobalRank /*from*/, const std::string& letter) { take_verdicts(letter); });
}

Verdict Inquiry::investigate(std::int64_t call) {
  const Deadline deadline(kLongestWait);
  try {
    // An inquiry that ended before this rank's answer arrived has no verdict for it.
    while (!deadline.expired()) {
      if (auto verdict = take_part(call, deadline)) return *verdict;
    }
    const std::string text =
        "there is no verdict, because the rank that was to give it has stopped";
    return {.text = text, .finding = text};
  } catch (const Error& error) {
    Verdict verdict{.cause = Verdict::Cause::kStoreLost, .finding = error.what()};
    if (context_.store_host && context_.store_host != context_.self) {
      verdict.culprits = {*context_.store_host};
      verdict.finding += "; it is hosted by " + context_.describe(*context_.store_host);
    }
    verdict.text = "the ranks cannot be asked what they are doing, because " + verdict.finding;
    return verdict;
  }
}

void Inquiry::leave_status() const {
  file_status("left", context_.own_status());
}

std::optional<Verdict> Inquiry::take_part(std::int64_t call, const Deadline& deadline) {
  std::unique_lock lock(mutex_);
  const bool usable = answered_.calls.contains(call) && !answered_.fresh_until.expired();
  const std::int64_t number = answered_.number + (usable ? 0 : 1);
  if (decided_ < number) {
    lock.unlock();
    answer(number);
    if (store_.add(folder_of(number) + "/chair", 1) == 1) chair(number);
    lock.lock();
    verdicts_came_.wait_until(lock, deadline.at(), [&] { return decided_ >= number; });
  }
  const auto found = verdicts_.find(call);
  if (decided_ >= number && found != verdicts_.end()) return found->second;
  answered_.calls.erase(call);
  return std::nullopt;
}

void Inquiry::answer(std::int64_t number) {
  RankStatus status;
  {
    const std::scoped_lock lock(mutex_);
    if (number <= answered_.number) return;
    status = context_.own_status();
    answered_ = {number, Deadline(kFreshness)};
    for (const RankStatus::OpenCall& call : status.calls) answered_.calls.insert(call.id);
  }
  file_status(folder_of(number), status);
  context_.on_inquiry();
}

void Inquiry::chair(std::int64_t number) {
  std::vector<Mailbox::Letter> letters;
  for (const GlobalRank rank : Ranks::range(0, context_.world_size))
    letters.push_back({rank, "inquiry", std::to_string(number)});
  mailbox_.post(letters);

  // A rank that answered too late for the analysis learns from an empty letter to ask again.
  Verdicts verdicts = analyse(collect(number), context_.describe);
  for (Mailbox::Letter& letter : letters) {
    ByteWriter out;
    out.number(number);
    for (const auto& [call, verdict] : verdicts[letter.to]) {
      out.number(call);
      write_verdict(out, verdict);
    }
    letter.topic = "verdicts";
    letter.text = std::move(out.bytes);
  }
  take_verdicts(letters[context_.self.value()].text);
  mailbox_.post(letters);
}

JobStatus Inquiry::collect(std::int64_t number) const {
  constexpr Duration kPause = 20ms;
  constexpr Duration kBeforeProbing = 100ms;
  constexpr int kMostProbed = 16;
  const auto filed = [&](const std::string& folder) { return store_.add(folder + "/count", 0); };
  JobStatus job;
  const auto read = [&] {
    read_statuses("left", job);
    read_statuses(folder_of(number), job);
    return context_.world_size - std::ssize(job.ranks);
  };

  const Deadline limit(kLongestCollection);
  auto last_news = Deadline::Clock::now();
  bool examined = false;
  for (std::int64_t count = 0; !limit.expired(); std::this_thread::sleep_for(kPause)) {
    const std::int64_t now = filed(folder_of(number)) + filed("left");
    if (std::exchange(count, now) != now) {
      last_news = Deadline::Clock::now();
      examined = false;
    }
    const auto quiet = Deadline::Clock::now() - last_news;
    if (quiet > kSilence) break;
    if ((count < context_.world_size && quiet < kBeforeProbing) || std::exchange(examined, true))
      continue;

    // There is no need to wait for ranks that are known to be dead.
    const auto silent = read();
    for (const GlobalRank rank : Ranks::range(0, silent <= kMostProbed ? context_.world_size : 0)) {
      if (!limit.expired() && !job.ranks.contains(rank) && context_.has_ended(rank))
        job.ended.insert(rank);
    }
    if (silent == 0) return job;
    if (silent <= std::ssize(job.ended)) break;
  }
  read();
  return job;
}

void Inquiry::file_status(const std::string& folder, const RankStatus& status) const {
  ByteWriter out;
  write_status(out, status);
  store_.append(fmt::format("{}/{}", folder, context_.self.value() / kRanksPerKey), out.bytes);
  store_.add(folder + "/count", 1);
}

void Inquiry::read_statuses(const std::string& folder, JobStatus& job) const {
  for (int key = 0; key * kRanksPerKey < context_.world_size; ++key) {
    const std::string bytes = store_.find(fmt::format("{}/{}", folder, key)).value_or("");
    for (ByteReader in(bytes); !in.at_end();) {
      RankStatus status = read_status(in);
      const GlobalRank rank = status.rank;
      job.ranks.insert_or_assign(rank, std::move(status));
    }
  }
}

void Inquiry::take_verdicts(std::string_view letter) {
  ByteReader in(letter);
  const auto number = in.number<std::int64_t>();
  const std::scoped_lock lock(mutex_);
  if (number <= decided_) return;
  decided_ = number;
  verdicts_.clear();
  while (!in.at_end()) {
    Verdict& verdict = verdicts_[in.number<std::int64_t>()];
    verdict = read_verdict(in);
  }
  verdicts_came_.notify_all();
}

}  // namespace rankmesh::detail
