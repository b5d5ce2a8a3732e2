#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/intrusive_ptr.h>

#include "rankmesh/comm/types/errors.h"
#include "rankmesh/comm/types/operation.h"
#include "rankmesh/comm/types/options.h"
#include "rankmesh/comm/types/pending.h"
#include "rankmesh/comm/types/remote.h"
#include "rankmesh/comm/types/reshard.h"
#include "rankmesh/comm/types/trace.h"
#include "rankmesh/comm/types/value.h"
#include "rankmesh/topology/ranks.h"

namespace c10d {
class Backend;
class ProcessGroup;
}  // namespace c10d

namespace rankmesh {
namespace detail {
class GroupImpl;
}  // namespace detail

/// A set of ranks that communicate. A small handle: copies are the same group.
///
/// Every member issues the group's collectives in the same order, from one thread at a time; other
/// groups, the shadow included, may be used from other threads. CUDA tensors go over NCCL and CPU
/// tensors over Gloo, each connected on first use. Tensors may have any strides and any dtype.
///
/// Bad arguments throw ArgumentError before anything is sent, and the group stays usable. After a
/// TimeoutError or a PeerError it throws AbortedError until the ranks have regrouped.
class Group {
 public:
  explicit Group(std::shared_ptr<detail::GroupImpl> impl);

  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] const Ranks& ranks() const;
  /// The neighbours within the group. They wrap around.
  [[nodiscard]] int next() const { return (rank() + 1) % size(); }
  [[nodiscard]] int prev() const { return (rank() + size() - 1) % size(); }
  /// The one device, beside the CPU, whose tensors it takes.
  [[nodiscard]] at::Device device() const;
  bool operator==(const Group&) const = default;

  /// The shadow: an independent group of the same members, for CPU tensors. It is its own shadow.
  [[nodiscard]] Group cpu() const;
  /// This group behind c10d's interface, with the same lazy connection and the same checks.
  [[nodiscard]] c10::intrusive_ptr<c10d::ProcessGroup> torch() const;
  /// Connects, and returns the c10d backend for device(). A group of one has none, and gives null.
  /// On Gloo it is the bare one, and otherwise the one behind torch().
  [[nodiscard]] c10::intrusive_ptr<c10d::Backend> backend() const;
  /// What carries its collectives on device(), such as "nccl", "shm" or "gloo". The members settle
  /// that as they connect, so until then there is none.
  [[nodiscard]] std::optional<std::string> backend_name() const;

  /// Connects the communicator for device() now, as a CUDA graph needs. Every member calls it.
  void connect() const;
  /// The same for the link that sends to and receives from `peer`, who calls it too.
  void connect(Peer peer) const;
  /// Whether the communicator for device() is connected. A group of one needs none, so it is.
  [[nodiscard]] bool is_initialized() const;
  /// For all later operations. A deadline counts from the call that starts the operation.
  void set_timeout(Duration timeout) const;
  [[nodiscard]] Duration timeout() const;
  /// Releases every blocked call with an AbortedError. Any thread may call it.
  void abort() const;
  /// Finishes the calls that have started, frees the threads and sockets of the group and its
  /// shadow, and ends their services. Its name is then free. Every member calls it. Idempotent.
  void close() const;
  /// Whether close() has been called on the group itself.
  [[nodiscard]] bool is_closed() const;
  /// Every member must switch `mismatch` between the same two calls.
  void set_checks(RuntimeSpec::Checks checks) const;
  [[nodiscard]] RuntimeSpec::Checks checks() const;

  // The flight recorder. Any thread may use it, also while operations are in flight.

  /// This group's part of the rank's last kTraceLength operations, oldest first.
  [[nodiscard]] std::vector<TraceEntry> trace() const;
  [[nodiscard]] std::string dump_trace() const { return to_json(trace()); }
  void reset_trace() const;
  /// Whether later entries get a duration.
  void set_timing(bool on) const;
  /// This rank's calls, bytes and waiting time so far. The shadow has its own.
  [[nodiscard]] GroupStats stats() const;

  // In place.

  void all_reduce(const at::Tensor& tensor, const ReduceOptions& options = {}) const;
  /// Many tensors in few operations: one NCCL launch, and on the CPU one for each dtype's small
  /// ones.
  void all_reduce_fused(const Tensors& tensors, const ReduceOptions& options = {}) const;
  /// Changes the tensor on `root` alone.
  void reduce(const at::Tensor& tensor, Peer root, const ReduceOptions& options = {}) const;
  void broadcast(const at::Tensor& tensor, Peer root, const CallOptions& options = {}) const;
  /// Blocks the host until every member is here, with its current stream and this group's
  /// collectives done. It connects the communicator for device().
  void barrier(const CallOptions& options = {}) const;

