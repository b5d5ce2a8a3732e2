#include "rankmesh/cli/import/stages.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "rankmesh/topology/base/pipeline_layout.h"

namespace rankmesh::cli {
namespace {

constexpr const char* kPipelineLayoutKey = "pipeline_model_parallel_layout";

std::string unrolled(const ForeignModel::Argument& layout) {
  return detail::unroll_pipeline_layout(layout.text, layout.key, layout.where);
}

std::optional<ForeignModel::Argument> hybrid_pattern(const ForeignModel& model) {
  const auto pattern = model.given("hybrid_layer_pattern");
  return pattern ? pattern : model.given("hybrid_override_pattern");
}

Derived<int> share_of_stages(const ForeignModel::Argument& from, std::string_view text, int pp) {
  const auto stages = 1 + static_cast<int>(std::ranges::count(text, '|'));
  if (stages % pp != 0)
    from.refuse(fmt::format("has {} stages, which is not a multiple of pp {}", stages, pp),
                "change one of the two");
  return {stages / pp, from};
}

Derived<int> share_of_layers(const ForeignModel& model, const ForeignModel::Argument& per_stage,
                             int pp) {
  if (const auto apart = model.switched("standalone_embedding_stage"))
    apart->refuse("changes how the layers give vpp", "give virtual_pipeline_model_parallel_size");
  auto all = model.given("num_layers");
  if (!all) all = model.given("encoder_num_layers");
  if (!all) per_stage.refuse("gives vpp only together with num_layers", "add num_layers");
  const int layers = model.field(*all).integer(1) +
                     (model.switched("account_for_embedding_in_pipeline_split") ? 1 : 0) +
                     (model.switched("account_for_loss_in_pipeline_split") ? 1 : 0);
  const std::int64_t round = std::int64_t{model.field(per_stage).integer(1)} * pp;
  if (layers % round != 0) {
    per_stage.refuse(
        fmt::format("times pp is {}, which does not divide the {} layers", round, layers),
        "change one of the three");
  }
  return {static_cast<int>(layers / round), per_stage};
}

}  // namespace

std::optional<Derived<int>> virtual_stages(const ForeignModel& model, int pp) {
  std::vector<Derived<int>> ways;
  for (const char* name :
       {"virtual_pipeline_model_parallel_size", "num_virtual_stages_per_pipeline_rank"}) {
    if (const auto size = model.given(name)) ways.push_back({model.field(*size).integer(1), *size});
  }
  if (const auto per_stage = model.given("num_layers_per_virtual_pipeline_stage"))
    ways.push_back(share_of_layers(model, *per_stage, pp));
  if (const auto layout = model.given(kPipelineLayoutKey))
    ways.push_back(share_of_stages(*layout, unrolled(*layout), pp));
  if (const auto pattern = hybrid_pattern(model)) {
    // What follows a slash is for multi-token prediction. Without bars, pp alone cuts the layers.
    const std::string layers = pattern->text.substr(0, pattern->text.find('/'));
    if (layers.find('|') != std::string::npos)
      ways.push_back(share_of_stages(*pattern, layers, pp));
  }
  for (const auto& [value, from] : ways) {
    if (value != ways[0].value) {
      from.refuse(
          fmt::format("gives vpp {}, but {} gives {}", value, ways[0].from.key, ways[0].value),
          "remove one of the two");
    }
  }
  return ways.empty() ? std::nullopt : std::optional(ways[0]);
}

std::optional<Derived<std::vector<int>>> embedding_stages(const ForeignModel& model, int pp) {
  auto untied = model.switched("untie_embeddings_and_output_weights");
  if (!untied) untied = model.switched("share_embeddings_and_output_weights", /*on=*/false);
  std::set<int> stages = {0, untied ? 0 : pp - 1};

  // Multi-token prediction embeds its tokens too.
  const auto layout = model.given(kPipelineLayoutKey);
  const auto depth = model.given("mtp_num_layers");
  const auto pattern = hybrid_pattern(model);
  if (layout) {
    for (int stage = 0; const char layer : unrolled(*layout)) {
      if (layer == '|') ++stage;
      if (layer == 'm') stages.insert(stage % pp);
    }
  } else if ((depth && model.field(*depth).integer(0) > 0) ||
             (pattern && pattern->text.find('/') != std::string::npos)) {
    stages.insert(pp - 1);
  }
  if (stages == std::set{0, pp - 1}) return std::nullopt;
  return Derived<std::vector<int>>{{stages.begin(), stages.end()},
                                   untied ? *untied : layout.value()};
}

}  // namespace rankmesh::cli
