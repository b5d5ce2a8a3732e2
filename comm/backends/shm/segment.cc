#include "rankmesh/comm/backends/shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <filesystem>
#include <random>
#include <system_error>

#include <fmt/format.h>

#include "rankmesh/control/memory_file.h"

namespace rankmesh::detail::shm {
namespace {

void check_call(bool succeeded, const std::string& what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

std::string random_name() {
  std::random_device random;
  return fmt::format("rankmesh-{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::string path_of(int descriptor) {
  // This avoids getpid(), because /proc may belong to another PID namespace, with other numbers.
  return fmt::format("/proc/{}/fd/{}", std::filesystem::read_symlink("/proc/self").string(),
                     descriptor);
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

Segment::Segment(std::size_t bytes)
    : address_{.name = random_name()}, file_(create_memory_file(address_.name)) {
  // Growing a file beyond the process's limit on file sizes would end the process with SIGXFSZ.
  rlimit largest{};
  if (getrlimit(RLIMIT_FSIZE, &largest) == 0 && largest.rlim_cur < bytes)
    throw std::runtime_error(fmt::format("it needs {} bytes, more than `ulimit -f` allows", bytes));
  check_call(ftruncate(file_.get(), static_cast<off_t>(bytes)) == 0, "ftruncate");
  attach(bytes, 0);
}

Segment::Segment(const SegmentAddress& address, std::size_t bytes, int member)
    : address_(address), file_(open_at(address)) {
  attach(bytes, member);
}

// Check the link before opening it. In another container the same path is an unrelated process's
// file, and even opening that could disturb it. open_memory_file() checks that too, but does not
// say why it failed, which our warning has to.
Descriptor Segment::open_at(const SegmentAddress& address) {
  if (std::filesystem::read_symlink(address.path).string().find(address.name) == std::string::npos)
    throw std::runtime_error(address.path +
                             " is a different file here; the ranks may be in separate containers");
  const int number = open(address.path.c_str(), O_RDWR | O_CLOEXEC);
  check_call(number >= 0, address.path);
  return Descriptor(number);
}

// Each member shows that it is alive by locking one byte of the file. The lock belongs to a second
// open file description, which only a mapping keeps open. Forked children do not inherit that
// mapping, so a data loader's workers cannot make a dead member look alive.
void Segment::attach(std::size_t bytes, int member) {
  address_.path = path_of(file_.get());
  memory_ = map_file(file_.get(), bytes);
  {
    const Descriptor again = open_at(address_);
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
