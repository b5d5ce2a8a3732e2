#include "rankmesh/python/native/foreign_backend.h"

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/comm/backends/common/issue.h"
#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/control/failure.h"
#include "rankmesh/control/thread.h"
#include "rankmesh/python/native/blocking.h"
#include "rankmesh/python/native/errors.h"
#include "rankmesh/python/native/gil.h"

namespace rankmesh::python {
namespace {

using detail::Deadline;
using detail::Primitive;
using Works = std::vector<c10::intrusive_ptr<c10d::Work>>;

/// Runs a call into the backend, which may throw any kind of exception. That becomes a TimeoutError
/// if the deadline has passed, and a PeerError otherwise.
template <typename Step>
auto translated(const Deadline& deadline, const Step& step) try {
  return step();
} catch (const std::exception& error) {
  if (deadline.expired()) throw detail::timeout_error(deadline);
  throw PeerError("the backend failed: " + detail::cause_of(error));
}

class ForeignWork final : public detail::Work, public detail::DeviceWork {
 public:
  ForeignWork(Works works, at::Device device) : works_(std::move(works)), device_(device) {
    std::erase_if(works_, [](const auto& work) { return !work; });
  }

  void wait(const Deadline& deadline) override {
    // On a device, pass no timeout, because c10d blocks the host if it is given one.
    for (const auto& work : works_)
      translated(deadline,
                 [&] { work->wait(device_.is_cpu() ? deadline.remaining() : kNoTimeout); });
    if (extended_) extended_->block(streams().getStream(device_));
  }

  void order(c10::Stream /*current*/, const Deadline& deadline) override { wait(deadline); }

  bool done() override {
    return std::ranges::all_of(works_, [](const auto& work) { return work->isCompleted(); }) &&
           (!extended_ || extended_->query());
  }

  /// c10d does not reveal the backend's stream, so take one from the pool and make it wait for the
  /// work.
  c10::Stream stream() override {
    if (!stream_) {
      const c10::StreamGuard guard(stream_.emplace(streams().getStreamFromGlobalPool(device_)));
      wait(Deadline::never());
    }
    return *stream_;
  }

  void extend() override { extended_.emplace(device_.type()).record(stream_.value()); }

 private:
  [[nodiscard]] detail::torch_private::DeviceApi streams() const { return {device_.type()}; }

