#pragma once

#include <optional>
#include <string>
#include <tuple>

#include "rankmesh/control/descriptor.h"

namespace rankmesh::detail {

/// Lets a process prove that another process on the same host has ended, and read the last record
/// that it published. Unlike Lifelines, it needs only one descriptor however many processes the
/// host has.
///
/// The table is a file in memory with one slot for each process. A process locks its slot before it
/// first writes there, and the kernel drops the lock when the process closes the file or dies. So a
/// slot that has been written and is not locked will never change again.
///
/// Any thread may call the const methods, but not while join() or close() runs.
class HostRecordTable {
 public:
  static constexpr std::size_t kLongestRecord = 63;

  /// Tells the host's other processes how to open a table. It is valid for as long as the table's
  /// creator has it open.
  struct Location {
    std::string link;
    std::string name;

    auto fields() { return std::tie(link, name); }
  };

  /// Creates an empty table. Throws SetupError if that fails.
  HostRecordTable();
  [[nodiscard]] const Location& location() const { return location_; }

  /// Switches to the table at `shared`, and locks the slot of `process`, which is this process's
  /// number. If the table cannot be opened, as from another container, this process neither gives
  /// nor gets any proof through it.
  void join(const Location& shared, int process);
  /// Writes this process's record. If that fails it throws std::system_error, and the previous
  /// record stays in place.
  void publish(const std::string& record) const;
  /// Returns whether `process` has published a record in this table.
  [[nodiscard]] bool has(int process) const { return read(process).has_value(); }
  /// Returns the last record of `process` if it has ended, and otherwise nothing.
  [[nodiscard]] std::optional<std::string> record_if_ended(int process) const;
  /// Tells the others that this process has ended. It must not publish anything afterwards.
  void close() { file_ = Descriptor(); }

 private:
  [[nodiscard]] std::optional<std::string> read(int process) const;

  Location location_;
  Descriptor file_;
  int process_ = -1;
};

}  // namespace rankmesh::detail
