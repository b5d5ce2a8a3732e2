#include "rankmesh/groups/status/announcement.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include <fmt/format.h>

#include "rankmesh/control/thread.h"
#include "rankmesh/topology/spec/environment.h"

namespace rankmesh::detail {
namespace {

/// Throws std::system_error.
std::filesystem::path write_secret(const std::string& secret, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  std::string name = folder / "rankmesh-secret-XXXXXX";
  const int file = mkstemp(name.data());
  const bool written = file >= 0 && write(file, secret.data(), secret.size()) == std::ssize(secret);
  const int error = errno;
  if (file >= 0) close(file);
  if (!written) throw std::system_error(error, std::generic_category(), name);
  return name;
}

}  // namespace

// The folder is in the home, which a cluster's login node shares.
std::unique_ptr<Announcement> Announcement::if_launched(const Address& store) {
  const auto wanted = process_environment(kAnnounceVariable);
  if (!wanted || store.port == 0) return nullptr;
  const std::string state =
      process_environment("XDG_STATE_HOME")
          .value_or(process_environment("HOME").value_or(".") + "/.local/state");
  return std::make_unique<Announcement>(
      store, wanted == "secret" ? process_environment("RANKMESH_SECRET") : std::nullopt,
      state + "/rankmesh");
}

Announcement::Announcement(const Address& store, const std::optional<std::string>& drawn_secret,
                           const std::filesystem::path& folder) {
  std::string command =
      "rankmesh status " + shell_word(fmt::format("{}:{}", store.host, store.port));
  try {
    if (drawn_secret) {
      secret_file_ = write_secret(*drawn_secret, folder);
      command += " --secret-file " + shell_word(secret_file_);
    }
    report_error("to ask this job what it is doing: " + command);
  } catch (const std::system_error& error) {
    report_error(fmt::format(
        "warning: nobody can ask this job for its status, since its secret cannot be kept ({}); "
        "set RANKMESH_SECRET yourself",
        error.what()));
  }
}

Announcement::~Announcement() {
  std::error_code gone_already;
  if (!secret_file_.empty()) std::filesystem::remove(secret_file_, gone_already);
}

std::string shell_word(const std::string& word) {
  const bool plain = !word.empty() && std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=/.,:@").find(c) != std::string_view::npos;
  });
  if (plain) return word;
  std::string quoted = "'";
  for (const char each : word) each == '\'' ? quoted += R"('\'')" : quoted += each;
  return quoted + "'";
}

}  // namespace rankmesh::detail
