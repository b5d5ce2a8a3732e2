#include "rankmesh/reshard/agreement.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "rankmesh/reshard/directory.h"
#include "rankmesh/reshard/relay.h"

namespace rankmesh::detail::reshard {

std::vector<Replica> replicas_among(const std::vector<ShardMeta>& sources, const Usage& usage) {
  std::multimap<std::string_view, const TiedSources*> ties_by_name;
  for (const TiedSources& tie : usage.ties) {
    ties_by_name.emplace(tie.name, &tie);
    ties_by_name.emplace(tie.other_name, &tie);
  }
  std::vector<Replica> replicas;
  for (int shard = 0; shard < std::ssize(sources); ++shard) {
    const ShardMeta& source = sources[shard];
    if (std::ranges::binary_search(usage.unused_sources, source.name)) continue;
    replicas.push_back({encode(source.name), shard, source});
    // Where two names are tied, the sources of both also count as replicas under one shared key.
    for (auto [entry, end] = ties_by_name.equal_range(source.name); entry != end; ++entry) {
      const TiedSources& tie = *entry->second;
      const Box box = intersection(source.box, tie.box);
      if (box.empty()) continue;
      replicas.push_back({encode(std::tuple(tie.name, tie.other_name, tie.dtype)),
                          shard,
                          {source.name, tie.shape, tie.dtype, box}});
    }
  }
  return replicas;
}

void require_equal_sources(PrimitiveRunner& runner, const Comparison& comparison) {
  const GroupInfo& group = runner.group();
  Problems own = comparison.problems();
  for (const Difference& difference : comparison.differences(runner)) {
    const auto [first, last] =
        std::ranges::minmax_element(difference.holders, {}, &Difference::Holder::name);
    const std::string box = difference.box.to_string();
    own.add(
        first->name,
        first->name == last->name
            ? fmt::format("its sources overlap in {} and differ there: {}. If they are parts of "
                          "a larger tensor, give each as a Shard",
                          box, outliers_of(difference).describe(group))
            : fmt::format("the target is tied to the target {}, but their sources differ in {}",
                          quote_name(last->name), box));
  }
  Problems problems;
  for (const std::string& message : relay_to_all(runner, encode(own)))
    problems.add(decode<Problems>(message));
  problems.raise(group, Operation::kReshard);
}

}  // namespace rankmesh::detail::reshard
