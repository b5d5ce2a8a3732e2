#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "rankmesh/comm/group.h"

namespace rankmesh {

/// The base class of MockGroup, which turns each of a group's operations into a virtual method.
/// Blocking calls, asynchronous calls, calls on the shadow and calls through torch() all reach
/// these methods, on the caller's thread, after their arguments have been checked. An exchange
/// arrives as its sends and receives.
///
/// If a method returns None, an undefined tensor or an empty container, the caller gets the result
/// that a FakeRank would give. For an in-place operation, it is up to the method to write the
/// tensor.
class ScriptedGroup {
 public:
  /// Makes a group whose members are the ranks from 0 to `size` - 1. Throws ArgumentError if `rank`
  /// is not one of them.
  ScriptedGroup(int rank, int size, const std::string& name = "mock");
  ScriptedGroup(const ScriptedGroup&) = delete;
  ScriptedGroup& operator=(const ScriptedGroup&) = delete;
  virtual ~ScriptedGroup() = default;

  /// Returns a handle to the group. Its calls throw AbortedError once this object has been
  /// destroyed.
  [[nodiscard]] Group group() const { return Group(impl_); }
  // NOLINTNEXTLINE(google-explicit-constructor): pgs.set("tp", mock)
  operator Group() const { return group(); }

  virtual void all_reduce(const at::Tensor& tensor, ReduceOp op) = 0;
  virtual void all_reduce_fused(const Tensors& tensors, ReduceOp op) = 0;
  virtual void reduce(const at::Tensor& tensor, int root, ReduceOp op) = 0;
  virtual void broadcast(const at::Tensor& tensor, int root) = 0;
  virtual void barrier() = 0;
  virtual at::Tensor all_gather(const at::Tensor& tensor, std::int64_t dim) = 0;
  virtual Tensors all_gather_v(const at::Tensor& tensor) = 0;
  virtual at::Tensor reduce_scatter(const at::Tensor& tensor, ReduceOp op, std::int64_t dim) = 0;
  virtual Tensors gather(const at::Tensor& tensor, int root) = 0;
  virtual at::Tensor scatter(const Tensors& tensors, int root) = 0;
  virtual at::Tensor all_to_all(const at::Tensor& tensor) = 0;
  virtual Tensors all_to_all_list(const Tensors& tensors) = 0;
  virtual void send(const at::Tensor& tensor, int to) = 0;
  virtual void recv(const at::Tensor& tensor, int from) = 0;
  virtual void send_dict(const TensorDict& tensors, int to) = 0;
  virtual TensorDict recv_dict(int from) = 0;
  virtual TensorDict broadcast_dict(const TensorDict& tensors, int root) = 0;
  virtual Values all_gather_object(const Value& object) = 0;
  virtual Value broadcast_object(const Value& object, int root) = 0;
  virtual Values gather_object(const Value& object, int root) = 0;
  virtual Value scatter_object(const Values& objects, int root) = 0;
  virtual void send_object(const Value& object, int to) = 0;
  virtual Value recv_object(int from) = 0;
  virtual Value call(int peer, const std::string& name, const Values& arguments) = 0;

 private:
  std::shared_ptr<int> alive_ = std::make_shared<int>();
  std::shared_ptr<detail::GroupImpl> impl_;
};

}  // namespace rankmesh
