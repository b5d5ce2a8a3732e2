#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "rankmesh/cli/check_command.h"
#include "rankmesh/cli/plan_command.h"
#include "rankmesh/cli/run_command.h"
#include "rankmesh/groups/launcher.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

struct Arguments {
  std::string spec;
  std::optional<int> world_size;
  std::optional<int> rank;
  bool json = false;
  bool simulate_nodes = false;
  std::vector<std::string> program;
};

int plan(const Arguments& arguments) {
  const Plan plan(load_spec(arguments.spec), arguments.world_size);
  const auto rank = arguments.rank ? std::optional(GlobalRank(*arguments.rank)) : std::nullopt;
  arguments.json ? print_plan_json(plan, rank) : print_plan(plan, rank);
  if (std::fflush(stdout) != 0) throw Error("cannot write the plan to standard output");
  return 0;
}

int run(const Arguments& arguments, const std::vector<std::string>& program, bool prefix_output) {
  const Plan plan(load_spec(arguments.spec), arguments.world_size);
  return run_locally(plan, program, {arguments.spec, arguments.simulate_nodes, prefix_output});
}

int check(const Arguments& arguments) {
  if (const auto launch = detail::read_launcher()) {
    if (arguments.world_size.value_or(launch->world_size) != launch->world_size) {
      throw ArgumentError(fmt::format("--world-size is {}, but the launcher started {} ranks",
                                      *arguments.world_size, launch->world_size));
    }
    return check_job(load_spec(arguments.spec)) ? 0 : kFailed;
  }
  if (std::filesystem::is_other(arguments.spec))
    throw ArgumentError("every rank reads the spec, so it must be a file, not a pipe");
  return run(arguments,
             {std::filesystem::read_symlink("/proc/self/exe"), "check", "--", arguments.spec},
             false);
}

/// CLI11 would read 010 as eight.
std::string decimal(std::string text) {
  while (text.size() > 1 && text.starts_with('0')) text.erase(0, 1);
  return text;
}

int dispatch(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Process groups for model-parallel training, from one YAML mesh spec.", "rankmesh");
  app.require_subcommand(1);
  const auto add_command = [&](const std::string& name, const std::string& description) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("SPEC", arguments.spec, "A YAML or JSON mesh spec")->required();
    command
        ->add_option("--world-size", arguments.world_size,
                     "The number of ranks, where the spec leaves it open")
        ->transform(decimal)
        ->check(CLI::Range(1, kMaxWorldSize));
    return command;
  };
  CLI::App* plan_command =
      add_command("plan", "Validate a spec and explain its groups. Starts nothing.");
  plan_command->add_option("--rank", arguments.rank, "Show this rank's place and groups")
      ->transform(decimal);
  plan_command->add_flag("--json", arguments.json, "Print every group's members as JSON");
  CLI::App* check_command =
      add_command("check", "Build every group and verify it with real collectives.");
  CLI::App* run_command = add_command(
      "run", "Start the spec's ranks on this machine: rankmesh run SPEC -- PROGRAM ...");
  run_command->add_option("PROGRAM", arguments.program, "The program and its arguments, after --");
  for (CLI::App* command : {check_command, run_command}) {
    command->add_flag("--simulate-nodes", arguments.simulate_nodes,
                      "Treat this machine as the nodes that cluster.ranks_per_node implies");
  }

  // What follows `--` is the program's, and CLI11 would read brackets and commas in it as a list.
  char** const end = argv + argc;
  char** const dashes = argc > 1 && argv[1] == std::string_view("run")
                            ? std::find(argv, end, std::string_view("--"))
                            : end;
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }
  if (plan_command->parsed()) return plan(arguments);
  if (check_command->parsed()) return check(arguments);
  if (!arguments.program.empty() || end - dashes < 2)
    throw ArgumentError("give the program after `--`: rankmesh run SPEC -- PROGRAM ...");
  return run(arguments, {dashes + 1, end}, true);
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
