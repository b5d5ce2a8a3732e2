#pragma once

#include <sys/types.h>

#include <vector>

namespace rankmesh::detail {

/// Returns the kernel's number for the calling thread.
pid_t this_thread_id();

/// Returns the return addresses on the stack of one of this process's threads, the innermost first.
/// A handler of SIGURG on that thread unwinds it. The result is empty if the program has its own
/// handler of that signal, or if the thread does not reach a safe point within a second.
std::vector<void*> return_addresses_of(pid_t thread);

}  // namespace rankmesh::detail
