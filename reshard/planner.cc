#include "rankmesh/reshard/planner.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/reshard/directory.h"

namespace rankmesh::detail::reshard {

struct Planner::TensorSources {
  std::string name;
  Shape shape;
  at::ScalarType dtype;
  /// An encoded CellTree whose owners are members. Only those that want the tensor decode it.
  std::string cells;

  auto fields() { return std::tie(name, shape, dtype, cells); }
};

namespace {

/// A set of tensors, with one bit for each.
using TensorSet = std::vector<unsigned char>;

bool converts(at::ScalarType from, at::ScalarType to) {
  const auto is_real = [](at::ScalarType dtype) {
    return c10::isIntegralType(dtype, /*includeBool=*/true) ||
           (c10::isFloatingType(dtype) && dtype != at::kFloat4_e2m1fn_x2);
  };
  return from == to || (is_real(from) && is_real(to)) ||
         ((is_real(from) || c10::isComplexType(from)) && c10::isComplexType(to));
}

/// Returns text such as "its sources on ranks [0, 1]".
std::string describe_sources(const GroupInfo& group, const Shape& shape, const CellTree& cells) {
  std::vector<int> members;
  cells.for_each_cell(Box::whole(shape), [&](const Box& /*cell*/, CellTree::Owners owners) {
    members.insert(members.end(), owners.begin(), owners.end());
  });
  return members.empty() ? "its sources, which are all empty"
                         : "its sources on " + describe_members(group, members);
}

}  // namespace

Planner::Planner(const GroupInfo& group, const std::vector<ShardMeta>& sources,
                 const std::vector<ShardMeta>& targets, Problems known, std::vector<Tie> ties,
                 std::string gpu)
    : group_(group),
      sources_(sources),
      targets_(targets),
      problems_(std::move(known)),
      ties_(std::move(ties)),
      gpu_(std::move(gpu)),
      tensor_of_target_(targets.size(), -1) {
  std::map<std::string, std::vector<int>> by_name;
  for (int shard = 0; shard < std::ssize(sources); ++shard)
    by_name[sources[shard].name].push_back(shard);
  for (auto& [name, shards] : by_name)
    own_sources_[name] = cut_into_cells(sources, std::move(shards));

  std::map<std::pair<std::string, at::ScalarType>, std::vector<int>> by_type;
  for (int shard = 0; shard < std::ssize(targets); ++shard)
    by_type[{targets[shard].name, targets[shard].dtype}].push_back(shard);
  for (auto& [type, shards] : by_type)
    own_targets_.emplace(type.first, cut_into_cells(targets, std::move(shards)));
}

bool Planner::are_filled_by_ties(const auto& shards) const {
  return std::ranges::all_of(
      shards, [&](std::int64_t shard) { return filled_by_.contains(static_cast<int>(shard)); });
}

void Planner::note(const std::string& tensor, const std::string& text) {
  problems_.add(tensor, text, {group_.rank});
}

Planner::LocalShards Planner::cut_into_cells(const std::vector<ShardMeta>& metas,
                                             std::vector<int> shards) {
  const ShardMeta& first = metas[shards[0]];
  std::vector<CellTree::Owned> boxes;
  for (const int shard : shards) {
    if (const Shape& shape = metas[shard].shape; shape != first.shape) {
      note(first.name, fmt::format("one shard gives its global shape as {}, and another as {}",
                                   first.shape, shape));
      return {};
    }
    boxes.push_back({metas[shard].box, shard});
  }
  std::optional<CellTree> cells = CellTree::of(first.shape, boxes);
  if (!cells) note(first.name, describe_too_many_cells());
  return {std::move(shards), std::move(cells).value_or(CellTree())};
}

Messages Planner::register_sources() const {
  Messages registrations(group_.size());
  for (const ShardMeta& source : sources_)
    registrations[directory_of(source.name, group_)] += encode(source);
  return registrations;
}

std::string Planner::index_sources(const Messages& registrations) {
  std::map<std::string, DirectoryEntry> tensors;
  for (int member = 0; member < group_.size(); ++member) {
    for (std::size_t offset = 0; offset < registrations[member].size();) {
      const auto source = decode<ShardMeta>(registrations[member], offset);
      tensors[source.name].add(source, member, member);
    }
  }
  std::vector<TensorSources> all_sources;
  for (const auto& [name, tensor] : tensors) {
    if (const std::optional<CellTree> cells =
            tensor.cut_into_cells(group_, name, "sources", problems_))
      all_sources.push_back({name, tensor.shape(), tensor.dtype(), encode(*cells)});
  }
  return encode(std::tuple(group_.node, gpu_, std::exchange(problems_, {}), all_sources));
}

std::string Planner::demand(Messages all_sources) {
  std::vector<TensorSources> tensors;
  for (std::string& message : all_sources) {
    auto [node, gpu, problems, indexed] =
        decode<std::tuple<int, std::string, Problems, std::vector<TensorSources>>>(
            std::exchange(message, {}));
    const auto member = static_cast<int>(nodes_.size());
    if (member != group_.rank && node == group_.node && gpu == gpu_ && !gpu.empty())
      neighbours_.insert(member);
    nodes_.push_back(node);
    problems_.add(problems);
    std::ranges::move(indexed, std::back_inserter(tensors));
  }
  problems_.raise(group_, Operation::kPlanReshard);

  TensorSet named((tensors.size() + 7) / 8);
  for (int number = 0; const TensorSources& tensor : tensors) {
    for (auto [own, end] = own_targets_.equal_range(tensor.name); own != end; ++own) {
      for (const int shard : own->second.shards) tensor_of_target_[shard] = number;
      named[number / 8] |= 1 << (number % 8);
    }
    names_.push_back(tensor.name);
    ++number;
  }
  choose_among_ties();

  for (TensorSources& tensor : tensors) {
    const auto held = own_sources_.find(tensor.name);
    sources_by_tensor_.push_back(held == own_sources_.end() ? nullptr : &held->second);
    while (const auto wanted = own_targets_.extract(tensor.name))
      fill(wanted.mapped(), tensor, decode<CellTree>(tensor.cells));
    std::string().swap(tensor.cells);
  }
  for (const auto& [name, unfilled] : own_targets_) {
    if (!are_filled_by_ties(unfilled.shards)) note_missing(name, tensors);
  }
  const std::set<TiedSources> tied = tied_sources(tensors);

  Demand demand;
  for (const auto& [replicas, pieces] : undecided_) demand[replicas] = pieces.slots();
  return encode(std::tuple(std::exchange(problems_, {}), demand, named, tied));
}

void Planner::choose_among_ties() {
  const auto precedence = [&](int shard) {
    const ShardMeta& target = targets_[shard];
    return std::tuple(tensor_of_target_[shard] >= 0, target.box.numel(),
                      std::string_view(target.name));
  };
  for (const auto& [part, whole] : ties_) {
    if (tensor_of_target_[whole] < 0 || precedence(whole) <= precedence(part)) continue;
    int& chosen = filled_by_.try_emplace(part, whole).first->second;
    if (precedence(whole) > precedence(chosen)) chosen = whole;
  }
}

std::set<TiedSources> Planner::tied_sources(const std::vector<TensorSources>& all_sources) {
  std::set<TiedSources> tied;
  if (!problems_.empty()) return tied;  // The sources may have other dimensions than the targets.
  for (const auto& [part, whole] : filled_by_) {
    if (tensor_of_target_[part] < 0) continue;
    const TensorSources& one = all_sources[tensor_of_target_[part]];
    const TensorSources& other = all_sources[tensor_of_target_[whole]];
    const ShardMeta& target = targets_[part];
    const Box box = intersection(target.box, Box::whole(one.shape));
    if (box != intersection(target.box, Box::whole(other.shape))) {
      note(one.name, fmt::format("the target is tied to the target {}, but their sources have the "
                                 "shapes {} and {}",
                                 quote_name(other.name), one.shape, other.shape));
      continue;
    }
    const Box common = intersection(Box::whole(one.shape), Box::whole(other.shape));
    const at::ScalarType dtype = one.dtype == other.dtype ? one.dtype : target.dtype;
    tied.insert({one.name, other.name, {common.end.begin(), common.end.end()}, dtype, box});
  }
  return tied;
}

bool Planner::matches_sources(const ShardMeta& target, const TensorSources& tensor,
                              const CellTree& cells) {
  const bool same_shape =
      target.padded ? target.shape.size() == tensor.shape.size() : target.shape == tensor.shape;
  if (same_shape && converts(tensor.dtype, target.dtype)) return true;
  note(target.name,
       fmt::format("the target is {}, but it is {} in {}{}",
                   describe_tensor(target.dtype, target.shape),
                   describe_tensor(tensor.dtype, tensor.shape),
                   describe_sources(group_, tensor.shape, cells),
                   same_shape ? ", and that dtype does not convert to the target's" : ""));
  return false;
}

void Planner::fill(const LocalShards& targets, const TensorSources& tensor, const CellTree& cells) {
  if (!std::ranges::all_of(targets.shards, [&](int shard) {
        return matches_sources(targets_[shard], tensor, cells);
      }))
    return;
  // Either end can cast, so the piece is sent in the narrower dtype.
  const ShardMeta& any = targets_[targets.shards[0]];
  Piece piece{.dtype = std::ranges::min({any.dtype, tensor.dtype}, {}, c10::elementSize)};
  std::optional<Box> gap;
  targets.cells.for_each_cell(Box::whole(any.shape), [&](const Box& wanted, auto shards) {
    if (shards.empty() || are_filled_by_ties(shards)) return;
    piece.shard = static_cast<int>(shards[0]);
    for (const int shard : shards.subspan(1))
      routes_.repeats.push_back({piece.shard, shard, wanted});
    for (int dim = 0; dim < wanted.dims(); ++dim) {
      Box beyond = wanted;
      beyond.begin[dim] = std::max(wanted.begin[dim], tensor.shape[dim]);
      if (beyond.begin[dim] < beyond.end[dim])
        routes_.padding.add({piece.shard, any.dtype, beyond});
    }
    cells.for_each_cell(intersection(wanted, Box::whole(tensor.shape)),
                        [&](const Box& cell, CellTree::Owners owners) {
                          piece.box = cell;
                          if (!owners.empty()) return choose_sender(piece, owners);
                          if (!gap) gap = cell;
                        });
  });
  if (gap) {
    note(tensor.name,
         fmt::format("the target needs {} of {}, which is in none of {}", gap->to_string(),
                     tensor.shape, describe_sources(group_, tensor.shape, cells)));
  }
}

void Planner::choose_sender(const Piece& piece, CellTree::Owners owners) {
  if (owners.size() == 1) return routes_.receives[static_cast<int>(owners[0])].add(piece);
  if (std::ranges::binary_search(owners, group_.rank))
    return routes_.receives[group_.rank].add(piece);
  Replicas replicas;
  const auto prefer = [&](const auto& is_near) {
    if (replicas.empty()) std::ranges::copy_if(owners, std::back_inserter(replicas), is_near);
  };
  prefer([&](std::int64_t owner) { return neighbours_.contains(static_cast<int>(owner)); });
  prefer([&](std::int64_t owner) { return nodes_[owner] == group_.node; });
  if (replicas.empty()) replicas.assign(owners.begin(), owners.end());
  undecided_[std::move(replicas)].add(piece);
}

void Planner::note_missing(const std::string& name, const std::vector<TensorSources>& all_sources) {
  // Wrappers such as DDP and torch.compile put a prefix before every name.
  const auto similar =
      problems_.full()
          ? all_sources.end()
          : std::ranges::find_if(all_sources, [&](const TensorSources& each) {
              return each.name.ends_with("." + name) || name.ends_with("." + each.name);
            });
  note(name,
       "no member has a source of that name" +
           (similar == all_sources.end() ? "" : "; is it " + quote_name(similar->name) + "?"));
}

Messages Planner::request(const Messages& demands) {
  LoadBalancer balancer(group_.size(), group_.rank);
  TensorSet named_by_any((names_.size() + 7) / 8);
  for (int member = 0; member < group_.size(); ++member) {
    auto [problems, demand, named, tied] =
        decode<std::tuple<Problems, Demand, TensorSet, std::set<TiedSources>>>(demands[member]);
    problems_.add(problems);
    balancer.add(member, demand);
    std::ranges::transform(named_by_any, named, named_by_any.begin(), std::bit_or());
    usage_.ties.merge(tied);
  }
  problems_.raise(group_, Operation::kPlanReshard);
  for (std::size_t number = 0; number < names_.size(); ++number) {
    if (((named_by_any[number / 8] >> (number % 8)) & 1) == 0)
      usage_.unused_sources.push_back(std::move(names_[number]));
  }
  std::ranges::sort(usage_.unused_sources);

  for (const auto& [replicas, shares] : balancer.shares()) {
    const auto decided = undecided_.extract(replicas);
    Pieces::Reader reader(decided.mapped());
    for (std::int64_t end = 0; const Share& share : shares) {
      Pieces& route = routes_.receives[share.sender];
      reader.read_to(end += share.slots, [&](const Piece& piece) { route.add(piece); });
    }
  }
  Messages requests(group_.size());
  for (const auto& [sender, route] : routes_.receives) {
    requests[sender] = encode(Pieces(route).renumbered(
        [&](const Piece& piece) { return tensor_of_target_[piece.shard]; }));
  }
  return requests;
}

Routes Planner::finish(Messages requests) {
  // A piece lies within one cell of the tensor, so at least one source here holds all of it.
  const auto source_of = [&](const Piece& piece) {
    const LocalShards& own = *sources_by_tensor_[piece.shard];
    if (own.shards.size() == 1) return own.shards[0];
    int found = 0;
    own.cells.for_each_cell(piece.box, [&](const Box& /*cell*/, CellTree::Owners shards) {
      found = static_cast<int>(*std::ranges::find_if(
          shards, [&](std::int64_t shard) { return sources_[shard].box.contains(piece.box); }));
    });
    return found;
  };
  for (int member = 0; member < group_.size(); ++member) {
    if (const std::string request = std::move(requests[member]); !request.empty())
      routes_.sends[member] = decode<Pieces>(request).renumbered(source_of);
  }
  return std::move(routes_);
}

}  // namespace rankmesh::detail::reshard
