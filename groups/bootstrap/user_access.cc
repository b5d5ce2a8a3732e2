#include "rankmesh/groups/bootstrap/user_access.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <system_error>
#include <vector>

#include <fmt/format.h>

#include "rankmesh/control/crypto.h"
#include "rankmesh/control/errors.h"
#include "rankmesh/control/log.h"
#include "rankmesh/control/memory_file.h"
#include "rankmesh/topology/base/environment.h"

namespace rankmesh::detail {
namespace {

namespace fs = std::filesystem;

std::string secret_file_name(std::uint64_t job) {
  return fmt::format("rankmesh.secret.{}", job);
}

/// An agreed secret and a user's key are both the first kKeyBytes of their file.
std::optional<std::string> read_key(const Descriptor& file) {
  std::string key(kKeyBytes, 0);
  if (pread(file.get(), key.data(), key.size(), 0) != std::ssize(key)) return std::nullopt;
  return key;
}

/// Returns where the user's key belongs. It returns nothing if the home folder does not exist, so
/// that none is created.
std::optional<fs::path> user_key_path() {
  if (const auto state = process_environment("XDG_STATE_HOME"))
    return fs::path(*state) / "rankmesh/key";
  const auto home = process_environment("HOME");
  std::error_code missing;
  if (!home || !fs::is_directory(*home, missing)) return std::nullopt;
  return fs::path(*home) / ".local/state/rankmesh/key";
}

/// Opens a file. The result holds no descriptor unless the file is this user's, and nobody else has
/// access to it.
Descriptor open_private(const fs::path& path, int flags) {
  Descriptor file(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, S_IRUSR | S_IWUSR));
  struct stat status{};
  if (fstat(file.get(), &status) != 0) return Descriptor();
  if (!S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    return Descriptor();
  return file;
}

// Jobs that start together each append a key, and all then read the first.
void create_user_key(const fs::path& path) {
  std::error_code read_only;
  fs::create_directories(path.parent_path(), read_only);
  const Descriptor file = open_private(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW);
  if (file) std::ignore = write(file.get(), random_bytes(kKeyBytes).data(), kKeyBytes);
}

}  // namespace

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error))
    entries.push_back(entry->path());
  return entries;
}

Descriptor share_secret_on_host(std::uint64_t job, const std::string& secret) {
  Descriptor file = create_memory_file(secret_file_name(job));
  if (write(file.get(), secret.data(), secret.size()) != std::ssize(secret))
    throw SetupError("cannot write the job's secret to a file in memory: " +
                     std::generic_category().message(errno));
  return file;
}

std::optional<std::string> find_secret_on_host(std::uint64_t job, const std::string& fingerprint) {
  const std::string name = secret_file_name(job);
  for (const fs::path& process : entries_of("/proc")) {
    for (const fs::path& link : entries_of(process / "fd")) {
      const Descriptor file = open_memory_file(link, name);
      if (!file) continue;
      std::optional<std::string> secret = read_key(file);
      if (secret && fingerprint_of(*secret) == fingerprint) return secret;
    }
  }
  return std::nullopt;
}

std::string encrypt_for_user(const std::string& secret) {
  const std::optional<fs::path> path = user_key_path();
  if (!path) return "";
  if (!read_key(open_private(*path, O_RDONLY))) create_user_key(*path);
  if (const auto key = read_key(open_private(*path, O_RDONLY))) return encrypt(*key, secret);
  if (std::error_code missing; fs::exists(*path, missing)) {
    report_warning(fmt::format(
        "{} is not a key that only this user can read, so this job can be asked for its "
        "status only on its own hosts; delete that file",
        path->string()));
  }
  return "";
}

std::optional<std::string> decrypt_as_user(const std::string& ciphertext) {
  const std::optional<fs::path> path = user_key_path();
  const auto key = path ? read_key(open_private(*path, O_RDONLY)) : std::nullopt;
  return key ? decrypt(*key, ciphertext) : std::nullopt;
}

}  // namespace rankmesh::detail
