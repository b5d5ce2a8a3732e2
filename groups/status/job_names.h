#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/groups/bootstrap/status_address.h"

/// The names by which `rankmesh status` finds a job on this host, without the address of its store.
/// "job-ID" names one collection, and "pid-PID" the newest collection of a process.
namespace rankmesh::detail {

std::string name_of_job(const LocalJob& job);
std::string name_of_process(pid_t pid);

/// Returns the job with that name, or nothing if the text is no such name. Throws SetupError if it
/// is the name of no job of this user on this host.
std::optional<LocalJob> find_named_job(const std::string& name);

/// Returns the address to ask when none is given: $MASTER_ADDR and $MASTER_PORT, or else the name
/// of this user's only job on this host. Throws SetupError if there is no job, and an ArgumentError
/// that lists them if there are several.
std::string default_job_address();

/// Replaces control characters other than newlines. Text that comes from a job's program must not
/// be able to control the reader's terminal.
std::string printable(std::string text);

}  // namespace rankmesh::detail
