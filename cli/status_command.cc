#include "rankmesh/cli/status_command.h"

#include <unistd.h>

#include <fstream>
#include <system_error>
#include <thread>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rankmesh/cli/plan_page.h"
#include "rankmesh/groups/status/job_names.h"
#include "rankmesh/groups/status/report.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {
namespace {

/// Returns the file's first line. Errors never quote the file's contents.
std::string secret_in(const std::string& file) {
  constexpr std::size_t kMostBytes = 4096;
  const auto refusal = [&](const std::string& why) {
    return ArgumentError(fmt::format("cannot read a secret from {}: {}", detail::quote(file), why));
  };
  std::ifstream in(file);
  std::string text(kMostBytes + 1, 0);
  if (!in || in.read(text.data(), std::ssize(text)).bad())
    throw refusal(std::generic_category().message(errno));
  text.resize(in.gcount());
  if (text.size() > kMostBytes)
    throw refusal(fmt::format("it is larger than the limit of {} bytes", kMostBytes));
  std::string secret = text.substr(0, text.find('\n'));
  if (secret.empty()) throw refusal("its first line is empty");
  return secret;
}

void write_status_page(const JobReport& report, const std::string& address,
                       const std::string& file) {
  nlohmann::json status = nlohmann::json::parse(to_json(report));
  nlohmann::json page = {{"title", address},
                         {"layout", status["summary"]},
                         {"warnings", nlohmann::json::array()},
                         {"world", report.ranks.size()},
                         {"selected", -1},
                         {"kinds", std::move(status["mesh"])}};
  page["status"] = std::move(status);
  write_page(page, file);
}

}  // namespace

void show_status(const StatusArguments& arguments) {
  constexpr std::chrono::seconds kShortestPause(2);
  // A large job takes longer to answer, and so is asked less often, unless it is stuck anyway.
  constexpr int kPausePerAnswer = 10;
  StatusOptions options{.with_mesh = arguments.html.has_value()};
  if (arguments.secret_file) options.secret = secret_in(*arguments.secret_file);
  const bool redraws = arguments.watch && !arguments.json && isatty(STDOUT_FILENO) != 0;
  // The job is chosen once, so that watching never passes to another.
  const std::string address =
      arguments.address.empty() ? detail::default_job_address() : arguments.address;
  while (true) {
    const auto start = std::chrono::steady_clock::now();
    JobReport report = ask_job(address, options);
    const auto taken = std::chrono::steady_clock::now() - start;
    if (arguments.html) write_status_page(report, address, *arguments.html);
    report.mesh.clear();
    const std::string text = arguments.json         ? to_json(report) + "\n"
                             : arguments.prometheus ? to_prometheus(report)
                                                    : to_text(report, /*with_stacks=*/!redraws);
    fmt::print("{}{}", redraws ? "\x1b[H\x1b[2J" : "", text);
    if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
    if (!arguments.watch) return;
    std::this_thread::sleep_for(std::max<std::chrono::nanoseconds>(
        kShortestPause, report.verdict ? taken : kPausePerAnswer * taken));
  }
}

}  // namespace rankmesh::cli
