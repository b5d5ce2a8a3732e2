#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <torch/version.h>

#include "rankmesh/cli/advise_command.h"
#include "rankmesh/cli/check_command.h"
#include "rankmesh/cli/check_report.h"
#include "rankmesh/cli/estimate_command.h"
#include "rankmesh/cli/import/import_command.h"
#include "rankmesh/cli/launch_command.h"
#include "rankmesh/cli/plan_command.h"
#include "rankmesh/cli/plan_model.h"
#include "rankmesh/cli/plan_page.h"
#include "rankmesh/cli/run_command.h"
#include "rankmesh/cli/schema.h"
#include "rankmesh/cli/status_command.h"
#include "rankmesh/cli/trace_command.h"
#include "rankmesh/comm/types/errors.h"
#include "rankmesh/groups/bootstrap/launcher.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/reader/overrides.h"
#include "rankmesh/version.h"

namespace rankmesh::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

using Words = std::vector<std::string>;

struct Arguments {
  SpecSource spec;
  std::optional<int> world_size;
  std::optional<int> rank;
  bool json = false;
  bool no_timing = false;
  bool megatron_args = false;
  std::optional<std::string> html;
  std::optional<std::int64_t> bytes;
  bool simulate_nodes = false;
  std::string launcher;
  Words launcher_options;
  bool dry_run = false;
  Words misplaced_program;
  StatusArguments status;
  Words dumps;
  std::optional<std::string> output;
  std::optional<std::string> model;
  AdvisorOptions advisor;
  std::string runs;

  [[nodiscard]] Plan plan() const { return Plan(spec.load(), world_size); }
};

Plan with_warnings(const Plan& plan) {
  for (const std::string& warning : plan.warnings())
    fmt::print(stderr, "rankmesh: warning: {}\n", warning);
  return plan;
}

void print_imported(const Arguments& arguments, const Words& flags) {
  if (arguments.spec.file.empty() == flags.empty())
    throw ArgumentError("give one of the two: rankmesh import FILE, or rankmesh import -- FLAGS");
  const Imported imported = import_spec(
      flags.empty() ? ForeignConfig::of_file(arguments.spec.file) : ForeignConfig::of_flags(flags),
      {arguments.model, arguments.world_size, arguments.spec.overrides});
  for (const std::string& note : imported.notes) fmt::print(stderr, "rankmesh: {}\n", note);
  fmt::print("{}", imported.spec);
}

void plan(const Arguments& arguments) {
  const Plan plan = with_warnings(arguments.plan());
  const auto rank = arguments.rank ? std::optional(GlobalRank(*arguments.rank)) : std::nullopt;
  if (rank) std::ignore = plan.describe(*rank);
  const auto figures = arguments.advisor.has_model()
                           ? std::optional(review_with_model(plan, arguments.advisor))
                           : std::nullopt;
  if (arguments.html) write_plan_page(plan, rank, *arguments.html);
  if (arguments.megatron_args) {
    fmt::print("{}\n", megatron_args(plan));
  } else if (arguments.json) {
    print_plan_json(plan, rank, figures ? std::optional(figures->json) : std::nullopt);
  } else {
    print_plan(plan, rank);
    if (figures) figures->print();
  }
}

int check_as_rank(const Arguments& arguments, const detail::Launch& launch) try {
  const Spec spec = arguments.spec.load();
  const int ranks = launch.world_size - spec.runtime.spares.value_or(0);
  if (arguments.world_size.value_or(ranks) != ranks) {
    throw ArgumentError(fmt::format("--world-size is {}, but the launcher started {} ranks",
                                    *arguments.world_size, ranks));
  }
  return check_job(spec, {arguments.json, arguments.bytes, !arguments.no_timing, launch.source})
             ? 0
             : kFailed;
} catch (const Error& error) {
  if (arguments.json && launch.rank == 0) print_failure_json(error.what());
  throw;
}