  // Returning a result. Lists are in the order of the members.

  /// Tensors of one shape, concatenated. Scalars give a vector.
  at::Tensor all_gather(const at::Tensor& tensor, const AllGatherOptions& options = {}) const;
  /// Tensors of any shapes.
  Tensors all_gather_v(const at::Tensor& tensor, const GatherOptions& options = {}) const;
  at::Tensor reduce_scatter(const at::Tensor& tensor,
                            const ReduceScatterOptions& options = {}) const;
  /// Tensors of any shapes. The list is empty off the root.
  Tensors gather(const at::Tensor& tensor, Peer root, const GatherOptions& options = {}) const;
  /// Only the root needs to give a list, or to know the shapes.
  at::Tensor scatter(const Tensors& tensors, Peer root, const ScatterOptions& options = {}) const;
  /// Sends tensors[i], of any shape, to member i.
  Tensors all_to_all(const Tensors& tensors, const GatherOptions& options = {}) const;
  /// Sends each member its rows, and concatenates those that arrive.
  at::Tensor all_to_all(const at::Tensor& tensor, const AllToAllOptions& options = {}) const;

  // Between two members; the others take no part. Sends and receives of every form match one
  // another in order, per direction. A send may block until its receive is posted.

  void send(const at::Tensor& tensor, Peer to, const CallOptions& options = {}) const;
  void recv(const at::Tensor& tensor, Peer from, const CallOptions& options = {}) const;
  /// Runs all transfers at once, so their order cannot deadlock. A peer may be this rank.
  void exchange(const std::vector<Transfer>& transfers, const ExchangeOptions& options = {}) const;
  /// Sends to next() and returns what prev() sent, which has the same shape. Every member calls it.
  at::Tensor ring_shift(const at::Tensor& tensor, const RingShiftOptions& options = {}) const;

  // Dictionaries of tensors, whose receiver needs to know nothing about them.

  void send_dict(const TensorDict& tensors, Peer to, const CallOptions& options = {}) const;
  TensorDict recv_dict(Peer from, const CallOptions& options = {}) const;
  TensorDict broadcast_dict(const TensorDict& tensors, Peer root,
                            const CallOptions& options = {}) const;

  /// Plans how to fill every member's `targets` from the members' `sources` of the same names,
  /// whatever the two layouts. Every member calls it, and either list may be empty. Whatever is
  /// wrong with any member's is the same MismatchError on all, as is a plan that moves nothing.
  [[nodiscard]] ReshardPlan plan_reshard(const Shards& sources, const Shards& targets,
                                         const ReshardOptions& options = {}) const;

  // Objects: a Value, or any type that converts to one (value.h). They travel over the CPU.

  template <typename T>
  std::vector<detail::Owned<T>> all_gather_object(const T& object,
                                                  const CallOptions& options = {}) const {
    return from_value<std::vector<detail::Owned<T>>>(
        run_object(detail::Operation::kAllGatherObject, to_value(object), 0, options));
  }
  template <typename T>
  detail::Owned<T> broadcast_object(const T& object, Peer root,
                                    const CallOptions& options = {}) const {
    return from_value<detail::Owned<T>>(
        run_object(detail::Operation::kBroadcastObject, to_value(object), root, options));
  }
  template <typename T>
  std::vector<detail::Owned<T>> gather_object(const T& object, Peer root,
                                              const CallOptions& options = {}) const {
    return from_value<std::vector<detail::Owned<T>>>(
        run_object(detail::Operation::kGatherObject, to_value(object), root, options));
  }
  template <typename T>
  T scatter_object(const std::vector<T>& objects, Peer root,
                   const CallOptions& options = {}) const {
    return from_value<T>(
        run_object(detail::Operation::kScatterObject, to_value(objects), root, options));
  }
  template <typename T>
  void send_object(const T& object, Peer to, const CallOptions& options = {}) const {
    run_object(detail::Operation::kSendObject, to_value(object), to, options);
  }
  template <typename T = Value>
  T recv_object(Peer from, const CallOptions& options = {}) const {
    return from_value<T>(run_object(detail::Operation::kRecvObject, {}, from, options));
  }

  // Remote calls. The peer makes no matching call, and may be this rank. Arguments and results are
  // objects. A tensor among them must stay unchanged until the call has returned.

