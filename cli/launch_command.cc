#include "rankmesh/cli/launch_command.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/types/errors.h"
#include "rankmesh/groups/status/announcement.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {
namespace {

using detail::replaced;
using detail::shell_word;
using Words = std::vector<std::string>;

constexpr const char* kMasterAddress = R"("${MASTER_ADDR:?set it to the host of the first node}")";
constexpr const char* kMasterPort = R"("${MASTER_PORT:-29400}")";
/// The key is generated when the script runs, so that it appears in no script and on no command
/// line.
constexpr const char* kExportLaunchKey =
    R"sh(RANKMESH_LAUNCH_KEY=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RANKMESH_LAUNCH_KEY="${RANKMESH_LAUNCH_KEY:?could not be generated}"
)sh";

/// Divides the CPUs of the smallest node among its ranks. Slurm lists them as in "72(x2),36".
constexpr const char* kShareCpus =
    R"sh(cpus=$(echo "$SLURM_JOB_CPUS_PER_NODE" | tr , '\n' | sed 's/(.*//' | sort -n | head -n 1)
cpus=$((cpus < {0} ? 1 : cpus / {0}))
)sh";

struct ProcessCounts {
  int ranks;  ///< including the spares
  int nodes;
  int per_node;

  [[nodiscard]] bool is_even() const { return nodes * per_node == ranks; }
};

ProcessCounts process_counts_of(const Plan& plan) {
  const ClusterSpec& cluster = plan.spec().cluster;
  const int count = plan.process_count();
  if (const std::optional<int> per_node = cluster.ranks_per_node)
    return {count, Partition::blocks(count, *per_node).count(), std::min(*per_node, count)};
  if (cluster.ranks_per_domain) {
    throw SpecError(plan.spec().where("cluster"), "a launcher needs the number of nodes",
                    "set cluster.ranks_per_node too");
  }
  if (count <= kMaxLocalRanks) return {count, 1, count};
  throw SpecError(plan.spec().where("cluster"),
                  fmt::format("{} ranks are too many for one node", count),
                  "set cluster.ranks_per_node");
}

/// Quotes each word for the shell, and puts a space before it.
std::string shell_words(const Words& words) {
  std::string text;
  for (const std::string& word : words) text += " " + shell_word(word);
  return text;
}

std::string exports(const SpecSource& spec) {
  std::string text;
  for (const auto& [name, value] : spec.variables())
    text += fmt::format("export {}={}\n", name, shell_word(value));
  return text;
}

/// sbatch parses its directives itself. It understands double quotes and backslashes.
std::string directive(const std::string& option) {
  if (option.find_first_of("\r\n") != std::string::npos)
    throw ArgumentError("an option for sbatch must be on one line");
  const bool plain = option.find_first_of(" \t\"'#\\") == std::string::npos;
  return "#SBATCH " +
         (plain ? option : '"' + replaced(replaced(option, '\\', R"(\\)"), '"', R"(\")") + '"') +
         "\n";
}

/// The job must ask Slurm for GPUs, or `device: auto` would silently train on the CPU.
bool needs_gpu_directive(const RuntimeSpec& runtime, const Words& given) {
  const auto asks_for_gpus = [](const std::string& option) {
    return option.starts_with("--gpus") || option.starts_with("-G") ||
           ((option.starts_with("--gres") || option.starts_with("--tres")) &&
            option.find("gpu") != std::string::npos);
  };
  return runtime.device != RuntimeSpec::Device::kCpu && runtime.backend != "gloo" &&
         std::ranges::none_of(given, asks_for_gpus);
}

/// Returns whether the user's options say how many CPUs a rank gets, or how nodes are shared.
bool chooses_cpus(const Words& given) {
  return std::ranges::any_of(given, [](const std::string& option) {
    return std::ranges::any_of(
        std::array{"-c", "--cpus-per-", "-O", "--overcommit", "-s", "--oversubscribe", "--hint",
                   "--exclusive=", "--threads-per-core", "--ntasks-per-core"},
        [&](const char* start) { return option.starts_with(start); });
  });
}

std::string slurm_directives(const RuntimeSpec& runtime, const ProcessCounts& counts,
                             std::optional<int> segment, const Words& given) {
  Words options = {"--job-name=rankmesh", fmt::format("--nodes={}", counts.nodes),
                   fmt::format("--ntasks={}", counts.ranks),
                   fmt::format("--ntasks-per-node={}", counts.per_node)};
  if (needs_gpu_directive(runtime, given))
    options.push_back(fmt::format("--gpus-per-node={}", counts.per_node));
  // By default a rank would get one CPU for Python, its data loaders and NCCL's proxy together.
  if (!chooses_cpus(given)) options.emplace_back("--exclusive");
  if (runtime.spares) options.emplace_back("--no-kill");
  if (segment) options.push_back(fmt::format("--segment={}", *segment));
  options.insert(options.end(), given.begin(), given.end());
  std::string text;
  for (const std::string& option : options) text += directive(option);
  return text;
}

