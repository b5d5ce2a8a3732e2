#include "rankmesh/comm/live/device_call.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include "rankmesh/comm/errors.h"
#include "rankmesh/comm/live/host_call.h"

namespace rankmesh::detail {
namespace {

c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

class DeviceCall final : public Completion, private Wire {
 public:
  DeviceCall(std::shared_ptr<Channels> channels, std::shared_ptr<DeviceWatch> watch,
             const Deadline& deadline, bool checking)
      : channels_(std::move(channels)),
        watch_(std::move(watch)),
        deadline_(deadline),
        checking_(checking),
        stream_(current_stream(channels_->group().device)) {}

  DeviceCall(const DeviceCall&) = delete;
  DeviceCall& operator=(const DeviceCall&) = delete;

  /// A call that nobody waited for still owes its caller's tensors their values.
  ~DeviceCall() override {
    if (!error_ && !channels_->failed()) guarded([&] { run_steps(); });
  }

  void launch(const std::vector<Admitted>& calls) {
    const c10::DeviceGuard on_device(group().device);
    guarded([&] {
      for (const auto& [task, ticket] : calls) {
        ticket_ = ticket;
        route_ = task.call.route;
        result_ = task.algorithm(*this);
      }
      // Links are taken in ascending order on both ends, so connecting them cannot deadlock.
      for (auto& [peer, link] : std::exchange(transfers_, {})) {
        ticket_ = link.tickets.front();
        start(link.primitives, link.tickets);
      }
    });
    if (group().size() == 1 && !error_) guarded([&] { run_steps(); });
    for (const Admitted& call : calls) watch_->close_when_done(call.ticket, error_ != nullptr);
  }

  const std::any& wait() override {
    const std::scoped_lock lock(mutex_);
    if (!error_ && channels_->failed()) error_ = channels_->failure(ticket_->operation());
    if (!error_) guarded([&] { order(current_stream(group().device)); });
    if (error_) channels_->raise(error_);
    return result_;
  }

  void synchronize() override {
    const std::scoped_lock lock(mutex_);
    if (!error_) guarded([&] { watch_->block_until([&] { return finished(); }, deadline_); });
  }

  bool ready() override {
    const std::scoped_lock lock(mutex_);
    return error_ || channels_->failed() || finished();
  }

  void when_waitable(std::function<void()> callback) override { callback(); }

 private:
  struct Transfers {
    std::vector<Primitive> primitives;
    Tickets tickets;
  };

  template <typename Step>
  void guarded(const Step& step) {
    try {
      const at::AutoDispatchBelowADInplaceOrView outside_autograd;
      step();
    } catch (const MismatchError&) {
      error_ = std::current_exception();
    } catch (const std::exception& error) {
      if (!error_) error_ = channels_->fail(*ticket_, error);
    }
  }

  [[nodiscard]] bool finished() const { return std::ranges::all_of(works_, &Work::done); }

  /// The steps run on the stream that the call was issued on, which owns their temporaries.
  void run_steps() {
    if (steps_.empty()) return;
    const c10::StreamGuard guard(stream_);
    for (const auto& work : works_) work->wait(deadline_);
    for (const auto& step : std::exchange(steps_, {})) step();
    steps_done_.emplace(stream_.device_type()).record(stream_);
  }

  void order(const c10::Stream& waiting) {
    run_steps();
    // The allocator must not hand these to the issuing stream while only another has waited.
    for (const at::Tensor& tensor : std::exchange(in_use_, {})) {
      if (waiting != stream_) tensor.record_stream(waiting);
    }
    if (!steps_done_) {
      for (const auto& work : works_) work->wait(deadline_);
    } else if (waiting != stream_) {
      steps_done_->block(waiting);
    }
  }

  const GroupInfo& group() const override { return channels_->group(); }
  bool checking() const override { return checking_; }
  void then(std::function<void()> step) override { steps_.push_back(std::move(step)); }

  void run(Primitive primitive) override {
    if (group().size() == 1) return run_alone(primitive);
    if (!primitive.on_device()) return run_on_host(std::move(primitive));
    for (const Tensors& tensors : {Tensors{primitive.input, primitive.output}, primitive.pieces}) {
      std::ranges::copy_if(tensors, std::back_inserter(in_use_), &at::Tensor::defined);
    }
    if (!primitive.is_transfer()) return start({&primitive, 1}, {ticket_});
    Transfers& link = transfers_[primitive.peer];
    link.primitives.push_back(std::move(primitive));
    if (link.tickets.empty() || link.tickets.back() != ticket_) link.tickets.push_back(ticket_);
  }

  void run_on_host(Primitive primitive) {
    Task task{{.route = route_, .on_device = true}, [primitive = std::move(primitive)](Wire& wire) {
                wire.run(primitive);
                return std::any();
              }};
    try {
      start_on_host(channels_, std::move(task), ticket_, checking_, Blocking::kYes)->wait();
    } catch (const Error&) {
      error_ = std::current_exception();
      throw;
    }
  }

  void start(std::span<Primitive> primitives, const Tickets& tickets) {
    std::shared_ptr<Communicator> communicator;
    for (Primitive& primitive : primitives) communicator = channels_->communicator_for(primitive);
    communicator->connect(deadline_);
    if (ticket_->timed()) communicator->start_timing();
    works_.push_back(
        watch_->launch(tickets, [&] { return communicator->start(primitives, deadline_); }));
  }

  std::shared_ptr<Channels> channels_;
  std::shared_ptr<DeviceWatch> watch_;
  Deadline deadline_;
  bool checking_;
  c10::Stream stream_;
  std::shared_ptr<Ticket> ticket_;  // of the task that is being launched, or was last
  std::optional<Route> route_;
  std::map<int, Transfers> transfers_;

  std::mutex mutex_;
  std::vector<std::shared_ptr<Work>> works_;
  Tensors in_use_;
  std::vector<std::function<void()>> steps_;
  std::optional<c10::Event> steps_done_;
  std::any result_;
  std::exception_ptr error_;
};

}  // namespace

std::shared_ptr<Completion> start_on_device(const std::shared_ptr<Channels>& channels,
                                            const std::shared_ptr<DeviceWatch>& watch,
                                            const std::vector<Admitted>& calls, bool checking) {
  const auto call =
      std::make_shared<DeviceCall>(channels, watch, calls.at(0).ticket->deadline(), checking);
  call->launch(calls);
  return call;
}

std::function<bool()> stream_fence(at::Device device) {
  const auto event = std::make_shared<c10::Event>(device.type());
  event->record(current_stream(device));
  return [event] { return event->query(); };
}

}  // namespace rankmesh::detail