int check(const Arguments& arguments) {
  if (const auto launch = detail::read_launcher()) return check_as_rank(arguments, *launch);
  Words command = {std::filesystem::read_symlink("/proc/self/exe"), "check"};
  if (arguments.json) command.emplace_back("--json");
  if (arguments.no_timing) command.emplace_back("--no-timing");
  if (arguments.bytes) command.push_back(fmt::format("--bytes={}", *arguments.bytes));
  command.insert(command.end(), {"--", arguments.spec.file});
  return run_locally(arguments.plan(), command,
                     {arguments.spec, arguments.simulate_nodes, /*prefix_output=*/false});
}

void launch(const Arguments& arguments, const Words& program) {
  const std::map<std::string, Launcher> launchers = {{"slurm", Launcher::kSlurm},
                                                     {"torchrun", Launcher::kTorchrun},
                                                     {"mpirun", Launcher::kMpirun}};
  LaunchOptions options{launchers.at(arguments.launcher), arguments.spec,
                        arguments.launcher_options};
  if (options.launcher == Launcher::kSlurm) options = with_segments(options, arguments.world_size);
  const std::string script = launch_script(
      with_warnings(Plan(options.spec.load(), arguments.world_size)), program, options);
  if (!arguments.dry_run) exec_launcher(script, options.launcher);
  fmt::print("{}", script);
}

/// Removes leading zeros, because CLI11 would read 010 as octal.
std::string decimal(std::string text) {
  while (text.size() > 1 && text.starts_with('0')) text.erase(0, 1);
  return text;
}

/// Adds an option that may be repeated, and whose value CLI11 must not split into a list.
void add_repeated(CLI::App* command, const std::string& name, Words& values,
                  const std::string& description) {
  command
      ->add_option_function<std::string>(
          name, [&values](const std::string& value) { values.push_back(value); }, description)
      ->trigger_on_parse();
}

CLI::Option* add_world_size(CLI::App* command, std::optional<int>& value) {
  return command
      ->add_option("--world-size", value, "The number of ranks, if the spec does not give it")
      ->transform(decimal)
      ->check(CLI::Range(1, kMaxWorldSize));
}

void declare_status(CLI::App& app, StatusArguments& arguments) {
  CLI::App* status = app.add_subcommand("status", "Ask a running job what every rank is doing.");
  status->add_option(
      "ADDRESS", arguments.address,
      "The job's address; by default, MASTER_ADDR and MASTER_PORT, or else your job on this host");
  status->add_flag("--json", arguments.json, "Print the report as JSON")
      ->excludes(status->add_flag("--prometheus", arguments.prometheus,
                                  "Print the figures in Prometheus's text format"));
  status->add_flag("--watch", arguments.watch, "Repeat the report until the job ends");
  status->add_option("--html", arguments.html, "Also write a page that draws the ranks' states");
  status->add_option("--secret-file", arguments.secret_file,
                     "Take the secret from this file, in place of RANKMESH_SECRET");
}

void declare_trace(CLI::App& app, Arguments& arguments) {
  CLI::App* trace = app.add_subcommand(
      "trace", "Merge flight recorders' dumps into one timeline, and give the verdict.");
  trace->add_option("DUMP", arguments.dumps, "A dump, or a folder of them")->required();
  trace->add_option("-o,--output", arguments.output,
                    "The file for the timeline, which Perfetto opens");
  CLI::Option* spec = trace->add_option("--spec", arguments.spec.file,
                                        "The job's spec, to label ranks with coordinates");
  add_world_size(trace, arguments.world_size)->needs(spec);
}

/// Adds the options that `advise` and `plan --model` share. The first three describe the job.
std::vector<CLI::Option*> add_advisor_options(CLI::App* command, AdvisorOptions& options) {
  command->add_option("--model", options.model_file,
                      "A Hugging Face config.json, or a file of Megatron's arguments");
  std::vector<CLI::Option*> added;
  for (const auto& [flag, description] :
       {std::pair{"--gpu", "The type of GPU, such as H100, or a YAML file of your own"},
        {"--seq-length", "The tokens in a sequence"},
        {"--global-batch", "The sequences in a step"},
        {"--framework", "megatron, torchtitan or nanotron"},
        {"--cluster", "Take the bandwidths from this report of `rankmesh check --json`"},
        {"--micro-batch", "Fix the sequences in a micro-batch"},
        {"--recompute", "Fix the recomputation: none, selective or full"},
        {"--sharding", "Fix what data-parallel ranks divide: none, optimizer or fsdp"}})
    added.push_back(command->add_option(flag, options.values[flag], description));
  added.push_back(command->add_flag("--uneven-stages", options.uneven_stages,
                                    "Let Megatron's first and last stages have fewer layers"));
  return added;
}

