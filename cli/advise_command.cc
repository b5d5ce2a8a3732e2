#include "rankmesh/cli/advise_command.h"

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/advisor/launch_config.h"
#include "rankmesh/advisor/remedies.h"
#include "rankmesh/advisor/report.h"
#include "rankmesh/advisor/request.h"
#include "rankmesh/cli/advice_page.h"
#include "rankmesh/cli/estimate_text.h"
#include "rankmesh/cli/output_file.h"
#include "rankmesh/cli/table.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {
namespace {

constexpr int kLayoutsInTable = 10;

/// A spec has two levels of keys, and its values are YAML when they are written as JSON.
std::string spec_in_yaml(const advisor::Workload& workload, const advisor::Layout& layout) {
  const auto spec = advisor::spec_of(workload, layout);
  std::string text;
  for (const auto& [key, value] : spec.items()) {
    text += value.is_object() ? key + ":\n" : fmt::format("{}: {}\n", key, value.dump());
    if (!value.is_object()) continue;
    for (const auto& [name, each] : value.items())
      text += fmt::format("  {}: {}\n", name, each.dump());
  }
  return text;
}

/// Only a pipeline's layout has characters that a shell interprets, and it has no quote.
std::string flags_for_shell(const advisor::Workload& workload, const advisor::Layout& layout) {
  std::vector<std::string> words = advisor::flags_of(workload, layout);
  for (std::string& word : words) {
    if (word.find_first_of("|*") != std::string::npos) word = fmt::format("'{}'", word);
  }
  return fmt::to_string(fmt::join(words, " "));
}

void print_ranking(const advisor::Workload& workload, const advisor::Candidates& candidates,
                   int top) {
  std::vector<Row> rows = {{"#"}};
  for (const auto& [name, size] : advisor::kLayoutSizes)
    rows[0].push_back(detail::replaced(name, '_', "-"));
  rows[0].insert(rows[0].end(), {"recompute", "sharding", "GiB", "step (s)", "tokens/s"});
  for (int index = 0; index < std::min(top, candidates.fitting); ++index) {
    const advisor::Estimate& estimate = candidates.estimates[index];
    Row& row = rows.emplace_back(Row{std::to_string(index + 1)});
    for (const auto& [name, size] : advisor::kLayoutSizes)
      row.push_back(std::to_string(estimate.layout.*size));
    row.insert(row.end(), {std::string(name_of(estimate.layout.recompute)),
                           std::string(name_of(estimate.layout.sharding)),
                           fmt::format("{:.1f}", estimate.memory.fullest.total() / advisor::kGiB),
                           fmt::format("{:.3f}", estimate.time.total()),
                           fmt::format("{:.0f}", advisor::tokens_per_second(workload, estimate))});
  }
  print_table(rows);
}

void print_rejections(const advisor::Request& request, const advisor::Candidates& candidates) {
  const auto rejections = advisor::all_rejections(request, candidates);
  if (!rejections.empty()) fmt::print("\nrejected:\n");
  for (const auto& [rule, count, example, reason] : rejections) {
    if (count > 0)
      fmt::print("  {}{}:\n  ", count > 1 ? fmt::format("{} like ", count) : "",
                 describe_layout(example));
    fmt::print("  {}\n", reason);
  }
}

void print_choice(const advisor::Workload& workload, const advisor::Estimate& estimate,
                  int number) {
  fmt::print("\nlayout {}: {}\n\n", number, describe_layout(estimate.layout));
  print_breakdown(workload, estimate);
  fmt::print("\nspec:\n{}\n{}:\n{}\n", spec_in_yaml(workload, estimate.layout),
             workload.runs_on(advisor::Framework::Kind::kNanotron) ? "config" : "flags",
             flags_for_shell(workload, estimate.layout));
}

void print_remedies(const advisor::Request& request) {
  const std::vector<std::string> remedies = advisor::find_remedies(request);
  if (remedies.empty()) {
    fmt::print(
        "\nnothing fits, and no single change to the GPUs, the batch or the fixed sizes helps\n");
  } else {
    fmt::print("\nnothing fits. A layout would fit with any one of these:\n  {}\n",
               fmt::join(remedies, "\n  "));
  }
}

void refuse_overwriting(const AdvisorOptions& options, const AdviceOutput& output) {
  const advisor::Settings settings = options.settings();
  for (const auto& input : {options.model_file, settings.text("gpu"), settings.text("cluster")}) {
    for (const auto& written : {output.html, output.spec_file}) {
      if (std::error_code absent;
          input && written && std::filesystem::equivalent(*input, *written, absent))
        throw ArgumentError(detail::quote(*written) +
                            " is an input; choose another name for the output");
    }
  }
}

}  // namespace

bool advise(const AdvisorOptions& options, const AdviceOutput& output) {
  refuse_overwriting(options, output);
  const advisor::Settings settings = options.settings();
  const advisor::Request request = advisor::read_request(settings, options.model());
  const int top =
      settings.integer("top").value_or(output.json ? advisor::kLayoutsInJson : kLayoutsInTable);
  const int number = settings.integer("choose").value_or(1);
  print_notes(request);

  const advisor::Candidates candidates = advisor::search(request);
  const advisor::Estimate* chosen = nullptr;
  if (candidates.fitting > 0) {
    if (number > candidates.fitting)
      settings.require("choose").refuse(fmt::format("but {} layouts fit", candidates.fitting),
                                        "lower it");
    chosen = &candidates.estimates[number - 1];
    if (output.spec_file)
      write_file(*output.spec_file, spec_in_yaml(request.workload, chosen->layout));
  }
  if (output.html) write_advice_page(request, candidates, number - 1, *output.html);
  if (output.json) {
    fmt::print("{}\n", advisor::to_text(advisor::advice_to_json(request, candidates, top)));
    return chosen != nullptr;
  }
  fmt::print("{}\nlayouts that the framework accepts: {}, of which {} fit\n",
             describe_request(request), candidates.estimates.size(), candidates.fitting);
  if (chosen != nullptr) {
    fmt::print("\n");
    print_ranking(request.workload, candidates, top);
  }
  print_rejections(request, candidates);
  if (chosen != nullptr) {
    print_choice(request.workload, *chosen, number);
  } else {
    print_remedies(request);
  }
  return chosen != nullptr;
}

}  // namespace rankmesh::cli
