#include "rankmesh/control/host_record_table.h"

#include <fcntl.h>

#include <array>
#include <stdexcept>
#include <system_error>

#include <fmt/format.h>

#include "rankmesh/control/crypto.h"
#include "rankmesh/control/hash.h"
#include "rankmesh/control/memory_file.h"

namespace rankmesh::detail {
namespace {

/// A slot is one byte that holds the record's length, followed by the record. No slot spans two
/// pages, so a process that is killed has written either all of it or none.
using Slot = std::array<char, 1 + HostRecordTable::kLongestRecord>;

off_t offset_of(int process) {
  return process * static_cast<off_t>(sizeof(Slot));
}

struct flock lock_on(int process) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = offset_of(process), .l_len = 1};
}

}  // namespace

HostRecordTable::HostRecordTable()
    : location_{.name = "rankmesh.records." + stable_hash(random_bytes(kKeyBytes))},
      file_(create_memory_file(location_.name)) {
  location_.link = fmt::format("/proc/{}/fd/{}", getpid(), file_.get());
}

void HostRecordTable::join(const Location& shared, int process) {
  if (shared.name != location_.name) file_ = open_memory_file(shared.link, shared.name);
  process_ = process;
  const struct flock own = lock_on(process);
  if (file_ && fcntl(file_.get(), F_OFD_SETLK, &own) != 0) close();
}

void HostRecordTable::publish(const std::string& record) const {
  if (record.size() > kLongestRecord)
    throw std::length_error("the record is too long for the host's record table");
  Slot slot{static_cast<char>(record.size())};
  record.copy(&slot[1], kLongestRecord);
  if (file_ && pwrite(file_.get(), slot.data(), slot.size(), offset_of(process_)) != sizeof(Slot))
    throw std::system_error(errno, std::generic_category(),
                            "cannot write to the host's record table");
}

// The first read shows that the process had taken its lock, and the second gives its last record.
std::optional<std::string> HostRecordTable::record_if_ended(int process) const {
  struct flock theirs = lock_on(process);
  if (process == process_ || !has(process) || fcntl(file_.get(), F_OFD_GETLK, &theirs) != 0 ||
      theirs.l_type != F_UNLCK)
    return std::nullopt;
  return read(process);
}

std::optional<std::string> HostRecordTable::read(int process) const {
  Slot slot{};
  if (pread(file_.get(), slot.data(), slot.size(), offset_of(process)) != sizeof(Slot) ||
      slot[0] == 0)
    return std::nullopt;
  return std::string(&slot[1], kLongestRecord).substr(0, slot[0]);
}

}  // namespace rankmesh::detail
