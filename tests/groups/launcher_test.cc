#include "rankmesh/groups/bootstrap/launcher.h"

#include <map>

#include "rankmesh/comm/types/errors.h"
#include "rankmesh/groups/bootstrap/device.h"
#include "rankmesh/groups/bootstrap/site.h"
#include "rankmesh/tests/support/matchers.h"

namespace rankmesh::test {
namespace {

using Variables = std::map<std::string, std::string>;

detail::Getenv reading(const Variables& variables) {
  return [variables](const std::string& name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  };
}

/// Later sets add variables to the first, and never replace one.
std::optional<detail::Launch> launched_by(Variables variables, Variables inherited = {}) {
  variables.merge(inherited);
  return detail::read_launcher(reading(variables));
}

Variables slurm_step() {
  return {{"SLURM_PROCID", "5"},
          {"SLURM_STEP_NUM_TASKS", "8"},
          {"SLURM_NTASKS", "16"},
          {"SLURM_LOCALID", "1"},
          {"SLURM_JOB_ID", "77"},
          {"SLURM_STEP_ID", "0"},
          {"SLURM_STEP_NODELIST", "gpu[03-04]"},
          {"SLURM_STEP_TASKS_PER_NODE", "4(x2)"}};
}

TEST(Launchers, AnotherLaunchersVariablesBecomeTorchruns) {
  const auto translated = [](Variables variables) {
    return detail::torchrun_variables([&](const std::string& name) {
      return variables.contains(name) ? std::optional(variables[name]) : std::nullopt;
    });
  };
  EXPECT_EQ(translated(slurm_step()),
            (Variables{{"RANK", "5"},
                       {"WORLD_SIZE", "8"},
                       {"LOCAL_RANK", "1"},
                       {"MASTER_ADDR", "gpu03"},
                       {"MASTER_PORT", std::to_string(launched_by(slurm_step())->store_port)}}));
  EXPECT_EQ(translated({{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}}),
            (Variables{{"RANK", "1"}, {"WORLD_SIZE", "2"}}));
  EXPECT_EQ(translated({{"WORLD_SIZE", "2"}, {"SLURM_STEP_NUM_TASKS", "1"}}), Variables());
}

TEST(Launchers, RankAndWorldComeFromOneLauncher) {
  Variables variables = {{"MASTER_ADDR", "head"}, {"MASTER_PORT", "29400"}, {"SLURM_PROCID", "1"}};
  EXPECT_FALSE(launched_by(variables));
  variables["SLURM_STEP_NUM_TASKS"] = "2";
  EXPECT_EQ(launched_by(variables)->rank, 1);
  variables.insert({{"RANK", "5"},
                    {"WORLD_SIZE", "8"},
                    {"LOCAL_RANK", "1"},
                    {"TORCHELASTIC_USE_AGENT_STORE", "True"}});
  const detail::Launch launch = launched_by(variables).value();
  EXPECT_EQ(std::tuple(launch.rank, launch.world_size, launch.local_rank, launch.store_host,
                       launch.store_port, launch.launcher_hosts_store),
            std::tuple(5, 8, 1, "head", 29400, true));
}

TEST(Launchers, ABrokenEnvironmentNamesTheVariable) {
  EXPECT_THAT([] { launched_by({{"RANK", "1"}}); }, Raises<SetupError>("WORLD_SIZE is not set"));
  EXPECT_THAT([] { launched_by({{"WORLD_SIZE", "2"}}); }, Raises<SetupError>("RANK is not set"));
  EXPECT_THAT([] { launched_by({{"RANK", "2"}, {"WORLD_SIZE", "2"}}); },
              Raises<SetupError>("RANK is '2'", "from 0 to 1"));
  EXPECT_THAT([] { launched_by({{"RANK", "0"}, {"WORLD_SIZE", "2x"}}); },
              Raises<SetupError>("WORLD_SIZE is '2x'"));
  EXPECT_THAT([] { launched_by({{"RANK", "0"}, {"WORLD_SIZE", "2"}}); },
              Raises<SetupError>("MASTER_ADDR is not set"));
}

TEST(Launchers, SrunNeedsNoVariableOfTheUsers) {
  const detail::Launch launch = launched_by(slurm_step()).value();
  EXPECT_EQ(std::tuple(launch.rank, launch.world_size, launch.local_rank, launch.store_host),
            std::tuple(5, 8, 1, "gpu03"));
  EXPECT_THAT(launch.source, testing::HasSubstr("srun"));
}

TEST(Launchers, TwoStepsOfOneSlurmJobGetDifferentPorts) {
  EXPECT_EQ(launched_by({{"SLURM_PROCID", "2"}}, slurm_step())->store_port,
            launched_by(slurm_step())->store_port);
  EXPECT_NE(launched_by({{"SLURM_STEP_ID", "1"}}, slurm_step())->store_port,
            launched_by(slurm_step())->store_port);
}

TEST(Launchers, AnSbatchShellIsOneProcess) {
  EXPECT_FALSE(launched_by({{"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}, {"SLURM_JOB_ID", "77"}}));
}

TEST(Launchers, OneInsideASlurmJobGivesRankAndWorldFromItsOwnRow) {
  const std::vector<Variables> inner = {
      {{"RANK", "2"}, {"WORLD_SIZE", "3"}},
      {{"OMPI_COMM_WORLD_RANK", "2"}, {"OMPI_COMM_WORLD_SIZE", "3"}},
      {{"PMI_RANK", "2"}, {"PMI_SIZE", "3"}, {"MPI_LOCALNRANKS", "1"}}};
  for (Variables variables : inner) {
    variables.insert({{"MASTER_ADDR", "head"}, {"MASTER_PORT", "1234"}});
    const detail::Launch launch = launched_by(variables, slurm_step()).value();
    EXPECT_EQ(std::tuple(launch.rank, launch.world_size, launch.local_rank, launch.store_host,
                         launch.store_port),
              std::tuple(2, 3, std::nullopt, "head", 1234));
  }
}

TEST(Launchers, OpenMpisNodeRankIsIgnoredAndSeveralHostsNeedAnAddress) {
  const Variables mpi = {{"OMPI_COMM_WORLD_RANK", "3"},       {"OMPI_COMM_WORLD_SIZE", "4"},
                         {"OMPI_COMM_WORLD_LOCAL_RANK", "1"}, {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"},
                         {"OMPI_COMM_WORLD_NODE_RANK", "7"},  {"PMIX_NAMESPACE", "job@1"}};
  EXPECT_THAT([&] { launched_by(mpi); }, Raises<SetupError>("MASTER_ADDR is not set", "Open MPI"));
  EXPECT_EQ(launched_by({{"MASTER_ADDR", "head"}}, mpi)->local_rank, 1);
  EXPECT_EQ(launched_by({{"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}}, mpi)->store_host, "127.0.0.1");
}

TEST(Launchers, AStrayRankDoesNotMixWithAnotherRow) {
  EXPECT_EQ(launched_by({{"RANK", "0"}}, slurm_step())->rank, 5);
}

TEST(Launchers, NodeListsAreReadWithoutScontrol) {
  const Variables lists = {{"gpu7", "gpu7"},
                           {"a,b,c", "a"},
                           {"n[1,2]", "n1"},
                           {"r04-[09-10]", "r04-09"},
                           {"login,gpu[001,003-004],spare", "login"},
                           {"r[1-2]n[07,09].ib,x", "r1n07.ib"}};
  for (const auto& [list, host] : lists) EXPECT_EQ(detail::first_host(list), host);
  for (const char* list : {"n[1-", "n[]", ",a"})
    EXPECT_THROW(detail::first_host(list), SetupError) << list;
}

TEST(Launchers, ARankThatSeesOneGpuTakesIt) {
  EXPECT_EQ(detail::device_index(/*local_rank=*/5, /*visible=*/1), 0);
  EXPECT_EQ(detail::device_index(5, 8), 5);
}

TEST(Site, TheDomainIsTheUsersOrElseSlurmsBlock) {
  Variables variables = {{"SLURM_TOPOLOGY_ADDR", "b1.gpu7"},
                         {"SLURM_TOPOLOGY_ADDR_PATTERN", "switch.node"}};
  const auto domain = [&] { return detail::own_domain(/*has_gpu=*/false, reading(variables)); };
  EXPECT_EQ(domain(), "");
  variables["SLURM_TOPOLOGY_ADDR_PATTERN"] = "block.node";
  EXPECT_EQ(domain(), "b1");
  variables["RANKMESH_DOMAIN"] = "rack 3";
  EXPECT_EQ(domain(), "rack 3");
}

}  // namespace
}  // namespace rankmesh::test