void declare_advise(CLI::App& app, Arguments& arguments) {
  CLI::App* advise = app.add_subcommand(
      "advise", "Rank the layouts of a model. Megatron's flags for the model may follow --.");
  auto& values = arguments.advisor.values;
  const auto shared = add_advisor_options(advise, arguments.advisor);
  for (CLI::Option* option : std::span(shared).first(3)) option->required();
  advise->add_option("--gpus", values["--gpus"], "The number of GPUs")->required();
  for (const std::string size : {"tp", "pp", "vpp", "cp", "ep", "etp", "dp"})
    advise->add_option("--" + size, values["--" + size], "Fix " + size);
  advise->add_option("--top", values["--top"], "How many layouts to list");
  advise->add_option("--choose", values["--choose"],
                     "The number of the layout to explain and write; by default the fastest");
  advise->add_option("-o,--output", arguments.output, "Write that layout's spec to this file");
  advise->add_option("--html", arguments.html, "Also write a page that draws time against memory");
  advise->add_flag("--json", arguments.json, "Print the layouts as JSON");

  app.add_subcommand("estimate", "Predict the memory and step time of given runs.")
      ->add_option("RUNS", arguments.runs,
                   "A file with one run in JSON on each line, or - for standard input")
      ->required();
}

void declare(CLI::App& app, Arguments& arguments) {
  app.require_subcommand(1);
  app.set_version_flag("--version", "rankmesh " RANKMESH_VERSION ", built for torch " TORCH_VERSION,
                       "Print the versions of rankmesh and of the torch that it was built for");
  const auto add_command = [&](const std::string& name, const std::string& description) {
    CLI::App* command = app.add_subcommand(name, description);
    const bool imports = name == "import";
    command
        ->add_option(imports ? "FILE" : "SPEC", arguments.spec.file,
                     imports ? "A YAML, JSON or TOML file; or give the program's flags after --"
                             : "A YAML or JSON mesh spec")
        ->required(!imports);
    add_world_size(command, arguments.world_size);
    add_repeated(command, "--set", arguments.spec.overrides,
                 "Override a value of the spec, as in --set mesh.tp=4");
    return command;
  };

  CLI::App* plan = add_command("plan", "Validate a spec and explain its groups. Starts nothing.");
  plan->add_option("--rank", arguments.rank, "Show this rank's coordinates and groups")
      ->transform(decimal);
  plan->add_option("--html", arguments.html, "Also write a page that draws the nodes and groups");
  plan->add_flag("--json", arguments.json, "Print every group's members as JSON")
      ->excludes(plan->add_flag("--megatron-args", arguments.megatron_args,
                                "Print the flags that give Megatron the same groups"));

  const auto for_model = add_advisor_options(plan, arguments.advisor);
  for (CLI::Option* option : for_model) option->needs("--model");
  for (CLI::Option* option : std::span(for_model).first(3)) {
    for (CLI::Option* other : std::span(for_model).first(3)) option->needs(other);
  }

  CLI::App* check =
      add_command("check", "Build every group, verify it with real collectives, and time it.");
  check->add_flag("--json", arguments.json, "Print the report as JSON");
  check->add_option("--bytes", arguments.bytes, "The message size for measuring bandwidth")
      ->transform(decimal)
      ->check(CLI::Range(std::int64_t{4}, std::int64_t{1} << 34))
      ->excludes(check->add_flag("--no-timing", arguments.no_timing, "Only verify the groups"));

  CLI::App* run = add_command(
      "run", "Start the spec's ranks on this machine: rankmesh run SPEC -- PROGRAM ...");
  for (CLI::App* command : {check, run}) {
    command->add_flag("--simulate-nodes", arguments.simulate_nodes,
                      "Simulate the nodes and domains of `cluster` on this machine");
  }

  CLI::App* launch = add_command(
      "launch", "Hand the job to a launcher: rankmesh launch SPEC --with slurm -- PROGRAM ...");
  launch->add_option("--with", arguments.launcher, "The launcher")
      ->required()
      ->check(CLI::IsMember({"slurm", "torchrun", "mpirun"}));
  launch->add_flag("--dry-run", arguments.dry_run, "Print the script, and start nothing");
  add_repeated(launch, "--option", arguments.launcher_options,
               "Pass one argument to the launcher, as in --option=--time=60");
  for (CLI::App* command : {run, launch})
    command->add_option("PROGRAM", arguments.misplaced_program,
                        "The program and its arguments, after --");

  add_command("import", "Print the spec for another program's flags or config file.")
      ->add_option("--model", arguments.model,
                   "The section of the model to import, if there are several");
  app.add_subcommand("schema", "Print the JSON Schema of a spec, for editors.");
  declare_advise(app, arguments);
  declare_status(app, arguments.status);
  declare_trace(app, arguments);
}

