#pragma once

#include <optional>
#include <string>

namespace rankmesh::cli {

struct StatusArguments {
  std::string address;
  bool json = false;
  bool prometheus = false;
  bool watch = false;
  std::optional<std::string> html;
  std::optional<std::string> secret_file;
};

/// Implements `rankmesh status`: asks a running job for its report, and prints it. With `watch`, it
/// keeps asking and never returns. It throws once the job no longer answers.
void show_status(const StatusArguments& arguments);

}  // namespace rankmesh::cli
