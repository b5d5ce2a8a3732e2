#pragma once

#include <stdexcept>
#include <string>

namespace rankmesh {

/// The base of everything that rankmesh throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A call that was refused before anything was sent. Its tensors and its group are unharmed.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// A place in a spec. Lines and columns count from 1; 0 means that the spec was built in code.
struct SourceLocation {
  std::string file = "<spec>";
  int line = 0;
  int column = 0;

  [[nodiscard]] std::string to_string() const {
    return line == 0 ? file : file + ":" + std::to_string(line) + ":" + std::to_string(column);
  }
};

/// A spec that cannot be read, or that describes no possible job.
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
