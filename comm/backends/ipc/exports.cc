#include "rankmesh/comm/backends/ipc/exports.h"

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include "rankmesh/comm/backends/ipc/device_memory.h"
#include "rankmesh/comm/backends/nccl/work.h"
#include "rankmesh/comm/backends/shm/segment.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/control/fork.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail::ipc {

namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// The two ends of an export share a segment of host memory. The exporter sets its only word to end
// the export, and the importer holds the segment for as long as it maps the GPU's memory.
constexpr int kExporter = 0;
constexpr int kImporter = 1;
constexpr std::size_t kNoticeBytes = sizeof(std::uint32_t);
/// The exporter has just sent the address, so it can miss this limit only if it has frozen since.
constexpr Duration kImportTimeout = std::chrono::seconds(30);

std::atomic_ref<std::uint32_t> revoked_in(const shm::Segment& notice) {
  return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(notice.at(0)));
}

struct ExportAddress {
  /// A range of bytes in one of the blocks.
  struct Storage {
    std::size_t block = 0;
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
    auto fields() { return std::tie(block, offset, bytes); }
  };

  shm::SegmentAddress notice;
  std::vector<std::string> blocks;  ///< The handle of each block that cudaMalloc returned.
  std::vector<Storage> storages;
  auto fields() { return std::tie(notice, blocks, storages); }
};

at::Tensor bytes_at(std::byte* start, std::int64_t bytes, at::Device device) {
  return tensor_at(start, {bytes}, {1}, at::dtype(at::kByte).device(device));
}

class Export final : public ExportedMemory {
 public:
  explicit Export(DeviceMemory own = nullptr) : own_(std::move(own)) {
    address_.notice = notice_.address();
  }
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;

  ~Export() override {
    std::unique_lock lock(all().mutex);
    all().exports.erase(this);
    lock.unlock();
    if (!is_revoked()) revoke({this});
  }

  /// Adds a storage, which lies in the block that starts at `block`.
  void add(const std::byte* block, const std::byte* start, std::size_t bytes) {
    const auto [known, is_new] = blocks_.try_emplace(block, blocks_.size());
    if (is_new) address_.blocks.push_back(export_memory(block));
    address_.storages.push_back({known->second, start - block, static_cast<std::int64_t>(bytes)});
  }

  /// Makes the export end just before torch's allocator returns one of its blocks to CUDA. A
  /// trainer that offloads its weights would otherwise free nothing.
  void end_with_blocks() {
    static std::once_flag attached;
    std::call_once(attached, [] { allocator::attachAllocatorTraceTracker(on_allocator_event); });
    const std::scoped_lock lock(all().mutex);
    all().exports.insert(this);
  }

  std::string address() const override { return encode(address_); }
  bool is_revoked() const override { return revoked_in(notice_) != 0; }

  at::Tensor buffer() const override {
    return bytes_at(own_.get(), address_.storages.at(0).bytes, device_);
  }

 private:
  struct All {
    std::mutex mutex;
    std::set<const Export*> exports;
  };

  static All& all() {
    static auto& one = *new All;  // The allocator may report events while the process exits.
    return one;
  }

  static void on_allocator_event(const allocator::TraceEntry& event) {
    if (event.action_ != allocator::TraceEntry::SEGMENT_FREE) return;
    const auto* block = reinterpret_cast<const std::byte*>(event.addr_);  // NOLINT(*-no-int-to-ptr)
    const std::scoped_lock lock(all().mutex);
    std::vector<const Export*> affected;
    for (const Export* each : all().exports) {
      if (each->blocks_.contains(block) && !each->is_revoked()) affected.push_back(each);
    }
    revoke(affected);
  }

  static void revoke(const std::vector<const Export*>& exports) {
    const Deadline deadline(std::chrono::seconds(1));
    for (const Export* each : exports) revoked_in(each->notice_) = 1;
    for (const Export* each : exports) {
      while (each->notice_.is_held_by(kImporter) && !deadline.expired()) deadline.pause();
    }
  }