  /// Lets the members call `function`, on threads of the library's own, until unserve() or close().
  void serve(const std::string& name, Handler function, const ServeOptions& options = {}) const;
  void unserve(const std::string& name) const;

  /// Throws RemoteError, TimeoutError or PeerError. None harms the group, and nothing is retried.
  template <typename Result = Value, typename... Arguments>
  Result call(Peer peer, const std::string& name, const CallOptions& options,
              const Arguments&... arguments) const {
    return call_async<Result>(peer, name, options, arguments...).wait();
  }
  template <typename Result = Value, typename... Arguments>
  Result call(Peer peer, const std::string& name, const Arguments&... arguments) const {
    return call<Result>(peer, name, CallOptions(), arguments...);
  }

  template <typename Result = Value, typename... Arguments>
  Pending<Result> call_async(Peer peer, const std::string& name, const CallOptions& options,
                             const Arguments&... arguments) const {
    return pending<Result>(start_call(peer, name, pack(arguments...), options));
  }
  template <typename Result = Value, typename... Arguments>
  Pending<Result> call_async(Peer peer, const std::string& name,
                             const Arguments&... arguments) const {
    return call_async<Result>(peer, name, CallOptions(), arguments...);
  }

  /// Calls every member at once, this rank too.
  template <typename Result = Value, typename... Arguments>
  std::vector<Outcome<Result>> call_all(const std::string& name, const CallOptions& options,
                                        const Arguments&... arguments) const {
    std::vector<Outcome<Result>> outcomes;
    for (const auto& [value, error] : call_each(name, pack(arguments...), options))
      outcomes.emplace_back(value, error);
    return outcomes;
  }
  template <typename Result = Value, typename... Arguments>
  std::vector<Outcome<Result>> call_all(const std::string& name,
                                        const Arguments&... arguments) const {
    return call_all<Result>(name, CallOptions(), arguments...);
  }

  /// The same, but throws the first error as soon as it comes. The other calls go on.
  template <typename Result = Value, typename... Arguments>
  auto call_all_checked(const std::string& name, const CallOptions& options,
                        const Arguments&... arguments) const {
    [[maybe_unused]] const Value results = call_each_checked(name, pack(arguments...), options);
    if constexpr (!std::is_void_v<Result>) return from_value<std::vector<Result>>(results);
  }
  template <typename Result = Value, typename... Arguments>
  auto call_all_checked(const std::string& name, const Arguments&... arguments) const {
    return call_all_checked<Result>(name, CallOptions(), arguments...);
  }

  /// Serves `function`, and returns one that runs the peer's function of that name. Give `Result`
  /// if `postprocess` changes the type.
  template <typename Result = detail::Deduced, typename Function>
  auto remote(const std::string& name, Function function, const RemoteOptions& options = {}) const {
    using Own = std::remove_cvref_t<typename decltype(std::function(function))::result_type>;
    using Returned =
        std::conditional_t<std::same_as<Result, detail::Deduced>, detail::Owned<Own>, Result>;
    return [call = wrap(name, std::move(function), options)](const auto&... arguments) -> Returned {
      return pending<Returned>(call(pack(arguments...))).wait();
    };
  }
  /// The same for a method, each side on its own `object`, which must outlive the service.
  template <typename Result = detail::Deduced, typename Method, typename Object>
  auto remote(const std::string& name, Method Object::* method, Object* object,
              const RemoteOptions& options = {}) const {
    return remote<Result>(name, detail::bind_method(method, object), options);
  }

  // The same operations, started and not waited for. With CPU tensors they never block. With CUDA
  // tensors they block while NCCL connects, and while sizes that were not given travel.

