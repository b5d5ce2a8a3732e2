#include "rankmesh/comm/group.h"

#include <ostream>
#include <utility>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/comm/runtime/group_impl.h"
#include "rankmesh/comm/torch/process_group.h"

namespace rankmesh {

namespace ops = detail::ops;
using detail::Operation;
using detail::unwrap;

Group::Group(std::shared_ptr<detail::GroupImpl> impl) : impl_(std::move(impl)) {}

const std::string& Group::name() const {
  return impl_->name;
}

int Group::rank() const {
  return impl_->rank;
}

int Group::size() const {
  return impl_->size();
}

const Ranks& Group::ranks() const {
  return impl_->ranks;
}

at::Device Group::device() const {
  return impl_->device;
}

Group Group::cpu() const {
  return Group(impl_->shadow());
}

void Group::connect() const {
  impl_->connect(std::nullopt);
}

void Group::connect(Peer peer) const {
  impl_->connect(ops::Arguments(*impl_, Operation::kConnect).member("peer", peer));
}

bool Group::is_initialized() const {
  return !impl_->has_peers() || impl_->channels()->connected(!device().is_cpu());
}

std::optional<std::string> Group::backend_name() const {
  const auto communicator = impl_->channels()->connected(!device().is_cpu());
  return communicator ? std::optional(communicator->name()) : std::nullopt;
}

c10::intrusive_ptr<c10d::ProcessGroup> Group::torch() const {
  return detail::torch_group(*impl_);
}

c10::intrusive_ptr<c10d::Backend> Group::backend() const {
  const auto communicator = impl_->connect(std::nullopt);
  if (!communicator) return {};
  c10d::Backend* bare = communicator->c10d_backend();
  return bare != nullptr ? c10::intrusive_ptr<c10d::Backend>::reclaim_copy(bare)
                         : torch()->getBackend(device().type());
}

void Group::set_timeout(Duration timeout) const {
  impl_->set_timeout(timeout);
}

Duration Group::timeout() const {
  return impl_->channels()->timeout();
}

void Group::abort() const {
  impl_->abort();
}

void Group::close() const {
  if (impl_->is_inherited()) return;
  impl_->release();
  const std::shared_ptr<detail::DeviceWatch> watch = impl_->channels()->generation().watch;
  if (const std::exception_ptr unreported = watch->untold_failure()) {
    watch->note_told();
    std::rethrow_exception(unreported);
  }
}

bool Group::is_closed() const {
  return impl_->is_released();
}

void Group::set_checks(RuntimeSpec::Checks checks) const {
  impl_->checks = checks;
}

RuntimeSpec::Checks Group::checks() const {
  return impl_->checks;
}

std::vector<TraceEntry> Group::trace() const {
  const auto channels = impl_->channels();
  channels->work().sweep();
  return channels->job().recorder->trace(&channels->group());
}

GroupStats Group::stats() const {
  const auto channels = impl_->channels();
  channels->work().sweep();
  const detail::WaitLedger ledger = channels->job().recorder->ledger();
  const auto found = ledger.accounts().find(name());
  return found == ledger.accounts().end() ? GroupStats() : found->second.stats;
}

void Group::reset_trace() const {
  impl_->reset_trace();
}

void Group::set_timing(bool on) const {
  impl_->timing = on;
}

// Defines the methods NAME and NAME_async. Both build a task with ops::NAME and hand it to the
// group.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define RANKMESH_OPERATION(T, NAME, parameters, ...)                 \
  T Group::NAME parameters const {                                   \
    return unwrap<T>(impl_->run(ops::NAME(*impl_, __VA_ARGS__)));    \
  }                                                                  \
  Pending<T> Group::NAME##_async parameters const {                  \
    return Pending<T>(impl_->start(ops::NAME(*impl_, __VA_ARGS__))); \
  }
// NOLINTEND(bugprone-macro-parentheses)

RANKMESH_OPERATION(void, all_reduce, (const at::Tensor& tensor, const ReduceOptions& options),
                   tensor, options)
RANKMESH_OPERATION(void, all_reduce_fused, (const Tensors& tensors, const ReduceOptions& options),
                   tensors, options)
RANKMESH_OPERATION(void, reduce,
                   (const at::Tensor& tensor, Peer root, const ReduceOptions& options), tensor,
                   root, options)
RANKMESH_OPERATION(void, broadcast,
                   (const at::Tensor& tensor, Peer root, const CallOptions& options), tensor, root,
                   options)
RANKMESH_OPERATION(void, barrier, (const CallOptions& options), options)
RANKMESH_OPERATION(at::Tensor, all_gather,
                   (const at::Tensor& tensor, const AllGatherOptions& options), tensor, options)
RANKMESH_OPERATION(Tensors, all_gather_v, (const at::Tensor& tensor, const GatherOptions& options),
                   tensor, options)
RANKMESH_OPERATION(at::Tensor, reduce_scatter,
                   (const at::Tensor& tensor, const ReduceScatterOptions& options), tensor, options)
RANKMESH_OPERATION(Tensors, gather,
                   (const at::Tensor& tensor, Peer root, const GatherOptions& options), tensor,
                   root, options)
RANKMESH_OPERATION(at::Tensor, scatter,
                   (const Tensors& tensors, Peer root, const ScatterOptions& options), tensors,
                   root, options)
RANKMESH_OPERATION(Tensors, all_to_all, (const Tensors& tensors, const GatherOptions& options),
                   tensors, options)
RANKMESH_OPERATION(at::Tensor, all_to_all,
                   (const at::Tensor& tensor, const AllToAllOptions& options), tensor, options)
RANKMESH_OPERATION(void, send, (const at::Tensor& tensor, Peer to, const CallOptions& options),
                   tensor, to, options)
RANKMESH_OPERATION(void, recv, (const at::Tensor& tensor, Peer from, const CallOptions& options),
                   tensor, from, options)
RANKMESH_OPERATION(void, exchange,
                   (const std::vector<Transfer>& transfers, const ExchangeOptions& options),
                   transfers, options)
RANKMESH_OPERATION(at::Tensor, ring_shift,
                   (const at::Tensor& tensor, const RingShiftOptions& options), tensor, options)
RANKMESH_OPERATION(void, send_dict,
                   (const TensorDict& tensors, Peer to, const CallOptions& options), tensors, to,
                   options)
RANKMESH_OPERATION(TensorDict, recv_dict, (Peer from, const CallOptions& options), from, options)
RANKMESH_OPERATION(TensorDict, broadcast_dict,
                   (const TensorDict& tensors, Peer root, const CallOptions& options), tensors,
                   root, options)

#undef RANKMESH_OPERATION

Value Group::run_object(Operation operation, const Value& value, Peer peer,
                        const CallOptions& options) const {
  return unwrap<Value>(impl_->run(ops::object(*impl_, operation, value, peer, options)));
}

std::shared_ptr<detail::Completion> Group::start_object(Operation operation, const Value& value,
                                                        Peer peer,
                                                        const CallOptions& options) const {
  return impl_->start(ops::object(*impl_, operation, value, peer, options));
}

std::ostream& operator<<(std::ostream& out, const Group& group) {
  return out << group.name() << ' ' << group.ranks();
}

}  // namespace rankmesh