int dispatch(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Process groups for model-parallel training, from one YAML mesh spec.", "rankmesh");
  declare(app, arguments);

  // What follows `--` is the program's, and CLI11 would read brackets and commas in it as a list.
  const std::string command = argc > 1 ? argv[1] : "";
  const bool takes_program = command == "run" || command == "launch";
  char** const end = argv + argc;
  char** const dashes = takes_program || command == "import" || command == "advise"
                            ? std::find(argv, end, std::string_view("--"))
                            : end;
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    app.exit(CLI::ParseError(detail::excerpt(error.what()), error.get_exit_code()));
    return kBadInput;
  }
  if (takes_program && (!arguments.misplaced_program.empty() || end - dashes < 2))
    throw ArgumentError(
        fmt::format("give the program after `--`: rankmesh {} SPEC -- PROGRAM ...", command));

  if (auto& [file, overrides] = arguments.spec; command != "import") {
    const Overrides inherited = detail::inherited_overrides(file);
    overrides.insert(overrides.begin(), inherited.begin(), inherited.end());
  }

  if (app.got_subcommand("check")) return check(arguments);
  if (command == "run")
    return run_locally(arguments.plan(), {dashes + 1, end},
                       {arguments.spec, arguments.simulate_nodes});
  if (command == "launch") launch(arguments, {dashes + 1, end});
  if (app.got_subcommand("status")) show_status(arguments.status);
  if (app.got_subcommand("trace")) {
    merge_traces(arguments.dumps,
                 arguments.spec.file.empty() ? std::nullopt : std::optional(arguments.plan()),
                 arguments.output);
  }
  if (app.got_subcommand("plan")) plan(arguments);
  int status = 0;
  if (command == "advise") {
    arguments.advisor.model_flags.assign(std::min(dashes + 1, end), end);
    if (!advise(arguments.advisor, {arguments.json, arguments.html, arguments.output}))
      status = kFailed;
  }
  if (command == "estimate" && !estimate_runs(arguments.runs)) status = kBadInput;
  if (command == "schema") fmt::print("{}\n", spec_schema());
  if (command == "import") print_imported(arguments, {std::min(dashes + 1, end), end});
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
  return status;
}

}  // namespace
}  // namespace rankmesh::cli

int main(int argc, char** argv) {
  const auto complain = [](const char* prefix, const std::exception& error, int status) {
    std::fprintf(stderr, "%s%s\n", prefix, error.what());
    return status;
  };
  try {
    return rankmesh::cli::dispatch(argc, argv);
  } catch (const rankmesh::SpecError& error) {
    return complain("", error, rankmesh::cli::kBadInput);
  } catch (const rankmesh::ArgumentError& error) {
    return complain("rankmesh: ", error, rankmesh::cli::kBadInput);
  } catch (const std::exception& error) {
    return complain("rankmesh: ", error, rankmesh::cli::kFailed);
  }
}