std::string slurm_script(const Plan& plan, const Words& program, const LaunchOptions& options) {
  const RuntimeSpec& runtime = plan.spec().runtime;
  ProcessCounts counts = process_counts_of(plan);
  // srun would spread the ranks evenly.
  std::string placing =
      counts.is_even() ? "" : fmt::format(" --distribution=plane={}", counts.per_node);
  std::string spares;
  if (options.spare_nodes > 0) {
    // All nodes of one request must be in segments, so the spares' nodes get a second request.
    counts.nodes -= options.spare_nodes;
    const int left = counts.ranks - (counts.nodes * counts.per_node);
    counts.ranks -= left;
    spares = directive("hetjob") +
             slurm_directives(runtime, {left, options.spare_nodes, std::min(left, counts.per_node)},
                              std::nullopt, options.extra);
    placing = " --het-group=0,1";
  }
  std::string script =
      "#!/bin/sh\n" + slurm_directives(runtime, counts, options.segment, options.extra) + spares;
  // Some releases of srun do not inherit this option from sbatch.
  std::string cpus = R"( ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"})";
  if (!chooses_cpus(options.extra)) {
    script += fmt::format(kShareCpus, counts.per_node);
    cpus = R"( --cpus-per-task="$cpus")";
  }

  // srun would end the program's arguments at a colon.
  const Words command = std::ranges::count(program, ":") == 0
                            ? program
                            : Words{"sh", "-c", "exec" + shell_words(program)};
  return script + kExportLaunchKey + exports(options.spec) + "unset RANK WORLD_SIZE\nexec srun " +
         (runtime.spares ? "--kill-on-bad-exit=0 --no-kill --wait=0 --mpi=none"
                         : "--kill-on-bad-exit=1") +
         cpus + placing + shell_words(command) + "\n";
}

std::string torchrun_script(const Plan& plan, Words program, const LaunchOptions& options) {
  const ProcessCounts counts = process_counts_of(plan);
  if (plan.spec().runtime.spares) {
    throw SpecError(plan.spec().where("runtime.spares"),
                    "torchrun ends every rank as soon as one dies, so the job could never regroup",
                    "launch with slurm or mpirun, or leave spares out");
  }
  if (!counts.is_even()) {
    throw SpecError(
        plan.spec().where("cluster.ranks_per_node"),
        fmt::format("torchrun starts equally many ranks on each node, and {} does not divide {}",
                    counts.per_node, counts.ranks),
        "launch with slurm or mpirun, or give each node's torchrun its own --nproc-per-node and "
        "--node-rank");
  }
  // torchrun expands $ in the arguments, but not in the program's name.
  for (std::size_t i = 1; i < program.size(); ++i) program[i] = replaced(program[i], '$', "$$");
  const std::string rendezvous =
      counts.nodes == 1
          ? "--standalone --local-addr=127.0.0.1"
          : fmt::format("--rdzv-backend=c10d --rdzv-endpoint={}:{}", kMasterAddress, kMasterPort);
  return fmt::format(
      "#!/bin/sh\n{}{}exec torchrun --nnodes={} --nproc-per-node={} {}{} --no-python --{}\n",
      counts.nodes == 1 ? kExportLaunchKey : "# Run this on each node.\n", exports(options.spec),
      counts.nodes, counts.per_node, rendezvous, shell_words(options.extra), shell_words(program));
}

// Open MPI and MPICH differ in how they place ranks and pass on variables, and both end the
// program's arguments at a colon. So each rank starts through env and a shell.
std::string mpirun_script(const Plan& plan, const Words& program, const LaunchOptions& options) {
  const ProcessCounts counts = process_counts_of(plan);
  std::string script = std::string("#!/bin/sh\n") + kExportLaunchKey;
  std::string for_mpich;
  std::string for_open_mpi;
  std::string variables;
  std::string command = "exec" + shell_words(program);
  for (const auto& [name, value] : options.spec.variables())
    variables += fmt::format(" {}={}", name, shell_word(value));
  if (counts.nodes > 1) {
    for_mpich = fmt::format(" -ppn {}", counts.per_node);
    // Open MPI passes on only the variables that -x names. Their values stay off the command line.
    for_open_mpi = fmt::format(
        " --map-by ppr:{}:node -x RANKMESH_LAUNCH_KEY ${{RANKMESH_SECRET:+-x RANKMESH_SECRET}}",
        counts.per_node);
    variables += fmt::format(" MASTER_ADDR={} MASTER_PORT={}", kMasterAddress, kMasterPort);
  }
  if (plan.spec().runtime.spares) {
    for_mpich += " -disable-auto-cleanup";
    for_open_mpi += " --enable-recovery";
    // MPICH still ends the job if it sees a process die of a signal, so a subshell hides that. It
    // also reports a failure to the other processes with SIGUSR1, which they must ignore.
    command = "trap '' USR1; (" + command + "); exit";
  }
  if (!for_mpich.empty()) {
    script +=
        fmt::format("case $(mpirun --version) in\n  *HYDRA*) set --{} ;;\n  *) set --{} ;;\nesac\n",
                    for_mpich, for_open_mpi);
  }
  return script +
         fmt::format("exec mpirun -n {}{} --bind-to none{} env -u RANK -u WORLD_SIZE{} sh -c {}\n",
                     counts.ranks, for_mpich.empty() ? "" : R"( "$@")", shell_words(options.extra),
                     variables, shell_word(command));
}

}  // namespace

std::string launch_script(const Plan& plan, const Words& program, const LaunchOptions& options) {
  if (options.launcher == Launcher::kSlurm) return slurm_script(plan, program, options);
  return options.launcher == Launcher::kTorchrun ? torchrun_script(plan, program, options)
                                                 : mpirun_script(plan, program, options);
}

void exec_launcher(const std::string& script, Launcher launcher) {
  const char* program = launcher == Launcher::kSlurm ? "sbatch" : "sh";
  if (launcher == Launcher::kSlurm) {
    const int file = memfd_create("job", 0);
    if (pwrite(file, script.data(), script.size(), 0) == std::ssize(script) &&
        dup2(file, STDIN_FILENO) >= 0)
      execlp(program, program, nullptr);
  } else {
    execlp(program, program, "-c", script.c_str(), "rankmesh", nullptr);
  }
  throw SetupError(
      fmt::format("cannot start {}: {}", program, std::generic_category().message(errno)));
}

}  // namespace rankmesh::cli
