#pragma once

#include <optional>
#include <string>

namespace rankmesh::detail {

/// Raises the process's soft limit of open files to the hard limit, or to about a million if that
/// is lower. It never lowers the limit.
void raise_descriptor_limit();

/// Announces that `count` descriptors are about to be opened by code that ends the process if it
/// runs out, as Gloo does. Reservations that exist at the same time add up, on whichever threads
/// they were made.
class DescriptorReservation {
 public:
  explicit DescriptorReservation(int count);
  DescriptorReservation(const DescriptorReservation&) = delete;
  DescriptorReservation& operator=(const DescriptorReservation&) = delete;
  ~DescriptorReservation();

  /// Returns nothing if there is room for all current reservations. Otherwise it returns the end of
  /// an error message, such as "needs 4 more descriptors, and ...".
  [[nodiscard]] std::optional<std::string> shortage() const;

 private:
  int count_;
};

}  // namespace rankmesh::detail
