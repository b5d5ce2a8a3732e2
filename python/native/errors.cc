#include "rankmesh/python/native/errors.h"

#include "rankmesh/comm/types/errors.h"
#include "rankmesh/python/native/casters.h"
#include "rankmesh/testing/run_ranks.h"

namespace rankmesh::python {
namespace {

template <typename Kind>
bool is_a(const Error& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

const char* class_of(const Error& error) {
  // The first match wins, so each class comes before its base.
  if (is_a<NanError>(error)) return "NanError";
  if (is_a<ArgumentError>(error)) return "ArgumentError";
  if (is_a<SpecError>(error)) return "SpecError";
  if (is_a<TimeoutError>(error)) return "TimeoutError";
  if (is_a<PeerError>(error)) return "PeerError";
  if (is_a<GpuError>(error)) return "GpuError";
  if (is_a<DeadlockError>(error)) return "DeadlockError";
  if (is_a<RecoveryError>(error)) return "RecoveryError";
  if (is_a<ExcludedError>(error)) return "ExcludedError";
  if (is_a<RemoteError>(error)) return "RemoteError";
  if (is_a<AbortedError>(error)) return "AbortedError";
  if (is_a<MismatchError>(error)) return "MismatchError";
  if (is_a<SetupError>(error)) return "SetupError";
  if (is_a<UnsetGroupError>(error)) return "UnsetGroupError";
  if (is_a<RankError>(error)) return "RankError";
  return "Error";
}

py::object decode_utf8(std::string_view text) {
  return py::bytes(text).attr("decode")("utf-8", "replace");
}

py::object python_verdict(const py::module_& errors, const Verdict& verdict) {
  return errors.attr("Verdict")(detail::kCauseNames.at(static_cast<std::size_t>(verdict.cause)),
                                verdict.culprits, decode_utf8(verdict.text),
                                decode_utf8(verdict.finding));
}

}  // namespace

py::object python_error(const std::exception_ptr& error) try {
  std::rethrow_exception(error);
} catch (const Error& own) {
  const py::module_ errors = py::module_::import("rankmesh.errors");
  py::object result = errors.attr(class_of(own))(decode_utf8(own.what()));
  if (const auto* failed = dynamic_cast<const CommunicationError*>(&own)) {
    result.attr("verdict") = python_verdict(errors, failed->verdict());
  } else if (const auto* remote = dynamic_cast<const RemoteError*>(&own)) {
    result.attr("peer") = remote->peer();
    result.attr("function") = decode_utf8(remote->function());
    result.attr("reason") = decode_utf8(remote->reason());
    result.attr("traceback") = decode_utf8(remote->traceback());
    if (!remote->traceback().empty()) {
      result.attr("__cause__") = errors.attr("RemoteTraceback")(
          py::str("on rank {}:\n{}").format(remote->peer().value(), result.attr("traceback")));
    }
  } else if (const auto* spec = dynamic_cast<const SpecError*>(&own)) {
    result.attr("line") = spec->line();
    result.attr("column") = spec->column();
  } else if (const auto* rank = dynamic_cast<const RankError*>(&own)) {
    result.attr("rank") = rank->rank();
  }
  return result;
}

std::string describe_error(const py::error_already_set& error) {
  return py::str("{}: {}")
      .format(error.type().attr("__name__"), error.value())
      .attr("encode")("utf-8", "replace")
      .cast<std::string>();
}

std::string traceback_of(const py::error_already_set& error) try {
  const py::object trace = error.trace() ? error.trace() : py::none();
  const py::object lines =
      py::module_::import("traceback").attr("format_exception")(error.type(), error.value(), trace);
  return py::str("")
      .attr("join")(lines)
      .attr("rstrip")()
      .attr("encode")("utf-8", "replace")
      .cast<std::string>();
} catch (const py::error_already_set& failure) {
  return "the traceback could not be formatted: " + describe_error(failure);
}

// The translator applies to every extension module, so that torch.distributed's calls on our groups
// raise our errors too.
void translate_errors() {
  py::register_exception_translator(
      // NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11's signature
      [](std::exception_ptr error) {
        const py::object raised = python_error(error);
        py::set_error(py::type::handle_of(raised), raised);
      });
}

}  // namespace rankmesh::python
