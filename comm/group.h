#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/intrusive_ptr.h>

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

/// A set of ranks that communicate with one another. A Group is a small handle, and its copies all
/// refer to the same group.
///
/// Every member must issue the group's collectives in the same order, and from one thread at a
/// time. Other groups, including this one's shadow (see cpu()), may be used from other threads
/// meanwhile.
///
/// CUDA tensors travel over NCCL, and CPU tensors over shared memory or Gloo, unless the spec
/// chooses another backend. Each backend connects when it is first used. Tensors may have any
/// strides and any dtype.
///
/// A call with bad arguments throws ArgumentError before anything is sent, and the group stays
/// usable. If the members disagree about a call, it throws MismatchError. After a collective or a
/// transfer has thrown TimeoutError or PeerError, the group throws AbortedError until the ranks
/// have regrouped.
class Group {
 public:
  /// For the library's own use. Programs get their groups from a ProcessGroupCollection.
  explicit Group(std::shared_ptr<detail::GroupImpl> impl);

  /// Returns the group's name, such as "tp".
  [[nodiscard]] const std::string& name() const;
  /// Returns this rank's index within the group, from 0 to size() - 1.
  [[nodiscard]] int rank() const;
  /// Returns the number of members.
  [[nodiscard]] int size() const;
  /// Returns the members' global ranks, in the order of their ranks within the group.
  [[nodiscard]] const Ranks& ranks() const;
  /// Returns the rank within the group of the next member. The first member follows the last.
  [[nodiscard]] int next() const { return (rank() + 1) % size(); }
  /// Returns the rank within the group of the previous member. The last member precedes the first.
  [[nodiscard]] int prev() const { return (rank() + size() - 1) % size(); }
  /// Returns the device whose tensors the group accepts. It always accepts CPU tensors too.
  [[nodiscard]] at::Device device() const;
  /// Returns whether the two handles refer to the same group.
  bool operator==(const Group&) const = default;

  /// Returns the group's shadow, which is an independent group that has the same members and takes
  /// only CPU tensors. The shadow of a shadow is the shadow itself.
  [[nodiscard]] Group cpu() const;
  /// Returns this group as a c10d::ProcessGroup, which also connects on first use and makes the
  /// same checks.
  [[nodiscard]] c10::intrusive_ptr<c10d::ProcessGroup> torch() const;
  /// Connects the group, and returns the c10d backend for device(). On Gloo that is Gloo's own
  /// backend, without our checks. Otherwise it is the backend behind torch(). A group of one has no
  /// backend, and returns null.
  [[nodiscard]] c10::intrusive_ptr<c10d::Backend> backend() const;
  /// Returns the name of the backend that carries collectives on device(), such as "nccl", "shm" or
  /// "gloo". The members choose it as they connect, so the result is empty until then.
  [[nodiscard]] std::optional<std::string> backend_name() const;

  /// Connects the communicator for device() now rather than on first use, which is necessary before
  /// capturing a CUDA graph. Every member must call it.
  void connect() const;
  /// Connects the link that carries sends to and receives from `peer`, who must call it too.
  void connect(Peer peer) const;
  /// Returns whether the communicator for device() is connected. A group of one needs no
  /// communicator, and returns true.
  [[nodiscard]] bool is_initialized() const;
  /// Sets the timeout of all later operations. It counts from the call that starts the operation.
  void set_timeout(Duration timeout) const;
  /// Returns the timeout of operations that are not given one of their own.
  [[nodiscard]] Duration timeout() const;
  /// Makes every blocked call on the group throw AbortedError. Any thread may call it.
  void abort() const;
  /// Finishes the calls that have started, frees the threads and sockets of the group and its
  /// shadow, and stops serving their functions. The group's name can then be used again. Every
  /// member must call it, and calling it again is harmless. If GPU work has failed and no call has
  /// thrown that error yet, this one does.
  void close() const;
  /// Returns whether close() has been called on this group itself, as opposed to its collection.
  [[nodiscard]] bool is_closed() const;
  /// Turns the optional checks on or off for later calls. All members must change `mismatch`
  /// between the same two calls.
  void set_checks(RuntimeSpec::Checks checks) const;
  /// Returns which optional checks are on.
  [[nodiscard]] RuntimeSpec::Checks checks() const;

