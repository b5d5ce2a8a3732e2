#include "rankmesh/advisor/remedies.h"

#include <algorithm>
#include <bit>
#include <set>

#include <fmt/format.h>

#include "rankmesh/advisor/request.h"

namespace rankmesh::advisor {
namespace {

class RemedyFinder {
 public:
  explicit RemedyFinder(const Request& request) : request_(request) {}

  std::vector<std::string> find() && {
    free_choices();
    change_gpu_count();
    change_gpu();
    change_batch();
    return std::move(remedies_);
  }

 private:
  template <typename Change>
  bool attempt(const std::string& description, const Change& change) {
    Request changed = request_;
    change(changed);
    if (!any_fits(changed)) return false;
    remedies_.push_back(description);
    return true;
  }

  void free_choices() {
    const auto release = [&](const char* name, auto choice) {
      if (!(request_.fixed.*choice)) return;
      attempt(fmt::format("leaving {} to the search", name),
              [&](Request& changed) { (changed.fixed.*choice).reset(); });
    };
    for (const auto& [name, size] : kFixedSizes) release(name, size);
    release("recompute", &Fixed::recompute);
    release("sharding", &Fixed::sharding);
    if (!request_.fixed.uneven_stages) {
      attempt("uneven stages, with --uneven-stages",
              [](Request& changed) { changed.fixed.uneven_stages = true; });
    }
    if (remedies_.empty())
      attempt("leaving every choice to the search", [](Request& changed) {
        changed.fixed = {.uneven_stages = changed.fixed.uneven_stages};
      });
  }

  /// Tries the next power of two below, which may divide better, and then ever more GPUs.
  void change_gpu_count() {
    std::set<int> counts;
    const int below = static_cast<int>(std::bit_floor(static_cast<unsigned>(request_.gpus)));
    for (const int start : {request_.gpus, below}) {
      for (int count = start; count <= kMostGpus; count *= 2) counts.insert(count);
    }
    counts.erase(request_.gpus);
    for (const int count : counts) {
      if (attempt(fmt::format("{} GPUs", count), [&](Request& changed) { changed.gpus = count; }))
        return;
    }
  }

  void change_gpu() {
    std::vector<Gpu> gpus;
    for (const std::string& name : gpu_names()) gpus.push_back(builtin_gpu(name));
    std::ranges::sort(gpus, {}, &Gpu::memory_gib);
    for (const Gpu& gpu : gpus) {
      if (gpu.memory_gib > request_.workload.gpu.memory_gib &&
          attempt(fmt::format("{} GPUs of type {}, which has {} GiB", request_.gpus, gpu.name,
                              gpu.memory_gib),
                  [&](Request& changed) { changed.workload.gpu = gpu; }))
        return;
    }
  }

  void change_batch() {
    constexpr int kShortestSequence = 512;
    for (int length = request_.workload.seq_length / 2; length >= kShortestSequence; length /= 2) {
      if (attempt(fmt::format("a sequence length of {}", length),
                  [&](Request& changed) { changed.workload.seq_length = length; }))
        break;
    }
    const int gpus = request_.gpus;
    const int batch = (request_.workload.global_batch + gpus - 1) / gpus * gpus;
    if (batch == request_.workload.global_batch) return;
    attempt(fmt::format("a global batch of {}", batch),
            [&](Request& changed) { changed.workload.global_batch = batch; });
  }

  const Request& request_;
  std::vector<std::string> remedies_;
};

}  // namespace

std::vector<std::string> find_remedies(const Request& request) {
  return RemedyFinder(request).find();
}

}  // namespace rankmesh::advisor
