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

/// With `watch`, it returns only by throwing, once the job no longer answers.
void show_status(const StatusArguments& arguments);

}  // namespace rankmesh::cli
