#pragma once

#include <optional>
#include <string>

namespace rankmesh::detail {

/// Raises the process's soft limit of open files to the hard one, or to a million.
void raise_descriptor_limit();

/// Descriptors that are about to be opened by code which cannot survive their lack, as Gloo cannot.
/// Reservations that live at the same time add up.
class DescriptorReservation {
 public:
  explicit DescriptorReservation(int count);
  DescriptorReservation(const DescriptorReservation&) = delete;
  DescriptorReservation& operator=(const DescriptorReservation&) = delete;
  ~DescriptorReservation();

  /// Such as "needs 4 more descriptors, and ...", if there is no room for them.
  [[nodiscard]] std::optional<std::string> shortage() const;

 private:
  int count_;
};

}  // namespace rankmesh::detail
