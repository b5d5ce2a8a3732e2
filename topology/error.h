#pragma once

#include <stdexcept>
#include <string>

namespace rankmesh {

/// The base class of every exception that rankmesh throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Thrown when a call is refused before anything is sent. The call's tensors are unchanged, and its
/// group can still be used.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// A position in a spec's text. Lines and columns count from 1. They are 0 if the spec was built in
/// code.
struct SourceLocation {
  std::string file = "<spec>";
  int line = 0;
  int column = 0;

  [[nodiscard]] std::string to_string() const {
    return line == 0 ? file : file + ":" + std::to_string(line) + ":" + std::to_string(column);
  }
};

/// Thrown when a spec cannot be read, or describes an impossible job. The message gives the
/// position and the problem, and suggests a fix on a second line.
class SpecError : public Error {
 public:
  SpecError(const SourceLocation& where, const std::string& problem, const std::string& fix)
      : Error(where.to_string() + ": " + problem + "\n  fix: " + fix),
        line_(where.line),
        column_(where.column) {}

  [[nodiscard]] int line() const { return line_; }
  [[nodiscard]] int column() const { return column_; }

 private:
  int line_;
  int column_;
};

}  // namespace rankmesh
