#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

namespace rankmesh::detail::reshard {

/// Records where some tensors are in memory and how they are laid out, but not their values. What
/// was worked out for one set of tensors also holds for another whose fingerprint matches.
class Fingerprint {
 public:
  void add(std::int64_t number) { words_.push_back(number); }
  void add(at::IntArrayRef numbers);
  void add(std::string_view name);
  void add(const at::Tensor& tensor);
  /// Makes the fingerprint match no other, because something could not be recorded.
  void invalidate() { is_valid_ = false; }

  [[nodiscard]] bool is_valid() const { return is_valid_; }
  [[nodiscard]] bool matches(const Fingerprint& other) const {
    return is_valid_ && other.is_valid_ && words_ == other.words_;
  }

 private:
  std::vector<std::int64_t> words_;
  bool is_valid_ = true;
};

}  // namespace rankmesh::detail::reshard