  // The flight recorder keeps a rank's most recent operations. Any thread may call these methods,
  // even while operations are in progress.

  /// Returns those of the rank's last kTraceLength operations that were on this group, oldest
  /// first.
  [[nodiscard]] std::vector<TraceEntry> trace() const;
  /// Returns trace() as JSON.
  [[nodiscard]] std::string dump_trace() const { return to_json(trace()); }
  /// Forgets the operations that have been recorded for this group.
  void reset_trace() const;
  /// Sets whether later entries of the trace record how long their operation took.
  void set_timing(bool on) const;
  /// Returns this rank's calls, bytes and waiting time in the group so far. The shadow keeps its
  /// own counts.
  [[nodiscard]] GroupStats stats() const;

  // Collectives that work in place.

  /// Replaces every member's `tensor` with the element-wise reduction of all of them.
  void all_reduce(const at::Tensor& tensor, const ReduceOptions& options = {}) const;
  /// All-reduces many tensors in few operations. On a GPU they take one NCCL launch. On the CPU,
  /// the small tensors of each dtype share one operation.
  void all_reduce_fused(const Tensors& tensors, const ReduceOptions& options = {}) const;
  /// Replaces the root's `tensor` with the element-wise reduction of all members' tensors. The
  /// other members' tensors do not change.
  void reduce(const at::Tensor& tensor, Peer root, const ReduceOptions& options = {}) const;
  /// Copies the root's `tensor` into every other member's.
  void broadcast(const at::Tensor& tensor, Peer root, const CallOptions& options = {}) const;
  /// Blocks the host until every member has called it, and has finished the work on its current
  /// stream and its collectives in this group. It connects the communicator for device().
  void barrier(const CallOptions& options = {}) const;

  // Collectives that return a result. A list of tensors is always in the order of the members.

  /// Returns the members' tensors, which must have the same shape, concatenated along
  /// `options.dim`. Gathering scalars gives a vector.
  at::Tensor all_gather(const at::Tensor& tensor, const AllGatherOptions& options = {}) const;
  /// Returns a list of the members' tensors, whose shapes may differ.
  Tensors all_gather_v(const at::Tensor& tensor, const GatherOptions& options = {}) const;
  /// Reduces the members' tensors element-wise, splits the result along `options.dim`, and returns
  /// this member's share.
  at::Tensor reduce_scatter(const at::Tensor& tensor,
                            const ReduceScatterOptions& options = {}) const;
  /// Returns a list of the members' tensors on the root, and an empty list on the other members.
  /// The shapes may differ.
  Tensors gather(const at::Tensor& tensor, Peer root, const GatherOptions& options = {}) const;
  /// Returns the root's `tensors[i]` on member i. The shapes may differ, and only the root needs to
  /// pass a list or to know them.
  at::Tensor scatter(const Tensors& tensors, Peer root, const ScatterOptions& options = {}) const;
  /// Sends `tensors[i]` to member i, and returns what each member sent to this one. The shapes may
  /// differ.
  Tensors all_to_all(const Tensors& tensors, const GatherOptions& options = {}) const;
  /// Splits the rows of `tensor` among the members, and returns the rows that this member receives,
  /// concatenated.
  at::Tensor all_to_all(const at::Tensor& tensor, const AllToAllOptions& options = {}) const;

  // Transfers between two members, in which the other members take no part. In each direction,
  // sends and receives of every form are matched in the order in which they were made. A send may
  // block until its receive has been posted.

  /// Sends `tensor` to another member.
  void send(const at::Tensor& tensor, Peer to, const CallOptions& options = {}) const;
  /// Fills `tensor` with what another member sends, which must have the same shape and dtype.
  void recv(const at::Tensor& tensor, Peer from, const CallOptions& options = {}) const;
  /// Runs all of the transfers at once, so that their order cannot cause a deadlock. A peer may be
  /// this rank itself.
  void exchange(const std::vector<Transfer>& transfers, const ExchangeOptions& options = {}) const;
  /// Sends `tensor` to next() and returns what prev() sent, which must have the same shape.
  /// `options.shift` chooses another distance. Every member must call it.
  at::Tensor ring_shift(const at::Tensor& tensor, const RingShiftOptions& options = {}) const;

