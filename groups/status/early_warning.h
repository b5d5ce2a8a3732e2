#pragma once

#include <memory>
#include <optional>

#include "rankmesh/comm/runtime/recorder.h"
#include "rankmesh/comm/runtime/verdict/inquiry.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {

/// Implements `runtime.warn_after`. When a call has waited that long, or a rank has made none for
/// that long, the rank asks for a survey of the job. The survey's coordinator prints the verdict as
/// a warning, unless it has printed the same finding before. It also warns, once for each stall, if
/// all ranks have stopped making calls.
class EarlyWarning {
 public:
  /// Listens on `endpoint`, which must be stopped before stop() is called.
  EarlyWarning(std::shared_ptr<Endpoint> endpoint, const Inquiry::Context& context,
               std::shared_ptr<Recorder> recorder, Duration after);

  void stop() { asking_.drain(); }

 private:
  void check();
  void ask_for_rounds(int count);

  std::shared_ptr<Endpoint> endpoint_;
  std::shared_ptr<Recorder> recorder_;
  Duration after_;
  Survey survey_;
  WorkQueue asking_{"rankmesh-warn"};
  // These are the ids of calls, and only the event loop uses them.
  std::int64_t last_asked_about_ = 0;
  std::optional<std::int64_t> last_idle_after_;
};

}  // namespace rankmesh::detail
