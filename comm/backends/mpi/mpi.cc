#include <cstdlib>
#include <mutex>

#include <fmt/format.h>

#include "rankmesh/comm/backends/common/comparing.h"
#include "rankmesh/comm/backends/common/direct_collective.h"
#include "rankmesh/comm/backends/common/provider.h"
#include "rankmesh/comm/backends/mpi/work.h"
#include "rankmesh/control/hash.h"
#include "rankmesh/topology/base/environment.h"

namespace rankmesh::detail {
namespace {

bool is_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

void free_comm(MPI_Comm& comm) {
  if (comm != MPI_COMM_NULL && !is_finalized()) MPI_Comm_free(&comm);
}

/// Initialises MPI unless the program has, and in that case also finalises it at exit.
void initialize() {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (is_finalized())
    throw SetupError("cpu_backend is mpi, but this program has called MPI_Finalize");
  int initialized = 0;
  int level = MPI_THREAD_SINGLE;
  MPI_Initialized(&initialized);
  if (initialized == 0) {
    // Without this, Open MPI's MPI_Finalize waits for every rank, including frozen ones.
    setenv("OMPI_MCA_async_mpi_finalize", "1", /*replace=*/0);
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level));
    static const ProcessStamp kInitializer;
    std::atexit([] {
      if (!kInitializer.is_inherited() && !is_finalized()) MPI_Finalize();
    });
  }
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_MULTIPLE) {
    throw SetupError(
        "rankmesh calls MPI from several threads, but MPI was initialised without support for "
        "that; "
        "call MPI_Init_thread with MPI_THREAD_MULTIPLE, or let rankmesh initialise MPI");
  }
}

int tag_upper_bound() {
  int* bound = nullptr;
  int found = 0;
  check_mpi(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&bound), &found));
  return *bound;
}

/// Returns the largest tag that a user may give. Each such tag takes two of MPI's; see mpi_tag().
int largest_tag() {
  return (tag_upper_bound() - 1) / 2;
}

bool is_faster_as_transfers(const Primitive& primitive, int size) {
  using enum Primitive::Kind;
  const Primitive::Kind kind = primitive.kind;
  return size <= kLargestFullMesh &&
         (kind == kAllReduce || kind == kAllGather || kind == kReduceScatter) &&
         primitive.output.nbytes() > 64 << 10;
}

class MpiCommunicator final : public HostCommunicator {
 public:
  /// Creates the MPI communicator, which involves only its members. The tag keeps apart groups that
  /// connect at the same time.
  MpiCommunicator(MPI_Comm world, const Ranks& world_ranks, const CommunicatorSpec& spec)
      : self_{.rank = spec.members.rank, .size = spec.members.size()} {
    const std::uint64_t tags = std::min(tag_upper_bound(), 1 << 20);
    const std::vector<int> ranks = world_ranks.select(spec.members.ranks).to_vector();
    const std::uint64_t hash = fnv1a(spec.key());
    MPI_Group everyone = MPI_GROUP_NULL;
    MPI_Group members = MPI_GROUP_NULL;
    check_mpi(MPI_Comm_group(world, &everyone));
    check_mpi(MPI_Group_incl(everyone, self_.size, ranks.data(), &members));
    check_mpi(MPI_Comm_create_group(world, members, static_cast<int>(hash % tags), &self_.comm));
    MPI_Group_free(&members);
    MPI_Group_free(&everyone);
    check_mpi(MPI_Comm_set_errhandler(self_.comm, MPI_ERRORS_RETURN));
  }

  std::string name() const override { return "mpi"; }

  std::unique_ptr<Work> start(const Primitive& primitive, const Deadline& deadline) override {
    if (self_.aborted) throw AbortedError("aborted");
    if (primitive.header != nullptr) {
      compare_in_own_step(*this, self_.size, primitive, deadline);
      if (primitive.kind == Primitive::Kind::kBarrier) return std::make_unique<FinishedWork>();
    }
    // MPI's nonblocking collectives, which a timeout needs, are half as fast as its blocking ones.
    if (is_faster_as_transfers(primitive, self_.size))
      return std::make_unique<DirectCollective>(*this, self_.rank, self_.size, primitive);
    return std::make_unique<MpiWork>(self_, primitive, deadline);
  }

  void abort() override { self_.aborted = true; }

  /// A communicator that was aborted is not freed. It may have pending requests, which could
  /// otherwise match the messages of a later communicator.
  void close() override {
    if (!self_.aborted.exchange(true)) free_comm(self_.comm);
  }

 private:
  MpiMember self_;
};

/// Throws SetupError if MPI cannot be used, or if it numbers the ranks differently than the
/// launcher.
HostFactory mpi_factory(const BackendContext& context) {
  const int rank = context.launcher_ranks[context.world.rank].value();
  const int world_size = context.world.size();
  initialize();
  int mpi_rank = 0;
  int mpi_size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &mpi_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &mpi_size);
  if (mpi_rank != rank || mpi_size != world_size) {
    throw SetupError(fmt::format(
        "cpu_backend is mpi, and this process is rank {} of {}, but to MPI it is rank "
        "{} of {}; start the job with the mpirun of the MPI that rankmesh was built with",
        rank, world_size, mpi_rank, mpi_size));
  }

  // A duplicate of MPI_COMM_WORLD keeps our messages apart from the program's own. Its handle is
  // leaked after a timeout, because MPI may still write to it.
  auto* copy = new MPI_Comm(MPI_COMM_NULL);
  const std::atomic<bool> never_aborted = false;
  MpiRequests requests(Deadline(context.timeout), never_aborted);
  check_mpi(MPI_Comm_idup(MPI_COMM_WORLD, copy, requests.add()));
  requests.wait();
  const std::shared_ptr<MPI_Comm> world(copy, [](MPI_Comm* comm) {
    free_comm(*comm);
    delete comm;
  });
  check_mpi(MPI_Comm_set_errhandler(*world, MPI_ERRORS_RETURN));

  return lazy_host_factory(
      "mpi", context.discovery.value(),
      [world, ranks = context.launcher_ranks](const ConnectContext& connecting) {
        connecting.wait_for_members();
        return std::make_shared<MpiCommunicator>(*world, ranks, connecting.spec);
      });
}

}  // namespace

BackendProvider mpi_backend() {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"}) {
    if (process_environment(variable)) return {.on_host = mpi_factory, .largest_tag = largest_tag};
  }
  return {.why_not =
              "cpu_backend is mpi, but no MPI launcher started this process; start it with mpirun"};
}

}  // namespace rankmesh::detail
