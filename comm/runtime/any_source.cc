#include "rankmesh/comm/runtime/any_source.h"

#include <utility>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/ops.h"

namespace rankmesh::detail {

Task recv_from_any(const std::shared_ptr<GroupImpl>& group, const at::Tensor& tensor, int tag) {
  const std::shared_ptr<Channels> channels = group->channels();
  ops::Arguments arguments(*group, Operation::kRecv);
  arguments.route({kAnyPeer, Transfer::Direction::kRecv, tag});
  arguments.writes(tensor);
  if (!tensor.is_cpu()) arguments.refuse("only a CPU tensor can come from any source");
  if (!group->has_peers()) arguments.refuse("there is no other member to receive from");
  arguments.call.uniform = {tensor};
  return {std::move(arguments.call), [=](PrimitiveRunner& /*runner*/) {
            const int source = channels->transfers().source_for(tag);
            Task receive = ops::recv(*group, tensor, source, {}, tag);
            receive.call.through_torch = true;
            group->run(std::move(receive));
            return Result(Value(source));
          }};
}

}  // namespace rankmesh::detail
