#pragma once

#include <gmock/gmock.h>

#include "rankmesh/testing/scripted_group.h"

namespace rankmesh {

/// A GoogleMock mock of a group, with the rank and size that you choose. It converts to a Group.
/// ScriptedGroup explains which calls reach its methods, and what they return by default.
///
///     MockGroup tp(/*rank=*/1, /*size=*/4);
///     pgs.set("tp", tp);
///     EXPECT_CALL(tp, all_reduce(HasShape({2, 8}), ReduceOp("sum")));
class MockGroup : public ScriptedGroup {
 public:
  using ScriptedGroup::ScriptedGroup;

  MOCK_METHOD(void, all_reduce, (const at::Tensor& tensor, ReduceOp op), (override));
  MOCK_METHOD(void, all_reduce_fused, (const Tensors& tensors, ReduceOp op), (override));
  MOCK_METHOD(void, reduce, (const at::Tensor& tensor, int root, ReduceOp op), (override));
  MOCK_METHOD(void, broadcast, (const at::Tensor& tensor, int root), (override));
  MOCK_METHOD(void, barrier, (), (override));
  MOCK_METHOD(at::Tensor, all_gather, (const at::Tensor& tensor, std::int64_t dim), (override));
  MOCK_METHOD(Tensors, all_gather_v, (const at::Tensor& tensor), (override));
  MOCK_METHOD(at::Tensor, reduce_scatter, (const at::Tensor& tensor, ReduceOp op, std::int64_t dim),
              (override));
  MOCK_METHOD(Tensors, gather, (const at::Tensor& tensor, int root), (override));
  MOCK_METHOD(at::Tensor, scatter, (const Tensors& tensors, int root), (override));
  MOCK_METHOD(at::Tensor, all_to_all, (const at::Tensor& tensor), (override));
  MOCK_METHOD(Tensors, all_to_all_list, (const Tensors& tensors), (override));
  MOCK_METHOD(void, send, (const at::Tensor& tensor, int to), (override));
  MOCK_METHOD(void, recv, (const at::Tensor& tensor, int from), (override));
  MOCK_METHOD(void, send_dict, (const TensorDict& tensors, int to), (override));
  MOCK_METHOD(TensorDict, recv_dict, (int from), (override));
  MOCK_METHOD(TensorDict, broadcast_dict, (const TensorDict& tensors, int root), (override));
  MOCK_METHOD(Values, all_gather_object, (const Value& object), (override));
  MOCK_METHOD(Value, broadcast_object, (const Value& object, int root), (override));
  MOCK_METHOD(Values, gather_object, (const Value& object, int root), (override));
  MOCK_METHOD(Value, scatter_object, (const Values& objects, int root), (override));
  MOCK_METHOD(void, send_object, (const Value& object, int to), (override));
  MOCK_METHOD(Value, recv_object, (int from), (override));
  MOCK_METHOD(Value, call, (int peer, const std::string& name, const Values& arguments),
              (override));
};

}  // namespace rankmesh
