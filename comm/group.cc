#include "rankmesh/comm/group.h"

#include <ostream>
#include <utility>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/objects.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/comm/runtime/group_impl.h"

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
  return impl_->is_initialized();
}

void Group::set_timeout(Duration timeout) const {
  std::ignore = ops::Arguments(*impl_, Operation::kSetTimeout, timeout);
  impl_->channels()->set_timeout(timeout);
}

Duration Group::timeout() const {
  return impl_->channels()->timeout();
}

void Group::abort() const {
  impl_->abort();
}

void Group::set_checks(RuntimeSpec::Checks checks) const {
  impl_->checks = checks;
}

RuntimeSpec::Checks Group::checks() const {
  return impl_->checks;
}

std::vector<TraceEntry> Group::trace() const {
  return impl_->trace();
}

void Group::reset_trace() const {
  impl_->reset_trace();
}

void Group::set_timing(bool on) const {
  impl_->timing = on;
}

void Group::all_reduce(const at::Tensor& tensor, const ReduceOptions& options) const {
  impl_->run(ops::all_reduce(*impl_, tensor, options));
}

Pending<void> Group::all_reduce_async(const at::Tensor& tensor,
                                      const ReduceOptions& options) const {
  return Pending<void>(impl_->start(ops::all_reduce(*impl_, tensor, options)));
}

void Group::all_reduce_fused(const Tensors& tensors, const ReduceOptions& options) const {
  impl_->run(ops::all_reduce_fused(*impl_, tensors, options));
}

Pending<void> Group::all_reduce_fused_async(const Tensors& tensors,
                                            const ReduceOptions& options) const {
  return Pending<void>(impl_->start(ops::all_reduce_fused(*impl_, tensors, options)));
}

void Group::reduce(const at::Tensor& tensor, Peer root, const ReduceOptions& options) const {
  impl_->run(ops::reduce(*impl_, tensor, root, options));
}

Pending<void> Group::reduce_async(const at::Tensor& tensor, Peer root,
                                  const ReduceOptions& options) const {
  return Pending<void>(impl_->start(ops::reduce(*impl_, tensor, root, options)));
}

void Group::broadcast(const at::Tensor& tensor, Peer root, const CallOptions& options) const {
  impl_->run(ops::broadcast(*impl_, tensor, root, options));
}

Pending<void> Group::broadcast_async(const at::Tensor& tensor, Peer root,
                                     const CallOptions& options) const {
  return Pending<void>(impl_->start(ops::broadcast(*impl_, tensor, root, options)));
}

void Group::barrier(const CallOptions& options) const {
  impl_->run(ops::barrier(*impl_, options));
}

Pending<void> Group::barrier_async(const CallOptions& options) const {
  return Pending<void>(impl_->start(ops::barrier(*impl_, options)));
}

at::Tensor Group::all_gather(const at::Tensor& tensor, const AllGatherOptions& options) const {
  return unwrap<at::Tensor>(impl_->run(ops::all_gather(*impl_, tensor, options)));
}

Pending<at::Tensor> Group::all_gather_async(const at::Tensor& tensor,
                                            const AllGatherOptions& options) const {
  return Pending<at::Tensor>(impl_->start(ops::all_gather(*impl_, tensor, options)));
}

Tensors Group::all_gather_v(const at::Tensor& tensor, const GatherOptions& options) const {
  return unwrap<Tensors>(impl_->run(ops::all_gather_v(*impl_, tensor, options)));
}

Pending<Tensors> Group::all_gather_v_async(const at::Tensor& tensor,
                                           const GatherOptions& options) const {
  return Pending<Tensors>(impl_->start(ops::all_gather_v(*impl_, tensor, options)));
}

at::Tensor Group::reduce_scatter(const at::Tensor& tensor,
                                 const ReduceScatterOptions& options) const {
  return unwrap<at::Tensor>(impl_->run(ops::reduce_scatter(*impl_, tensor, options)));
}

Pending<at::Tensor> Group::reduce_scatter_async(const at::Tensor& tensor,
                                                const ReduceScatterOptions& options) const {
  return Pending<at::Tensor>(impl_->start(ops::reduce_scatter(*impl_, tensor, options)));
}

Tensors Group::gather(const at::Tensor& tensor, Peer root, const GatherOptions& options) const {
  return unwrap<Tensors>(impl_->run(ops::gather(*impl_, tensor, root, options)));
}