  const at::Device device_{at::kCUDA, c10::cuda::current_device()};
  const DeviceMemory own_;
  const shm::Segment notice_{kNoticeBytes};
  std::map<const std::byte*, std::size_t> blocks_;
  ExportAddress address_;
};

/// What an importer has mapped. The thread that unmaps it shares it, and may be left behind.
struct Mapping {
  /// Waits until the exporter ends the export or dies, or until `stop`, and then unmaps the memory.
  void unmap_when_over(const std::stop_token& stop) {
    while (sleep_for(std::chrono::milliseconds(10), stop) && revoked_in(*notice) == 0 &&
           notice->is_held_by(kExporter)) {
    }
    const std::scoped_lock lock(mutex);
    // These calls fail only if the GPU is broken or the process is ending.
    cudaSetDevice(device.index());
    cudaStreamCaptureMode beside_captures = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&beside_captures);
    cudaEventSynchronize(last_read);
    cudaEventDestroy(last_read);
    blocks.clear();
    notice.reset();
  }

  const at::Device device{at::kCUDA, c10::cuda::current_device()};
  std::mutex mutex;
  std::optional<shm::Segment> notice;
  std::vector<DeviceMemory> blocks;
  cudaEvent_t last_read = nullptr;
};

class Import final : public MappedMemory {
 public:
  explicit Import(const ExportAddress& address) {
    mapping_->notice.emplace(address.notice, kNoticeBytes, kImporter, Deadline(kImportTimeout));
    for (const std::string& handle : address.blocks) mapping_->blocks.push_back(map_memory(handle));
    for (const auto& [block, offset, bytes] : address.storages)
      storages_.push_back(
          bytes_at(mapping_->blocks.at(block).get() + offset, bytes, mapping_->device));
    require_success(cudaEventCreateWithFlags(&mapping_->last_read, cudaEventDisableTiming),
                    "cudaEventCreate");
    unmapper_ = {"rankmesh-unmap", std::bind_front(&Mapping::unmap_when_over, mapping_)};
  }

  const Tensors& storages() const override { return storages_; }

  bool read(c10::function_ref<void()> enqueue) override {
    const std::scoped_lock lock(mapping_->mutex);
    if (!mapping_->notice) return false;
    enqueue();
    check_cuda(cudaEventRecord(mapping_->last_read, c10::cuda::getCurrentCUDAStream()));
    return true;
  }

 private:
  const std::shared_ptr<Mapping> mapping_ = std::make_shared<Mapping>();
  Tensors storages_;
  Thread unmapper_;
};

template <typename Made>
std::shared_ptr<Made> not_for_children(std::shared_ptr<Made> made) {
  keep_alive_in_children(made);
  return made;
}

}  // namespace

std::shared_ptr<ExportedMemory> export_storages(const Tensors& tensors) {
  // Other allocators do not say when they free a block.
  if (allocator::name() != "native") return nullptr;
  const auto made = std::make_shared<Export>();
  try {
    for (const at::Tensor& tensor : tensors) {
      void* start = const_cast<void*>(tensor.storage().data());
      made->add(static_cast<std::byte*>(allocator::getBaseAllocation(start, nullptr)),
                static_cast<std::byte*>(start), tensor.storage().nbytes());
    }
  } catch (const std::exception&) {
    // torch refuses an expandable segment or memory that is not its own, and CUDA refuses a block
    // that a memory pool did not get from cudaMalloc.
    return nullptr;
  }
  made->end_with_blocks();
  return not_for_children(made);
}

std::shared_ptr<ExportedMemory> export_buffer(std::int64_t bytes) {
  // CUDA packs small blocks into one page of 2 MiB, and would export the whole page.
  constexpr std::int64_t kPage = 2 << 20;
  const DeviceMemory memory = allocate_memory((bytes + kPage - 1) / kPage * kPage);
  const auto made = std::make_shared<Export>(memory);
  made->add(memory.get(), memory.get(), bytes);
  return not_for_children(made);
}

std::shared_ptr<MappedMemory> map_export(const std::string& address) {
  return not_for_children(std::make_shared<Import>(decode<ExportAddress>(address)));
}

}  // namespace rankmesh::detail::ipc
