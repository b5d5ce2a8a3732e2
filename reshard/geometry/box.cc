#include "rankmesh/reshard/geometry/box.h"

#include <algorithm>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmesh::detail::reshard {

c10::DimVector Box::sizes() const {
  c10::DimVector sizes = end;
  for (int dim = 0; dim < dims(); ++dim) sizes[dim] -= begin[dim];
  return sizes;
}

std::int64_t Box::numel() const {
  std::int64_t numel = 1;
  for (int dim = 0; dim < dims(); ++dim) numel *= end[dim] - begin[dim];
  return numel;
}

bool Box::contains(const Box& other) const {
  return std::ranges::equal(begin, other.begin, std::less_equal()) &&
         std::ranges::equal(end, other.end, std::greater_equal());
}

std::string Box::to_string() const {
  std::vector<std::string> ranges;
  for (int dim = 0; dim < dims(); ++dim)
    ranges.push_back(fmt::format("{}:{}", begin[dim], end[dim]));
  return fmt::format("[{}]", fmt::join(ranges, ", "));
}

Box intersection(Box one, const Box& other) {
  for (int dim = 0; dim < one.dims(); ++dim) {
    one.begin[dim] = std::max(one.begin[dim], other.begin[dim]);
    one.end[dim] = std::max(one.begin[dim], std::min(one.end[dim], other.end[dim]));
  }
  return one;
}

void for_each_in_range(const Box& box, std::int64_t first, std::int64_t last,
                       c10::function_ref<void(const Box&)> visit) {
  const std::int64_t numel = box.numel();
  if (first == 0 && last == numel && numel > 0) return visit(box);
  while (first < last) {
    // Find the outermost dimension in which a whole entry starts at `first` and ends by `last`.
    Box part = box;
    std::int64_t entry = numel;
    for (int dim = 0;; ++dim) {
      const std::int64_t size = box.end[dim] - box.begin[dim];
      entry /= size;
      part.begin[dim] += first / entry % size;
      const std::int64_t entries =
          first % entry == 0 ? std::min((last - first) / entry, box.end[dim] - part.begin[dim]) : 0;
      part.end[dim] = part.begin[dim] + std::max<std::int64_t>(entries, 1);
      if (entries > 0) break;
    }
    visit(part);
    first += part.numel();
  }
}

}  // namespace rankmesh::detail::reshard