  // Dictionaries of tensors. The receiver need not know their keys, shapes or dtypes.

  /// Sends `tensors` to another member, which must call recv_dict().
  void send_dict(const TensorDict& tensors, Peer to, const CallOptions& options = {}) const;
  /// Returns the dictionary that another member passes to send_dict().
  TensorDict recv_dict(Peer from, const CallOptions& options = {}) const;
  /// Returns the root's `tensors` on every member. The other members' argument is ignored.
  TensorDict broadcast_dict(const TensorDict& tensors, Peer root,
                            const CallOptions& options = {}) const;

  /// Plans how to fill every member's `targets` from the members' `sources` of the same names,
  /// however the two are sharded. No values move until the plan is run.
  ///
  /// Every member must call it, and either list may be empty. If anything is wrong with any
  /// member's shards, or the plan would move nothing, all members throw the same MismatchError.
  [[nodiscard]] ReshardPlan plan_reshard(const Shards& sources, const Shards& targets,
                                         const ReshardOptions& options = {}) const;

  // Operations on objects. An object is a Value, or of any type that converts to one (see value.h).
  // Objects always travel over the CPU. One that arrives but is not of the type asked for throws
  // MismatchError.

  /// Returns every member's object, in the order of the members.
  template <typename T>
  std::vector<detail::Owned<T>> all_gather_object(const T& object,
                                                  const CallOptions& options = {}) const {
    return from_value<std::vector<detail::Owned<T>>>(
        run_object(detail::Operation::kAllGatherObject, to_value(object), 0, options));
  }
  /// Returns the root's object on every member.
  template <typename T>
  detail::Owned<T> broadcast_object(const T& object, Peer root,
                                    const CallOptions& options = {}) const {
    return from_value<detail::Owned<T>>(
        run_object(detail::Operation::kBroadcastObject, to_value(object), root, options));
  }
  /// Returns every member's object on the root, and an empty list on the other members.
  template <typename T>
  std::vector<detail::Owned<T>> gather_object(const T& object, Peer root,
                                              const CallOptions& options = {}) const {
    return from_value<std::vector<detail::Owned<T>>>(
        run_object(detail::Operation::kGatherObject, to_value(object), root, options));
  }
  /// Returns the root's `objects[i]` on member i. The other members may pass an empty list.
  template <typename T>
  T scatter_object(const std::vector<T>& objects, Peer root,
                   const CallOptions& options = {}) const {
    return from_value<T>(
        run_object(detail::Operation::kScatterObject, to_value(objects), root, options));
  }
  /// Sends `object` to another member, which must call recv_object().
  template <typename T>
  void send_object(const T& object, Peer to, const CallOptions& options = {}) const {
    run_object(detail::Operation::kSendObject, to_value(object), to, options);
  }
  /// Returns the object that another member passes to send_object().
  template <typename T = Value>
  T recv_object(Peer from, const CallOptions& options = {}) const {
    return from_value<T>(run_object(detail::Operation::kRecvObject, {}, from, options));
  }

  // Remote calls run a function on a peer, which makes no matching call and may be this rank
  // itself. Arguments and results are objects. A tensor among them must stay unchanged until the
  // call has returned.

  /// Lets the members call `function` by this name, until unserve() or close(). It runs on the
  /// library's own threads. Throws ArgumentError if the name is already served.
  void serve(const std::string& name, Handler function, const ServeOptions& options = {}) const;
  /// Stops serving the function of this name. Calls that have already arrived still run.
  void unserve(const std::string& name) const;

