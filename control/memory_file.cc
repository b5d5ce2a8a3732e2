#include "rankmesh/control/memory_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <system_error>

#include "rankmesh/control/errors.h"

namespace rankmesh::detail {
namespace {

bool leads_to(const std::filesystem::path& link, const std::string& name) {
  std::error_code not_ours;
  return std::filesystem::read_symlink(link, not_ours) == "/memfd:" + name + " (deleted)";
}

}  // namespace

Descriptor create_memory_file(const std::string& name) {
  Descriptor file(memfd_create(name.c_str(), MFD_CLOEXEC));
  if (!file || fchmod(file.get(), S_IRUSR | S_IWUSR) != 0)
    throw SetupError("cannot create a file in memory: " + std::generic_category().message(errno));
  return file;
}

Descriptor open_memory_file(const std::filesystem::path& link, const std::string& name) {
  if (!leads_to(link, name)) return Descriptor();
  Descriptor file(open(link.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  // The owner may have closed the file and used its number again in between.
  if (!leads_to("/proc/self/fd/" + std::to_string(file.get()), name)) return Descriptor();
  return file;
}

}  // namespace rankmesh::detail
