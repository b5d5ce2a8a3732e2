#pragma once

#include <unistd.h>

#include <utility>

#include "rankmesh/control/fork.h"

namespace rankmesh::detail {

/// Owns a file descriptor and closes it. A negative number means that it owns none. A forked child
/// does not inherit the open file; see fork.h.
class Descriptor {
 public:
  explicit Descriptor(int number = -1)
      : number_(number), claim_(number >= 0 ? claim_descriptor(number) : nullptr) {}
  Descriptor(Descriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)), claim_(std::move(other.claim_)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    std::swap(claim_, other.claim_);
    return *this;
  }
  ~Descriptor() {
    claim_.reset();
    if (number_ >= 0) close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

  /// Hands the descriptor to the caller, who must close it. It is no longer claimed.
  int release() {
    claim_.reset();
    return std::exchange(number_, -1);
  }

 private:
  int number_;
  Claim claim_;
};

}  // namespace rankmesh::detail
