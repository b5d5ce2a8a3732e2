#pragma once

#include <optional>
#include <string>
#include <tuple>

#include "rankmesh/control/descriptor.h"

namespace rankmesh::detail {

/// Proves that another process of this host has ended, and gives the last record that it published.
/// Unlike a lifeline, it takes one descriptor however many processes the host has.
///
/// It is a file in memory with a slot for each process. A process locks its slot before it first
/// writes there, and the kernel drops the lock when the process closes the file or dies. So a slot
/// that was written and is not locked will never change again.
class HostRecordTable {
 public:
  static constexpr std::size_t kLongestRecord = 63;

  /// How the host's other processes open a ledger, for as long as its creator has it.
  struct Location {
    std::string link;
    std::string name;

    auto fields() { return std::tie(link, name); }
  };

  /// Creates an empty one. Throws SetupError.
  HostRecordTable();
  [[nodiscard]] const Location& location() const { return location_; }

  /// Goes on with the ledger at `shared`, as that `process`. Where it cannot be opened, as from
  /// another container, this process proves nothing by it and learns nothing from it.
  void join(const Location& shared, int process);
  /// Throws std::system_error, after which the last record still stands.
  void publish(const std::string& record) const;
  /// Whether `process` has published a record in this ledger.
  [[nodiscard]] bool has(int process) const { return read(process).has_value(); }
  /// The last record of `process`, if that has ended.
  [[nodiscard]] std::optional<std::string> record_if_ended(int process) const;
  /// Tells the others that this process has ended. It must publish nothing afterwards.
  void close() { file_ = Descriptor(); }

 private:
  [[nodiscard]] std::optional<std::string> read(int process) const;

  Location location_;
  Descriptor file_;
  int process_ = -1;
};

}  // namespace rankmesh::detail
