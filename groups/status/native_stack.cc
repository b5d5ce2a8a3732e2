// Reads another thread's native stack, and has libtorch give the frames their names.

#include <dlfcn.h>
#include <sys/auxv.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <mutex>

#include <c10/util/Type.h>
#include <fmt/format.h>
#include <torch/csrc/profiler/unwind/unwind.h>

#include "rankmesh/groups/status/stack.h"
#include "rankmesh/groups/status/unwinder.h"

namespace rankmesh::detail {
namespace {

bool is_in_program(void* address) {
  Dl_info its{};
  Dl_info program{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel gives it
  return dladdr(reinterpret_cast<void*>(getauxval(AT_ENTRY)), &program) != 0 &&
         dladdr(address, &its) != 0 && its.dli_fbase == program.dli_fbase;
}

/// Returns a function's name without its return type, template arguments and parameters, which can
/// fill a screen.
std::string short_name(const std::string& symbol) {
  const std::string full = c10::demangle(symbol.c_str());
  std::string name;
  int depth = 0;
  for (const char each : full) {
    const bool opens = each == '<' || each == '(' || each == '{';
    const bool closes = depth > 0 && (each == '>' || each == ')' || each == '}');
    if (depth == 0 && !opens) name += each;
    depth += static_cast<int>(opens) - static_cast<int>(closes);
  }
  for (const std::string_view noise : {" const", "::::"}) {
    while (name.find(noise) != std::string::npos)
      name.replace(name.find(noise), noise.size(), noise == "::::" ? "::" : "");
  }
  name = name.substr(0, name.find(" [clone"));
  name.erase(0, name.rfind(' ') + 1);
  return name.starts_with("::") ? name.substr(2) : name;
}

Stack named(const std::vector<void*>& addresses) {
  // The symbolizer caches its results, so a thread that had to wait for this lock finishes quickly.
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  const auto frames = torch::unwind::symbolize(addresses, torch::unwind::Mode::fast);
  lock.unlock();
  Stack stack;
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const std::filesystem::path file = frames[i].filename;
    const std::string function = short_name(frames[i].funcname);
    // Without debug information, the file is the binary and the line an offset.
    const auto binary = torch::unwind::libraryFor(addresses[i]);
    const bool has_line = binary && binary->first != file && file != "??";
    const bool is_library =
        !is_in_program(addresses[i]) ||
        std::ranges::any_of(std::array{"std::", "__", "at::", "c10", "rankmesh::detail::"},
                            [&](const char* prefix) { return function.starts_with(prefix); });
    stack.push_back({has_line
                         ? fmt::format("{}:{} in {}", file.string(), frames[i].lineno, function)
                         : fmt::format("{} in {}", file.string(), function),
                     is_library});
  }
  return stack;
}

/// The readers that threads have set. It is never destroyed, because threads may outlive main().
struct ThreadReaders {
  static ThreadReaders& instance() {
    static auto* readers = new ThreadReaders();
    return *readers;
  }

  std::mutex mutex;
  std::map<pid_t, StackReader> by_thread;
};

}  // namespace

std::shared_ptr<void> set_stack_reader_of_this_thread(StackReader reader) {
  ThreadReaders& readers = ThreadReaders::instance();
  const std::scoped_lock lock(readers.mutex);
  readers.by_thread[this_thread_id()] = std::move(reader);
  return {nullptr, [&readers, thread = this_thread_id()](void* /*null*/) {
            const std::scoped_lock erasing(readers.mutex);
            readers.by_thread.erase(thread);
          }};
}

Stack stack_of_thread(pid_t thread) {
  ThreadReaders& readers = ThreadReaders::instance();
  std::unique_lock lock(readers.mutex);
  const auto found = readers.by_thread.find(thread);
  const StackReader read = found == readers.by_thread.end() ? nullptr : found->second;
  lock.unlock();
  const Stack stack = read ? read() : Stack();
  return stack.empty() ? named(return_addresses_of(thread)) : stack;
}

StackReader native_stack_reader() {
  return [thread = this_thread_id()] { return named(return_addresses_of(thread)); };
}

}  // namespace rankmesh::detail
