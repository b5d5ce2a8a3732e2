#pragma once

#include <memory>

#include "rankmesh/comm/runtime/recorder.h"
#include "rankmesh/comm/runtime/verdict/inquiry.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {

/// Implements `runtime.warn_after`. When a call has waited that long, its rank asks for a survey of
/// the job. The survey's coordinator prints the verdict as a warning, unless it has printed the
/// same finding before.
class EarlyWarning {
 public:
  /// Listens on `endpoint`, which must be stopped before stop() is called.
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
  std::int64_t last_asked_about_ = 0;  ///< The id of a call. Only the event loop uses it.
};

}  // namespace rankmesh::detail
