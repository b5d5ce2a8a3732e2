#pragma once

#include <memory>

#include <c10/util/intrusive_ptr.h>

#include "rankmesh/comm/options.h"
#include "rankmesh/comm/pending.h"

namespace c10d {
class Work;
}  // namespace c10d

namespace rankmesh::detail {

/// A started call behind c10d's interface.
c10::intrusive_ptr<c10d::Work> torch_work(std::shared_ptr<Completion> completion, Tensors outputs);

}  // namespace rankmesh::detail
