#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "rankmesh/control/address_book.h"

namespace rankmesh::detail {

/// Only a rank knows the job's address for sure, so `launch` has rank 0 announce it. It sets this
/// to "command", or to "secret" where it has drawn the secret.
inline constexpr const char* kAnnounceVariable = "RANKMESH_ANNOUNCE";

/// Prints the command that asks a job for its status. A secret that was drawn, and that the user
/// therefore does not know, is in a file in `folder` for as long as this lives, for that user
/// alone.
class Announcement {
 public:
  Announcement(const Address& store, const std::optional<std::string>& drawn_secret,
               const std::filesystem::path& folder);
  /// On rank 0. Null unless kAnnounceVariable is set.
  static std::unique_ptr<Announcement> if_launched(const Address& store);
  Announcement(const Announcement&) = delete;
  Announcement& operator=(const Announcement&) = delete;
  ~Announcement();

 private:
  std::filesystem::path secret_file_;
};

/// One word for a POSIX shell.
std::string shell_word(const std::string& word);

}  // namespace rankmesh::detail
