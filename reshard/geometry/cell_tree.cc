#include "rankmesh/reshard/geometry/cell_tree.h"

#include <algorithm>
#include <utility>

namespace rankmesh::detail::reshard {

class CellTree::Builder {
 public:
  using Boxes = std::vector<const Owned*>;

  /// Appends the subtree for `region`, which all `boxes` must overlap. Returns false if the tree
  /// has exceeded its limit.
  bool add(Box region, const Boxes& boxes) {
    const std::optional<Cut> cut = best_cut(region, boxes);
    if (!cut) return add_cell(boxes);
    Boxes lower;
    Boxes upper;
    for (const Owned* each : boxes) {
      if (each->box.begin[cut->dim] < cut->at) lower.push_back(each);
      if (each->box.end[cut->dim] > cut->at) upper.push_back(each);
    }
    tree.insert(tree.end(), {cut->dim, cut->at, 0});
    const std::size_t link = tree.size() - 1;
    Box lower_region = region;
    lower_region.end[cut->dim] = region.begin[cut->dim] = cut->at;
    if (!add(std::move(lower_region), lower)) return false;
    tree[link] = std::ssize(tree);
    return add(std::move(region), upper);
  }

  std::vector<std::int64_t> tree;

 private:
  struct Cut {
    int dim;
    std::int64_t at;
    std::int64_t split_boxes;
  };

  /// Returns a cut at the median face of the boxes, in the dimension where that splits the fewest
  /// boxes. Returns nothing if the region is a single cell.
  static std::optional<Cut> best_cut(const Box& region, const Boxes& boxes) {
    std::optional<Cut> best;
    for (int dim = 0; dim < region.dims() && (!best || best->split_boxes > 0); ++dim) {
      std::vector<std::int64_t> faces;
      for (const Owned* each : boxes) {
        if (each->box.begin[dim] > region.begin[dim]) faces.push_back(each->box.begin[dim]);
        if (each->box.end[dim] < region.end[dim]) faces.push_back(each->box.end[dim]);
      }
      if (faces.empty()) continue;
      const auto median = faces.begin() + (std::ssize(faces) / 2);
      std::ranges::nth_element(faces, median);
      const std::int64_t split_boxes = std::ranges::count_if(boxes, [&](const Owned* each) {
        return each->box.begin[dim] < *median && *median < each->box.end[dim];
      });
      if (!best || split_boxes < best->split_boxes) best = {dim, *median, split_boxes};
    }
    return best;
  }

  bool add_cell(const Boxes& boxes) {
    std::vector<int> owners;
    for (const Owned* each : boxes) owners.push_back(each->owner);
    std::ranges::sort(owners);
    owners.erase(std::ranges::unique(owners).begin(), owners.end());
    tree.push_back(-1 - std::ssize(owners));
    tree.insert(tree.end(), owners.begin(), owners.end());
    return (entries_ += 1 + boxes.size()) <= kMostEntries;
  }

  std::size_t entries_ = 0;
};

std::optional<CellTree> CellTree::of(c10::IntArrayRef shape, std::span<const Owned> boxes) {
  Builder::Boxes filled;
  for (const Owned& each : boxes) {
    if (!each.box.empty()) filled.push_back(&each);
  }
  Builder builder;
  if (!builder.add(Box::whole(shape), filled)) return std::nullopt;
  CellTree cells;
  cells.tree_ = std::move(builder.tree);
  return cells;
}

void CellTree::for_each_cell(Box box, c10::function_ref<void(const Box&, Owners)> visit) const {
  if (!box.empty()) descend(0, box, visit);
}

void CellTree::descend(std::size_t node, Box& box,
                       c10::function_ref<void(const Box&, Owners)> visit) const {
  if (tree_[node] < 0) return visit(box, Owners(tree_).subspan(node + 1, -1 - tree_[node]));
  const std::int64_t at = tree_[node + 1];
  std::int64_t& begin = box.begin[tree_[node]];
  std::int64_t& end = box.end[tree_[node]];
  if (begin < at) {
    const std::int64_t whole = std::exchange(end, std::min(end, at));
    descend(node + 3, box, visit);
    end = whole;
  }
  if (end > at) {
    const std::int64_t whole = std::exchange(begin, std::max(begin, at));
    descend(tree_[node + 2], box, visit);
    begin = whole;
  }
}

}  // namespace rankmesh::detail::reshard
