#include "rankmesh/comm/backends/shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <system_error>

#include <fmt/format.h>

#include "rankmesh/control/memory_file.h"

namespace rankmesh::detail::shm {
namespace {

void check_call(bool succeeded, const std::string& what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

std::shared_ptr<std::byte> map_file(int descriptor, std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  check_call(start != MAP_FAILED, "mmap");
  std::shared_ptr<std::byte> memory(static_cast<std::byte*>(start),
                                    [bytes](std::byte* mapped) { munmap(mapped, bytes); });
  check_call(madvise(start, bytes, MADV_DONTFORK) == 0, "madvise");
  return memory;
}

struct flock lock_of(int member) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = member, .l_len = 1};
}

}  // namespace

Segment::Segment(std::size_t bytes) : file_(create_memory_file("rankmesh-segment")) {
  // Growing a file beyond the process's limit on file sizes would end the process with SIGXFSZ.
  rlimit largest{};
  if (getrlimit(RLIMIT_FSIZE, &largest) == 0 && largest.rlim_cur < bytes)
    throw std::runtime_error(fmt::format("it needs {} bytes, more than `ulimit -f` allows", bytes));
  check_call(ftruncate(file_.get(), static_cast<off_t>(bytes)) == 0, "ftruncate");
  attach(bytes, 0);
  offer_.emplace(file_);
}

Segment::Segment(const SegmentAddress& address, std::size_t bytes, int member,
                 const Deadline& deadline, const std::stop_token& stop)
    : file_(take_offered_file(address, deadline, stop)) {
  attach(bytes, member);
}

// Each member shows that it is alive by locking one byte of the file. The lock belongs to a second
// open file description, which only a mapping keeps open. Forked children do not inherit that
// mapping, so a data loader's workers cannot make a dead member look alive.
void Segment::attach(std::size_t bytes, int member) {
  memory_ = map_file(file_.get(), bytes);
  {
    const std::string path = fmt::format("/proc/self/fd/{}", file_.get());
    const Descriptor again(open(path.c_str(), O_RDWR | O_CLOEXEC));
    check_call(again.get() >= 0, path);
    struct flock lock = lock_of(member);
    check_call(fcntl(again.get(), F_OFD_SETLK, &lock) == 0, "locking the file");
    lock_mapping_ = map_file(again.get(), 1);
  }
  if (!is_held_by(member))
    throw std::runtime_error("this kernel drops the file lock that shows a member is alive");
}

bool Segment::is_held_by(int member) const {
  struct flock lock = lock_of(member);
  check_call(fcntl(file_.get(), F_OFD_GETLK, &lock) == 0, "checking a member's lock");
  return lock.l_type != F_UNLCK;
}

}  // namespace rankmesh::detail::shm
