#include "rankmesh/advisor/json_interface.h"

#include "rankmesh/advisor/model_readers.h"
#include "rankmesh/advisor/report.h"
#include "rankmesh/advisor/request.h"

namespace rankmesh::advisor {
namespace {

Settings model_settings(const Settings& options) {
  const bool is_map = options.require("model").text == Settings::kSection;
  return is_map ? options.section("model") : Settings::of_file(options.require("model").text);
}

}  // namespace

std::string advise_in_json(const std::string& request) {
  const Settings options = Settings::parse(request, {"<arguments>"});
  const Request read = read_request(options, read_model(model_settings(options)));
  return to_text(
      advice_to_json(read, search(read), options.integer("top").value_or(kLayoutsInJson)));
}

std::string estimate_in_json(const std::string& run) {
  const Run read = read_run(run, {"<run>"});
  return to_text(run_to_json(read, estimate(read)));
}

}  // namespace rankmesh::advisor