  Works works_;
  at::Device device_;
  std::optional<c10::Stream> stream_;
  std::optional<c10::Event> extended_;
};

/// A communicator on a backend that is registered with torch. c10d has one interface for the host
/// and for devices, so this class serves as either kind. `Engine` is c10d::Backend or
/// c10d::ProcessGroup.
template <typename Engine>
class ForeignCommunicator final : public detail::HostCommunicator,
                                  public detail::DeviceCommunicator {
 public:
  ForeignCommunicator(const py::object& made, at::Device device)
      : owner_(share(made)), engine_(made.cast<Engine*>()), device_(device) {}

  std::string name() const override { return engine_->getBackendName(); }

  std::unique_ptr<detail::Work> start(const Primitive& primitive,
                                      const Deadline& deadline) override {
    return start_all({&primitive, 1}, deadline);
  }

  std::shared_ptr<detail::DeviceWork> launch(const detail::DeviceLaunch& launch) override {
    std::vector<Primitive> flat(launch.primitives.begin(), launch.primitives.end());
    for (Primitive& primitive : flat) {
      primitive.flatten();
      // c10d runs these two in place, so the input must first be copied to the output.
      const bool is_in_place = primitive.kind == Primitive::Kind::kBroadcast ||
                               primitive.kind == Primitive::Kind::kReduce;
      if (is_in_place && !primitive.input.is_same(primitive.output))
        primitive.input = primitive.output.copy_(primitive.input);
    }
    std::shared_ptr work = start_all(flat, launch.deadline);
    if (launch.in_stream) work->wait(launch.deadline);
    return work;
  }

  /// Not every backend can abort, and one that can may block on a peer. So this uses a thread that
  /// can be left behind.
  void abort() override {
    detail::Thread("rankmesh-close", [owner = owner_,
                                      engine = engine_](const std::stop_token& /*stop*/) {
      try {
        engine->abort();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
        // The backend's calls then end at their deadlines.
      }
    }).stop();
  }

  void close() override {
    detail::Thread("rankmesh-close", [owner = std::move(owner_)](const std::stop_token& /*stop*/) {
    }).stop();
  }

  c10d::Backend* c10d_backend() const override {
    if constexpr (std::same_as<Engine, c10d::Backend>) return engine_;
    return nullptr;
  }

 private:
  std::unique_ptr<ForeignWork> start_all(std::span<const Primitive> primitives,
                                         const Deadline& deadline) {
    return std::make_unique<ForeignWork>(
        translated(deadline, [&] { return issue_all(primitives, deadline); }), device_);
  }

  Works issue_all(std::span<const Primitive> primitives, const Deadline& deadline) {
    c10d::Backend* batching = primitives.size() > 1 ? c10d_backend() : nullptr;
    if (batching != nullptr && !batching->supportsCoalescing()) batching = nullptr;
    if (batching != nullptr) batching->startCoalescing();
    // An NCCL group that stayed open would swallow the thread's later calls, on every communicator.
    auto end_if_thrown = c10::make_scope_exit([&] {
      try {
        if (batching != nullptr) batching->endCoalescing();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
        // The first failure is the one that is thrown.
      }
    });
    Works works;
    for (Primitive primitive : primitives) {
      // Use an all-reduce, because c10d's own barrier blocks the host and has to guess the device.
      if (primitive.is_device_barrier) {
        primitive.kind = Primitive::Kind::kAllReduce;
        primitive.input = primitive.output = at::zeros({1}, device_);
      }
      detail::protect_input(primitive, engine_->getRank());
      works.push_back(
          detail::issue(*engine_, primitive, deadline.remaining() + detail::kBackendTimeoutLag));
    }
    end_if_thrown.release();
    return batching != nullptr ? Works{batching->endCoalescing()} : works;
  }

  /// It keeps the engine alive, with its methods if it is written in Python.
  std::shared_ptr<py::object> owner_;
  Engine* engine_;
  at::Device device_;
};

template <typename Interface>
detail::Connect<Interface> connect_through(const std::shared_ptr<py::object>& create) {
  return [create](const detail::ConnectContext& connecting) -> std::shared_ptr<Interface> {
    connecting.wait_for_members();
    const auto store = connecting.store();
    const detail::CommunicatorSpec& spec = connecting.spec;
    const detail::GroupInfo& members = spec.members;
    c10::OptionalDeviceGuard on_device;
    if (!members.device.is_cpu()) on_device.reset_device(members.device);
    const WithGil held;
    try {
      const py::object made = (*create)(store, members.rank, members.ranks.to_vector(),
                                        members.name, spec.timeout.count());
      if (py::isinstance<c10d::ProcessGroup>(made))
        return std::make_shared<ForeignCommunicator<c10d::ProcessGroup>>(made, members.device);
      return std::make_shared<ForeignCommunicator<c10d::Backend>>(made, members.device);
    } catch (const py::error_already_set& error) {
      throw PeerError("the backend could not be made: " + describe_error(error));
    }
  };
}

}  // namespace

// A job of one rank has no peers to discover, and gets no factory.
std::shared_ptr<const detail::BackendProvider> foreign_backend(py::object create) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  const std::shared_ptr<py::object> shared = share(std::move(create));
  const auto on_host = [shared](const BackendContext& context) -> HostFactory {
    if (!context.discovery) return nullptr;
    return lazy_host_factory("foreign", *context.discovery,
                             connect_through<HostCommunicator>(shared));
  };
  const auto on_device = [shared](const BackendContext& context) -> DeviceFactory {
    if (!context.discovery) return nullptr;
    return [shared, discovery = *context.discovery](const CommunicatorSpec& spec) {
      return lazy_device_communicator("foreign", discovery,
                                      connect_through<DeviceCommunicator>(shared), spec, nullptr);
    };
  };
  return std::make_shared<const BackendProvider>(BackendProvider{on_host, on_device});
}

}  // namespace rankmesh::python
