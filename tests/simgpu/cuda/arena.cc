// Device memory, and CUDA IPC. If $SIMGPU_NO_IPC is set, exporting fails as it does on systems that
// have no IPC.

#include "rankmesh/tests/simgpu/cuda/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>

#include "rankmesh/tests/simgpu/cuda/capture.h"
#include "rankmesh/tests/simgpu/cuda/ledger.h"
#include "rankmesh/tests/simgpu/cuda/regions.h"
#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

/// What a cudaIpcMemHandle_t holds.
struct Block {
  pid_t process;
  int file;
  int gpu;  ///< Its number in the machine.
  off_t offset;
  std::size_t size;

  [[nodiscard]] struct flock lock(short type) const {
    return {.l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
  }
};

/// Another process's block. This one shows that it maps it by a lock on the file.
struct Import {
  Block block;
  int file;
  int references = 1;
};

struct Arena {
  std::mutex mutex;
  int file = memfd_create("simgpu", MFD_CLOEXEC);
  off_t end = 0;  ///< No offset is used twice.
  std::map<void*, Block> blocks;
  std::map<void*, Import> imports;
};

Arena& arena() {
  static auto& one = *new Arena;
  return one;
}

void* map_block(int file, const Block& block) {
  void* start = mmap(nullptr, block.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, block.offset);
  if (start == MAP_FAILED) fatal("the host cannot map device memory");
  return start;
}

}  // namespace

void* allocate_in_arena(std::size_t size) {
  constexpr std::size_t kLargestPage = 64 << 10;
  Arena& all = arena();
  const std::scoped_lock lock(all.mutex);
  const Block block{getpid(), all.file, visible_devices().at(current_device()), all.end,
                    (size / kLargestPage + 1) * kLargestPage};
  all.end += static_cast<off_t>(block.size);
  if (ftruncate(all.file, all.end) != 0) fatal("the host cannot allocate device memory");
  return all.blocks.emplace(map_block(all.file, block), block).first->first;
}

void free_in_arena(void* start) {
  Arena& all = arena();
  const std::scoped_lock lock(all.mutex);
  const Block block = all.blocks.extract(start).mapped();
  struct flock others = block.lock(F_WRLCK);
  if (fcntl(all.file, F_OFD_GETLK, &others) == 0 && others.l_type != F_UNLCK)
    count("freed_while_mapped");
  munmap(start, block.size);
  fallocate(all.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, block.offset,
            static_cast<off_t>(block.size));
}

extern "C" {

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* start) {
  if (std::getenv("SIMGPU_NO_IPC") != nullptr) return fail(cudaErrorNotSupported);
  const std::scoped_lock lock(arena().mutex);
  const auto found = arena().blocks.find(start);
  if (found == arena().blocks.end()) return fail(cudaErrorInvalidValue);
  static_assert(sizeof(Block) <= sizeof(*handle));
  *handle = {};
  std::memcpy(handle, &found->second, sizeof(Block));
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void** start, cudaIpcMemHandle_t handle, unsigned /*flags*/) {
  if (const cudaError_t error = check_uncapturable_call()) return error;
  Block block{};
  std::memcpy(&block, &handle, sizeof(block));
  if (block.process == getpid()) return fail(cudaErrorDeviceUninitialized);
  if (block.gpu != visible_devices().at(current_device()))
    fatal("mapping the memory of another GPU is not simulated");
  Arena& all = arena();
  const std::scoped_lock lock(all.mutex);
  for (auto& [mapped, import] : all.imports) {
    if (import.block.process != block.process || import.block.offset != block.offset) continue;
    ++import.references;
    *start = mapped;
    return cudaSuccess;
  }
  const int file =
      open(fmt::format("/proc/{}/fd/{}", block.process, block.file).c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return fail(cudaErrorInvalidValue);
  struct flock shared = block.lock(F_RDLCK);
  fcntl(file, F_OFD_SETLK, &shared);
  *start = map_block(file, block);
  all.imports.emplace(*start, Import{block, file});
  regions().add(*start, {block.size, cudaMemoryTypeDevice});
  count("mappings");
  count("mappings_made");
  return cudaSuccess;
}

/// As cudaFree does, it waits for the whole device.
cudaError_t cudaIpcCloseMemHandle(void* start) {
  if (const cudaError_t error = check_uncapturable_call()) return error;
  synchronize_device(current_device());
  Arena& all = arena();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.imports.find(start);
  if (found == all.imports.end()) return fail(cudaErrorInvalidValue);
  Import& import = found->second;
  if (--import.references > 0) return cudaSuccess;
  regions().remove(start);
  munmap(start, import.block.size);
  struct flock none = import.block.lock(F_UNLCK);
  fcntl(import.file, F_OFD_SETLK, &none);
  close(import.file);
  all.imports.erase(found);
  count("mappings", -1);
  return cudaSuccess;
}

}  // extern "C"

}  // namespace simgpu