  /// Runs the function that `peer` serves under `name`, and returns its result.
  ///
  /// Throws RemoteError if the function throws or the peer refuses the call, TimeoutError if no
  /// answer comes in time, and PeerError if the peer is lost. None of these harms the group, and
  /// the call is never retried.
  template <typename Result = Value, typename... Arguments>
  Result call(Peer peer, const std::string& name, const CallOptions& options,
              const Arguments&... arguments) const {
    return call_async<Result>(peer, name, options, arguments...).wait();
  }
  /// Makes the call with the group's timeout.
  template <typename Result = Value, typename... Arguments>
  Result call(Peer peer, const std::string& name, const Arguments&... arguments) const {
    return call<Result>(peer, name, CallOptions(), arguments...);
  }

  /// Starts a call(), and returns without waiting for its result.
  template <typename Result = Value, typename... Arguments>
  Pending<Result> call_async(Peer peer, const std::string& name, const CallOptions& options,
                             const Arguments&... arguments) const {
    return pending<Result>(start_call(peer, name, pack(arguments...), options));
  }
  /// Starts the call with the group's timeout.
  template <typename Result = Value, typename... Arguments>
  Pending<Result> call_async(Peer peer, const std::string& name,
                             const Arguments&... arguments) const {
    return call_async<Result>(peer, name, CallOptions(), arguments...);
  }

  /// Calls the function on every member at once, including this rank. It waits for all of them, and
  /// returns each member's result or error.
  template <typename Result = Value, typename... Arguments>
  std::vector<Outcome<Result>> call_all(const std::string& name, const CallOptions& options,
                                        const Arguments&... arguments) const {
    std::vector<Outcome<Result>> outcomes;
    for (const auto& [value, error] : call_each(name, pack(arguments...), options))
      outcomes.emplace_back(value, error);
    return outcomes;
  }
  /// Calls every member with the group's timeout.
  template <typename Result = Value, typename... Arguments>
  std::vector<Outcome<Result>> call_all(const std::string& name,
                                        const Arguments&... arguments) const {
    return call_all<Result>(name, CallOptions(), arguments...);
  }

  /// Calls the function on every member at once, and returns a vector of the results. It throws the
  /// first error as soon as that arrives, while the other calls keep running.
  template <typename Result = Value, typename... Arguments>
  auto call_all_checked(const std::string& name, const CallOptions& options,
                        const Arguments&... arguments) const {
    [[maybe_unused]] const Value results = call_each_checked(name, pack(arguments...), options);
    if constexpr (!std::is_void_v<Result>) return from_value<std::vector<Result>>(results);
  }
  /// Calls every member with the group's timeout, and throws the first error.
  template <typename Result = Value, typename... Arguments>
  auto call_all_checked(const std::string& name, const Arguments&... arguments) const {
    return call_all_checked<Result>(name, CallOptions(), arguments...);
  }

  /// Serves `function` under `name`, and returns a callable that runs the peer's function of that
  /// name. Specify `Result` if `options.postprocess` changes the type of the result.
  template <typename Result = detail::Deduced, typename Function>
  auto remote(const std::string& name, Function function, const RemoteOptions& options = {}) const {
    using Own = std::remove_cvref_t<typename decltype(std::function(function))::result_type>;
    using Returned =
        std::conditional_t<std::same_as<Result, detail::Deduced>, detail::Owned<Own>, Result>;
    return [call = wrap(name, std::move(function), options)](const auto&... arguments) -> Returned {
      return pending<Returned>(call(pack(arguments...))).wait();
    };
  }
  /// Does the same for a method. Each rank runs it on its own `object`, which must stay alive for
  /// as long as the method is served.
  template <typename Result = detail::Deduced, typename Method, typename Object>
  auto remote(const std::string& name, Method Object::* method, Object* object,
              const RemoteOptions& options = {}) const {
    return remote<Result>(name, detail::bind_method(method, object), options);
  }

  // Each of these starts the operation of the same name, and returns without waiting for it. With
  // CPU tensors they never block. With CUDA tensors they block while NCCL connects, and while the
  // members exchange any sizes that the caller did not give.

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

  /// For the library's own use. It is not part of the public interface.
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

/// Prints the group's name and members, as in "tp [0, 1]".
std::ostream& operator<<(std::ostream& out, const Group& group);

}  // namespace rankmesh
