#include "rankmesh/control/survey.h"

#include <ranges>
#include <utility>

namespace rankmesh::detail {
namespace {

/// Returns the ranks to ask for a round: this rank's ancestors, nearest first, and then a few of
/// the root's children. Each comes before this rank in the tree, so requests cannot form a cycle.
std::vector<int> candidates_of(int rank, int world_size) {
  constexpr std::size_t kMostFallbacks = 3;
  const std::vector<Subtree> path = path_to(rank, world_size);
  std::vector<int> ranks;
  for (const Subtree& above : path | std::views::reverse | std::views::drop(1))
    ranks.push_back(above.root);
  const std::vector<Subtree> fallbacks = path.front().children();
  for (const Subtree& fallback : fallbacks | std::views::take(rank == 0 ? 0 : kMostFallbacks)) {
    if (fallback.root == rank) break;
    if (fallback.root != path[1].root) ranks.push_back(fallback.root);
  }
  return ranks;
}

}  // namespace

Survey::Survey(std::shared_ptr<Endpoint> endpoint, const std::string& topic, Report report,
               Decide decide, Listener listener)
    : endpoint_(std::move(endpoint)),
      rpc_(*endpoint_, topic),
      request_topic_(topic + "?"),
      decide_(std::move(decide)),
      listener_(std::move(listener)),
      candidates_(candidates_of(endpoint_->rank(), endpoint_->world_size())) {
  // A question without parts asks for reports, and one with parts carries the results.
  const auto answer = [this, report = std::move(report)](const Question& question,
                                                         const auto& respond) {
    if (!question.parts.empty()) return respond("");
    reported_ = Deadline::Clock::now();
    respond(report());
  };
  rpc_.serve(answer, std::bind_front(&Survey::deliver, this));
  // A request lasts as long as its connection.
  endpoint_->listen(request_topic_, [this](const Message& /*empty*/, const ConnectionPtr& from) {
    requests_from_below_.push_back(from);
    from->on_lost([this, from](const auto&... /*why*/) { std::erase(requests_from_below_, from); });
    request();
  });
}

std::int64_t Survey::ask(const Deadline& deadline, Duration delay) {
  std::int64_t before = 0;
  endpoint_->signal([&] { before = rounds_; });
  endpoint_->post_after(delay, [=, this] {
    if (rounds_ != before) return;
    wanted_until_ = std::max(wanted_until_, deadline.at());
    request();
  });
  return before;
}

std::optional<std::string> Survey::next(const Deadline& deadline, Duration delay) {
  const std::int64_t before = ask(deadline, delay);
  Result result;
  if (!endpoint_->wait([&] { return result = result_, rounds_ != before; }, deadline))
    return std::nullopt;
  if (!result.error.empty()) throw Error(result.error);
  return result.body;
}

std::optional<std::string> Survey::recent(Duration age) {
  std::optional<std::string> body;
  endpoint_->signal([&] {
    if (rounds_ > 0 && result_.error.empty() && Deadline::Clock::now() - result_dates_from_ < age)
      body = result_.body;
  });
  return body;
}

void Survey::request(std::size_t candidate) {
  const bool wanted = !requests_from_below_.empty() || Deadline::Clock::now() < wanted_until_;
  if (!wanted || request_ || coordinating_) return;
  if (candidate == candidates_.size()) return coordinate();

  const auto opened = std::make_shared<bool>(false);
  const auto lost = [=, this](const auto&... /*why*/) {
    request_.reset();
    request(*opened ? 0 : candidate + 1);
  };
  request_ = endpoint_->connect(candidates_[candidate], {nullptr, lost, [=] { *opened = true; }});
  request_->send({request_topic_});
  endpoint_->post_after(TreeRpc::tick(*endpoint_), [opened, connection = request_] {
    if (!*opened) connection->give_up();
  });
  // The candidate may freeze after it has answered. Even a round that waits for a frozen rank ends
  // before this timer.
  endpoint_->post_after(2 * endpoint_->silence_limit(),
                        [connection = request_] { connection->give_up(); });
}

void Survey::coordinate() {
  coordinating_ = true;
  const auto decide = [this](Replies replies) {
    decider_ = Thread("rankmesh-survey", [this, endpoint = endpoint_, decide = decide_,
                                          replies = std::move(replies)](const std::stop_token&) {
      std::map<int, std::string> results;
      const std::string error = run_reporting([&] { results = decide(replies); });
      for (const auto& [rank, reply] : replies) {
        if (reply.state == PeerState::kAnswers || rank == endpoint->rank()) {
          results[rank] = encode(Result{results[rank], error});
        } else {
          results.erase(rank);
        }
      }
      endpoint->post([this, results = std::move(results)] { scatter(results); });
    });
  };
  rpc_.ask({}, decide);
}

// The coordinator gets its own result last, because its program may close the endpoint as soon as
// it has it.
void Survey::scatter(std::map<int, std::string> results) {
  std::string own = std::move(results.extract(endpoint_->rank()).mapped());
  const auto done = [this, own = std::move(own)](const Replies& /*receipts*/) {
    coordinating_ = false;
    deliver(own);
  };
  if (results.empty()) return done({});
  rpc_.ask({std::move(results)}, done);
}

// The ranks below this one have their results by now. Any of them that wants another round asks
// again.
void Survey::deliver(const std::string& result) {
  wanted_until_ = {};
  for (const ConnectionPtr& below : std::exchange(requests_from_below_, {})) below->close();
  if (request_) std::exchange(request_, nullptr)->close();
  endpoint_->signal([&] {
    result_ = decode<Result>(result);
    result_dates_from_ = reported_;
    ++rounds_;
  });
  if (listener_ && result_.error.empty()) listener_(result_.body);
}

}  // namespace rankmesh::detail