  Pending<void> all_reduce_async(const at::Tensor& tensor, const ReduceOptions& options = {}) const;
  Pending<void> all_reduce_fused_async(const Tensors& tensors,
                                       const ReduceOptions& options = {}) const;
  Pending<void> reduce_async(const at::Tensor& tensor, Peer root,
                             const ReduceOptions& options = {}) const;
  Pending<void> broadcast_async(const at::Tensor& tensor, Peer root,
                                const CallOptions& options = {}) const;
  Pending<void> barrier_async(const CallOptions& options = {}) const;
  Pending<at::Tensor> all_gather_async(const at::Tensor& tensor,
                                       const AllGatherOptions& options = {}) const;
  Pending<Tensors> all_gather_v_async(const at::Tensor& tensor,
                                      const GatherOptions& options = {}) const;
  Pending<at::Tensor> reduce_scatter_async(const at::Tensor& tensor,
                                           const ReduceScatterOptions& options = {}) const;
  Pending<Tensors> gather_async(const at::Tensor& tensor, Peer root,
                                const GatherOptions& options = {}) const;
  Pending<at::Tensor> scatter_async(const Tensors& tensors, Peer root,
                                    const ScatterOptions& options = {}) const;
  Pending<Tensors> all_to_all_async(const Tensors& tensors,
                                    const GatherOptions& options = {}) const;
  Pending<at::Tensor> all_to_all_async(const at::Tensor& tensor,
                                       const AllToAllOptions& options = {}) const;
  Pending<void> send_async(const at::Tensor& tensor, Peer to,
                           const CallOptions& options = {}) const;
  Pending<void> recv_async(const at::Tensor& tensor, Peer from,
                           const CallOptions& options = {}) const;
  Pending<void> exchange_async(const std::vector<Transfer>& transfers,
                               const ExchangeOptions& options = {}) const;
  Pending<at::Tensor> ring_shift_async(const at::Tensor& tensor,
                                       const RingShiftOptions& options = {}) const;
  Pending<void> send_dict_async(const TensorDict& tensors, Peer to,
                                const CallOptions& options = {}) const;
  Pending<TensorDict> recv_dict_async(Peer from, const CallOptions& options = {}) const;
  Pending<TensorDict> broadcast_dict_async(const TensorDict& tensors, Peer root,
                                           const CallOptions& options = {}) const;

  template <typename T>
  auto all_gather_object_async(const T& object, const CallOptions& options = {}) const {
    return pending<std::vector<detail::Owned<T>>>(
        start_object(detail::Operation::kAllGatherObject, to_value(object), 0, options));
  }
  template <typename T>
  auto broadcast_object_async(const T& object, Peer root, const CallOptions& options = {}) const {
    return pending<detail::Owned<T>>(
        start_object(detail::Operation::kBroadcastObject, to_value(object), root, options));
  }
  template <typename T>
  auto gather_object_async(const T& object, Peer root, const CallOptions& options = {}) const {
    return pending<std::vector<detail::Owned<T>>>(
        start_object(detail::Operation::kGatherObject, to_value(object), root, options));
  }
  template <typename T>
  Pending<T> scatter_object_async(const std::vector<T>& objects, Peer root,
                                  const CallOptions& options = {}) const {
    return pending<T>(
        start_object(detail::Operation::kScatterObject, to_value(objects), root, options));
  }
  template <typename T>
  Pending<void> send_object_async(const T& object, Peer to, const CallOptions& options = {}) const {
    return Pending<void>(
        start_object(detail::Operation::kSendObject, to_value(object), to, options));
  }
  template <typename T = Value>
  Pending<T> recv_object_async(Peer from, const CallOptions& options = {}) const {
    return pending<T>(start_object(detail::Operation::kRecvObject, {}, from, options));
  }

  /// No part of the public interface.
  [[nodiscard]] const std::shared_ptr<detail::GroupImpl>& impl() const { return impl_; }

 private:
  Value run_object(detail::Operation operation, const Value& value, Peer peer,
                   const CallOptions& options) const;
  std::shared_ptr<detail::Completion> start_object(detail::Operation operation, const Value& value,
                                                   Peer peer, const CallOptions& options) const;

  using StartCall = std::function<std::shared_ptr<detail::Completion>(CallArguments)>;

  std::shared_ptr<detail::Completion> start_call(Peer peer, const std::string& name,
                                                 const CallArguments& arguments,
                                                 const CallOptions& options) const;
  std::vector<std::pair<Value, std::exception_ptr>> call_each(const std::string& name,
                                                              const CallArguments& arguments,
                                                              const CallOptions& options) const;
  Value call_each_checked(const std::string& name, const CallArguments& arguments,
                          const CallOptions& options) const;
  StartCall wrap(const std::string& name, Handler function, const RemoteOptions& options) const;

  static CallArguments pack(const CallArguments& arguments) { return arguments; }
  template <typename... Arguments>
  static CallArguments pack(const Arguments&... arguments) {
    return {Values{to_value(arguments)...}};
  }

  template <typename T>
  static Pending<T> pending(std::shared_ptr<detail::Completion> completion) {
    return Pending<T>(std::move(completion),
                      []([[maybe_unused]] const detail::Result& result) -> T {
                        if constexpr (!std::is_void_v<T>)
                          return from_value<T>(std::get<Value>(result));
                      });
  }

  std::shared_ptr<detail::GroupImpl> impl_;
};

/// "tp [0, 1]"
std::ostream& operator<<(std::ostream& out, const Group& group);

}  // namespace rankmesh
