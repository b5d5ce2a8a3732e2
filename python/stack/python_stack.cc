// Reads the interpreter's frames as a debugger would, by copying them through the kernel. The
// thread keeps running meanwhile, so a pointer may be stale. Following one then makes the read
// fail, but never crashes the process.

#include "rankmesh/python/stack/python_stack.h"

// Only the interpreter's internal headers define its frames. They need this macro, which is why
// this file is compiled separately from the binding.
#define Py_BUILD_CORE_MODULE  // NOLINT(readability-identifier-naming)
#include <Python.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <filesystem>
#include <utility>

#include <fmt/format.h>

namespace rankmesh::python {
namespace {

/// Thrown when the memory is no longer mapped, or no longer holds the expected object.
struct Torn {};

void copy_from(const void* address, void* into, std::size_t bytes) {
  const iovec local{into, bytes};
  const iovec remote{const_cast<void*>(address), bytes};
  if (std::cmp_not_equal(process_vm_readv(getpid(), &local, 1, &remote, 1, 0), bytes)) throw Torn();
}

template <typename T>
T copy_of(const void* address) {
  T copy;
  copy_from(address, &copy, sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  return copy;
}

template <typename T>
T object_at(const void* address, const PyTypeObject& type) {
  if (copy_of<PyObject>(address).ob_type != &type) throw Torn();
  return copy_of<T>(address);
}

/// Returns the Python string at `address` in UTF-8, cut short if it is very long.
std::string text_at(const PyObject* address) {
  constexpr Py_ssize_t kLongest = 1024;
  const auto header = object_at<PyASCIIObject>(address, PyUnicode_Type);
  const std::size_t width = header.state.kind;
  if (!header.state.compact || header.length < 0 || width == 0 || width > 4) throw Torn();
  const std::size_t offset = header.state.ascii ? sizeof(header) : sizeof(PyCompactUnicodeObject);
  std::string units(std::min(header.length, kLongest) * width, '\0');
  copy_from(reinterpret_cast<const char*>(address) + offset, units.data(), units.size());
  if (header.state.ascii) return units;
  std::u32string points(units.size() / width, U'\0');
  for (std::size_t i = 0; i < points.size(); ++i) {
    std::memcpy(&points[i], &units[i * width], width);
    // Python represents the undecodable bytes of a file name as lone surrogates.
    if ((points[i] >= 0xD800 && points[i] < 0xE000) || points[i] > 0x10FFFF) points[i] = U'?';
  }
  const std::u8string text = std::filesystem::path(points).u8string();
  return {text.begin(), text.end()};
}

/// Returns the line of an instruction, by running Python's own decoder on a copy of the line table.
int line_at(PyCodeObject code, int offset) {
  constexpr Py_ssize_t kLongest = 1 << 24;
  constexpr std::size_t kPadding = 64;
  const Py_ssize_t length = object_at<PyVarObject>(code.co_linetable, PyBytes_Type).ob_size;
  if (length < 0 || length > kLongest) throw Torn();
  const std::size_t bytes = offsetof(PyBytesObject, ob_sval) + length;
  std::vector<std::max_align_t> table(((bytes + kPadding) / sizeof(std::max_align_t)) + 1);
  copy_from(code.co_linetable, table.data(), bytes);
  reinterpret_cast<PyVarObject*>(table.data())->ob_size = length;
  code.co_linetable = reinterpret_cast<PyObject*>(table.data());
#if PY_VERSION_HEX >= 0x030C0000
  code._co_monitoring = nullptr;
#elif PY_VERSION_HEX >= 0x030B0000
  code._co_linearray = nullptr;
#endif
  return PyCode_Addr2Line(&code, offset);
}

struct Frame {
  const void* code;  ///< null if the frame only marks a call from C
  int offset;        ///< the current instruction's offset in the code, in bytes
  const void* caller;
};

#if PY_VERSION_HEX >= 0x030B0000
int offset_in(const void* code, const void* instruction) {
  return static_cast<int>(static_cast<const char*>(instruction) - static_cast<const char*>(code) -
                          offsetof(PyCodeObject, co_code_adaptive));
}
#endif

Frame frame_at(const void* address) {
#if PY_VERSION_HEX >= 0x030E0000
  const auto frame = copy_of<_PyInterpreterFrame>(address);
  const void* code = reinterpret_cast<const void*>(frame.f_executable.bits & ~std::uintptr_t{3});
  return {frame.owner >= FRAME_OWNED_BY_INTERPRETER ? nullptr : code,
          offset_in(code, frame.instr_ptr), frame.previous};
#elif PY_VERSION_HEX >= 0x030D0000
  const auto frame = copy_of<_PyInterpreterFrame>(address);
  return {frame.owner == FRAME_OWNED_BY_CSTACK ? nullptr : frame.f_executable,
          offset_in(frame.f_executable, frame.instr_ptr), frame.previous};
#elif PY_VERSION_HEX >= 0x030C0000
  const auto frame = copy_of<_PyInterpreterFrame>(address);
  return {frame.owner == FRAME_OWNED_BY_CSTACK ? nullptr : frame.f_code,
          offset_in(frame.f_code, frame.prev_instr), frame.previous};
#elif PY_VERSION_HEX >= 0x030B0000
  const auto frame = copy_of<_PyInterpreterFrame>(address);
  return {frame.f_code, offset_in(frame.f_code, frame.prev_instr), frame.previous};
#else
  const auto frame = copy_of<PyFrameObject>(address);
  return {frame.f_code, frame.f_lasti * 2, frame.f_back};
#endif
}

const void* innermost_frame(const PyThreadState& thread) {
#if PY_VERSION_HEX >= 0x030D0000
  return thread.current_frame;
#elif PY_VERSION_HEX >= 0x030B0000
  return copy_of<_PyCFrame>(thread.cframe).current_frame;
#else
  return thread.frame;
#endif
}

struct Thread {
  const PyThreadState* state;
  std::uint64_t id;  ///< tells the thread from a later one whose state has the same address
};

struct Folders {
  std::vector<std::string> libraries;
  std::filesystem::path current;
};

detail::Stack read_stack(const Thread& thread, const Folders& folders) {
  const auto state = copy_of<PyThreadState>(thread.state);
  detail::Stack stack;
  const void* next = state.id == thread.id ? innermost_frame(state) : nullptr;
  for (std::size_t seen = 0;
       next != nullptr && stack.size() < detail::kMostFrames && seen < 2 * detail::kMostFrames;
       ++seen) {
    const Frame frame = frame_at(next);
    next = frame.caller;
    if (frame.code == nullptr) continue;
    const auto code = object_at<PyCodeObject>(frame.code, PyCode_Type);
    const std::string file = text_at(code.co_filename);
    // The interpreter inserts a frame with this file name when it optimizes a constructor call.
    if (file == "__init__") continue;
    // A name such as "<string>" is no file's.
    const std::string path = file.starts_with('<') ? file : (folders.current / file).string();
    const auto holds_file = [&](const std::string& library) { return path.starts_with(library); };
    stack.push_back(
        {fmt::format("{}:{} in {}", path, line_at(code, frame.offset), text_at(code.co_name)),
         std::ranges::any_of(folders.libraries, holds_file)});
  }
  return stack;
}

/// Returns an empty stack if the frames keep changing under the reader.
detail::Stack read_whole_stack(const Thread& thread, const Folders& folders) {
  constexpr int kAttempts = 20;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    try {
      return read_stack(thread, folders);
    } catch (const Torn&) {
      continue;
    }
  }
  return {};
}

/// Returns the interpreter's threads, oldest first, or none if one ends while the list is read.
std::vector<Thread> threads_of(PyInterpreterState* interpreter) {
  constexpr std::size_t kMostThreads = 4096;
  std::vector<Thread> threads;
  try {
    const PyThreadState* next = PyInterpreterState_ThreadHead(interpreter);
    while (next != nullptr && threads.size() < kMostThreads) {
      const auto state = copy_of<PyThreadState>(next);
      if (state.interp != interpreter) return {};
      threads.push_back({next, state.id});
      next = state.next;
    }
  } catch (const Torn&) {
    return {};
  }
  std::ranges::sort(threads, {}, &Thread::id);
  return threads;
}

bool has_program_code(const detail::Stack& stack) {
  return !std::ranges::all_of(stack, &detail::StackFrame::is_library);
}

Thread this_thread() {
  const PyThreadState* state = PyThreadState_Get();
  return {state, state->id};
}

Folders folders_with(std::vector<std::string> libraries) {
  std::error_code deleted;
  return {std::move(libraries), std::filesystem::current_path(deleted)};
}

}  // namespace

detail::StackReader python_stack_reader(std::vector<std::string> libraries) {
  return [thread = this_thread(), folders = folders_with(std::move(libraries))] {
    return read_whole_stack(thread, folders);
  };
}

detail::StackReader program_stack_reader(std::vector<std::string> libraries) {
  return [thread = this_thread(), interpreter = PyInterpreterState_Get(),
          folders = folders_with(std::move(libraries))] {
    detail::Stack own = read_whole_stack(thread, folders);
    // The program's frames may lie beyond the end of a stack that was cut short.
    if (has_program_code(own) || own.size() == detail::kMostFrames) return own;
    for (const Thread& other : threads_of(interpreter)) {
      detail::Stack stack = read_whole_stack(other, folders);
      if (has_program_code(stack)) return stack;
    }
    return own;
  };
}

}  // namespace rankmesh::python
