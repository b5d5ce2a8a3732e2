#pragma once

#include <memory>
#include <optional>

#include <ATen/core/Generator.h>

namespace torch {
class Library;
}  // namespace torch

namespace rankmesh::detail {

/// While an instance is open, a thread can have a generator of its own, which takes the place of
/// libtorch's default CPU generator in all of that thread's random operators. Only one instance may
/// be open at a time.
class ThreadGenerators {
 public:
  ThreadGenerators();
  ThreadGenerators(const ThreadGenerators&) = delete;
  ThreadGenerators& operator=(const ThreadGenerators&) = delete;
  ~ThreadGenerators();

  /// Leaves libtorch's operators as they were.
  void close();
  /// Sets the calling thread's generator. With nullopt, the thread uses the default one again.
  static void use(std::optional<at::Generator> generator);

 private:
  std::unique_ptr<torch::Library> kernels_;
};

}  // namespace rankmesh::detail
