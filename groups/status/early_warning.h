#pragma once

#include <memory>

#include "rankmesh/comm/runtime/recorder.h"
#include "rankmesh/comm/runtime/verdict/inquiry.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {

/// `runtime.warn_after`. A rank whose call has waited that long asks for a survey, whose
/// coordinator logs the verdict, unless it has logged that finding before.
class EarlyWarning {
 public:
  /// Listens on `endpoint`, which must stop before stop() is called.
  EarlyWarning(std::shared_ptr<Endpoint> endpoint, const Inquiry::Context& context,
               std::shared_ptr<Recorder> recorder, Duration after);

  void stop() { asking_.drain(); }

 private:
  void check();

  std::shared_ptr<Endpoint> endpoint_;
  std::shared_ptr<Recorder> recorder_;
  Duration after_;
  Survey survey_;
  WorkQueue asking_{"rankmesh-warn"};
  std::int64_t last_asked_about_ = 0;  // the loop's own
};

}  // namespace rankmesh::detail