Pending<Tensors> Group::gather_async(const at::Tensor& tensor, Peer root,
                                     const GatherOptions& options) const {
  return Pending<Tensors>(impl_->start(ops::gather(*impl_, tensor, root, options)));
}

at::Tensor Group::scatter(const Tensors& tensors, Peer root, const ScatterOptions& options) const {
  return unwrap<at::Tensor>(impl_->run(ops::scatter(*impl_, tensors, root, options)));
}

Pending<at::Tensor> Group::scatter_async(const Tensors& tensors, Peer root,
                                         const ScatterOptions& options) const {
  return Pending<at::Tensor>(impl_->start(ops::scatter(*impl_, tensors, root, options)));
}

Tensors Group::all_to_all(const Tensors& tensors, const GatherOptions& options) const {
  return unwrap<Tensors>(impl_->run(ops::all_to_all(*impl_, tensors, options)));
}

Pending<Tensors> Group::all_to_all_async(const Tensors& tensors,
                                         const GatherOptions& options) const {
  return Pending<Tensors>(impl_->start(ops::all_to_all(*impl_, tensors, options)));
}

at::Tensor Group::all_to_all(const at::Tensor& tensor, const AllToAllOptions& options) const {
  return unwrap<at::Tensor>(impl_->run(ops::all_to_all(*impl_, tensor, options)));
}

Pending<at::Tensor> Group::all_to_all_async(const at::Tensor& tensor,
                                            const AllToAllOptions& options) const {
  return Pending<at::Tensor>(impl_->start(ops::all_to_all(*impl_, tensor, options)));
}

void Group::send(const at::Tensor& tensor, Peer to, const CallOptions& options) const {
  impl_->run(ops::send(*impl_, tensor, to, options));
}

Pending<void> Group::send_async(const at::Tensor& tensor, Peer to,
                                const CallOptions& options) const {
  return Pending<void>(impl_->start(ops::send(*impl_, tensor, to, options)));
}

void Group::recv(const at::Tensor& tensor, Peer from, const CallOptions& options) const {
  impl_->run(ops::recv(*impl_, tensor, from, options));
}

Pending<void> Group::recv_async(const at::Tensor& tensor, Peer from,
                                const CallOptions& options) const {
  return Pending<void>(impl_->start(ops::recv(*impl_, tensor, from, options)));
}

void Group::exchange(const std::vector<Transfer>& transfers, const ExchangeOptions& options) const {
  impl_->run(ops::exchange(*impl_, transfers, options));
}

Pending<void> Group::exchange_async(const std::vector<Transfer>& transfers,
                                    const ExchangeOptions& options) const {
  return Pending<void>(impl_->start(ops::exchange(*impl_, transfers, options)));
}

at::Tensor Group::ring_shift(const at::Tensor& tensor, const RingShiftOptions& options) const {
  return unwrap<at::Tensor>(impl_->run(ops::ring_shift(*impl_, tensor, options)));
}

Pending<at::Tensor> Group::ring_shift_async(const at::Tensor& tensor,
                                            const RingShiftOptions& options) const {
  return Pending<at::Tensor>(impl_->start(ops::ring_shift(*impl_, tensor, options)));
}

void Group::send_dict(const TensorDict& tensors, Peer to, const CallOptions& options) const {
  impl_->run(ops::send_dict(*impl_, tensors, to, options));
}

Pending<void> Group::send_dict_async(const TensorDict& tensors, Peer to,
                                     const CallOptions& options) const {
  return Pending<void>(impl_->start(ops::send_dict(*impl_, tensors, to, options)));
}

TensorDict Group::recv_dict(Peer from, const CallOptions& options) const {
  return unwrap<TensorDict>(impl_->run(ops::recv_dict(*impl_, from, options)));
}

Pending<TensorDict> Group::recv_dict_async(Peer from, const CallOptions& options) const {
  return Pending<TensorDict>(impl_->start(ops::recv_dict(*impl_, from, options)));
}

TensorDict Group::broadcast_dict(const TensorDict& tensors, Peer root,
                                 const CallOptions& options) const {
  return unwrap<TensorDict>(impl_->run(ops::broadcast_dict(*impl_, tensors, root, options)));
}

Pending<TensorDict> Group::broadcast_dict_async(const TensorDict& tensors, Peer root,
                                                const CallOptions& options) const {
  return Pending<TensorDict>(impl_->start(ops::broadcast_dict(*impl_, tensors, root, options)));
}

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
