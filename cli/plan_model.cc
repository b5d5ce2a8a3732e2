#include "rankmesh/cli/plan_model.h"

#include <fmt/format.h>

#include "rankmesh/advisor/plan_review.h"
#include "rankmesh/advisor/report.h"
#include "rankmesh/cli/estimate_text.h"

namespace rankmesh::cli {

ModelFigures review_with_model(const Plan& plan, const AdvisorOptions& options) {
  const advisor::Settings settings = options.settings();
  const advisor::PlanReview review = advisor::review_plan(plan, settings, options.model());
  print_notes(review.request);
  for (const std::string& warning : review.warnings)
    fmt::print(stderr, "rankmesh: warning: {}\n", warning);
  if (!review.estimate) {
    const char* why =
        review.warnings.empty()
            ? "the mesh divides the model. For its memory and time, add --gpu, "
              "--seq-length and --global-batch"
            : "no memory or time is given, since the framework would refuse this layout";
    return {.print = [why] { fmt::print("\n{}\n", why); }};
  }
  return {advisor::to_text(advisor::to_json(review.request.workload, *review.estimate)), [review] {
            const advisor::Estimate& estimate = review.estimate.value();
            fmt::print("\n{}\n{}\n\n", describe_request(review.request),
                       describe_layout(estimate.layout));
            print_breakdown(review.request.workload, estimate);
          }};
}

}  // namespace rankmesh::cli
