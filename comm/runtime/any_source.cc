#include "rankmesh/comm/runtime/any_source.h"

#include <climits>
#include <utility>
#include <vector>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

using Direction = Transfer::Direction;

constexpr const char* kSendsBegun = "sends_begun";

class Search {
 public:
  Search(std::shared_ptr<Channels> channels, int tag, const Deadline& deadline)
      : channels_(std::move(channels)), tag_(tag), deadline_(deadline), questions_(group().size()) {
    asker_->name = Server::kOwnGroup;
  }

  /// Each search starts at another member, so that a busy sender starves no other.
  int find_sender() {
    const std::int64_t turn = started(kAnyPeer);
    for (; !deadline_.expired(); deadline_.pause()) {
      if (channels_->failed()) throw AbortedError("aborted");
      for (int step = 0; step < group().size(); ++step) {
        const auto member = static_cast<int>((turn + step) % group().size());
        if (member != group().rank && sends_begun_by(member) > started(member)) return member;
      }
    }
    throw timeout_error(deadline_);
  }

 private:
  [[nodiscard]] const GroupInfo& group() const { return channels_->group(); }
  [[nodiscard]] std::int64_t started(int peer) const {
    return channels_->job().recorder->started(group().name, {peer, Direction::kRecv, tag_});
  }

  /// Zero while its answer is on the way. One that has left or died sends nothing.
  std::int64_t sends_begun_by(int member) try {
    std::shared_ptr<Completion>& question = questions_[member];
    if (!question) question = ask(member);
    return question->ready() ? std::get<Value>(std::exchange(question, {})->wait()).toInt() : 0;
  } catch (const CommunicationError&) {
    return 0;
  }

  std::shared_ptr<Completion> ask(int member) {
    const Call call{.operation = Operation::kCall,
                    .route = Route{member, Direction::kSend, kRemoteCallTag},
                    .detail = kSendsBegun};
    return channels_->job().rpc->call(std::make_shared<Record>(asker_, call, deadline_, false),
                                      {Values{group().name, group().rank, tag_}});
  }

  std::shared_ptr<Channels> channels_;
  int tag_;
  Deadline deadline_;
  std::vector<std::shared_ptr<Completion>> questions_;
  std::shared_ptr<GroupInfo> asker_ = std::make_shared<GroupInfo>(group());
};

}  // namespace

void answer_receivers(Job& job) {
  const auto sends_begun = [recorder = job.recorder](const std::string& group, int to, int tag) {
    return recorder->started(group, {to, Direction::kSend, tag});
  };
  job.rpc->server().serve(Server::kOwnGroup, kSendsBegun, sends_begun,
                          {.ordered = true, .max_pending = INT_MAX});
}

Task recv_from_any(const std::shared_ptr<GroupImpl>& group, const at::Tensor& tensor, int tag) {
  const std::shared_ptr<Channels> channels = group->channels();
  ops::Arguments arguments(*group, Operation::kRecv);
  arguments.route({kAnyPeer, Direction::kRecv, tag});
  arguments.writes(tensor);
  if (!tensor.is_cpu()) arguments.refuse("only a CPU tensor can come from any source");
  if (group->size() == 1 || channels->job().hooks.perform)
    arguments.refuse("there is no other member to receive from");
  arguments.call.uniform = {tensor};
  return {std::move(arguments.call), [=, deadline = Deadline(channels->timeout())](Wire& /*wire*/) {
            const int source = Search(channels, tag, deadline).find_sender();
            group->run(ops::recv(*group, tensor, source, {deadline.remaining()}, tag));
            return Result(Value(source));
          }};
}

}  // namespace rankmesh::detail
