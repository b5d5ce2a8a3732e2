// A tensor's bytes are read as rows of kLanes words, and the last row is padded with zeros. The
// rows of each whole block of kBlockRows are added up into one row, which costs little more than
// reading them. Each remaining row is then reduced to a digest of one word, after every lane has
// been scrambled by constants of its own. Finally the digests are chained in order. Every step is
// one-to-one in each of its inputs, so a change in one word cannot be lost.

#include "rankmesh/reshard/checksum.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/zeros.h>

#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/reshard/geometry/box.h"

namespace rankmesh::detail::reshard {
namespace {

using Word = std::uint64_t;

/// The factor 4 is the number of lanes that a GPU loads at a time. The factor 31 is a prime that
/// seldom divides a layer's width, so rows of a weight that have changed places land in other
/// lanes.
constexpr std::int64_t kLanes = std::int64_t{4} * 31;
/// It is odd, so that flipping the top bit of every word changes the sums.
constexpr std::int64_t kBlockRows = 65;
constexpr std::int64_t kRowBytes = kLanes * sizeof(Word);
constexpr std::int64_t kBlockBytes = kBlockRows * kRowBytes;
/// 2^64 divided by the golden ratio, which is odd.
constexpr Word kScrambler = 0x9e3779b97f4a7c15;

/// Returns two odd numbers for each lane. They are computed on the device that uses them, because
/// copying them there would make the host wait.
at::Tensor lane_factors(at::Device device) {
  at::Tensor factors = at::arange(1, (2 * kLanes) + 1, at::dtype(at::kLong).device(device));
  for (int round = 0; round < 2; ++round) {
    factors.mul_(std::bit_cast<std::int64_t>(kScrambler));
    factors.bitwise_xor_(factors.bitwise_right_shift(29));
  }
  return factors.bitwise_or_(1).view({2, kLanes});
}

std::int64_t digests_in(std::int64_t bytes) {
  return (bytes / kBlockBytes) + (((bytes % kBlockBytes) + kRowBytes - 1) / kRowBytes);
}

// The two digesters have the same interface. The constructor is told how many digests there will
// be. add() takes a contiguous tensor that is aligned to a word, and finish() returns the digests
// of all tensors that were added, in order.

/// The digester for the CPU, where ATen's operators would take more than twice as long as reading
/// the data.
class LoopDigester {
 public:
  LoopDigester(at::Device device, std::int64_t digests) : factors_(lane_factors(device)) {
    digests_.reserve(digests);
  }

  void add(const at::Tensor& tensor) {
    const auto* next = static_cast<const std::byte*>(tensor.const_data_ptr());
    const std::byte* const end = next + tensor.nbytes();
    while (end - next >= kBlockBytes) {
      Row sums{};
      for (std::int64_t row = 0; row < kBlockRows; ++row, next += kRowBytes) {
#pragma GCC unroll 4
        for (std::int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += word_at(next, lane);
      }
      digest(sums.data());
    }
    for (; end - next >= kRowBytes; next += kRowBytes) digest(next);
    if (next == end) return;
    Row last{};
    std::memcpy(last.data(), next, end - next);
    digest(last.data());
  }

  std::vector<Word> finish() { return std::move(digests_); }

 private:
  using Row = std::array<Word, kLanes>;

  static Word word_at(const void* words, std::int64_t index) {
    Word word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(words) + (index * sizeof(Word)), sizeof(Word));
    return word;
  }

  void digest(const void* row) {
    const void* factors = factors_.const_data_ptr();
    Word sum = 0;
    for (std::int64_t lane = 0; lane < kLanes; ++lane) {
      const Word word = word_at(row, lane) * word_at(factors, lane);
      sum += (word ^ (word >> 32)) * word_at(factors, kLanes + lane);
    }
    digests_.push_back(sum);
  }

  at::Tensor factors_;
  std::vector<Word> digests_;
};

/// The digester for a GPU. It digests the rows of many tensors together, so each tensor costs only
/// two kernel launches.
class AtenDigester {
 public:
  AtenDigester(at::Device device, std::int64_t digests)
      : factors_(lane_factors(device)),
        rows_(at::zeros({std::min(digests, kMostRows), kLanes}, factors_.options())) {}

  void add(const at::Tensor& tensor) {
    const at::Tensor bytes = tensor.as_strided({tensor.numel()}, {1}).view(at::kByte);
    const std::int64_t blocks = bytes.numel() / kBlockBytes;
    for (std::int64_t first = 0; first < blocks; first += kMostRows) {
      const std::int64_t count = std::min(blocks - first, kMostRows);
      const at::Tensor words =
          bytes.narrow(0, first * kBlockBytes, count * kBlockBytes).view(at::kLong);
      at::Tensor sums = take_rows(count);
      at::sum_out(sums, words.view({count, kBlockRows, kLanes}), 1);
    }
    if (const at::Tensor rest = bytes.slice(0, blocks * kBlockBytes); rest.numel() > 0) {
      const at::Tensor rows = take_rows(digests_in(rest.numel()));
      rows.view(-1).view(at::kByte).narrow(0, 0, rest.numel()).copy_(rest);
    }
  }

  std::vector<Word> finish() {
    digest_rows();
    const at::Tensor all = at::cat(digests_).cpu();
    const auto* first = all.const_data_ptr<std::int64_t>();
    return {first, first + all.numel()};
  }

 private:
  static constexpr std::int64_t kMostRows = 8192;

  /// Returns the next `count` rows of the buffer, filled with zeros.
  at::Tensor take_rows(std::int64_t count) {
    if (used_ + count > rows_.size(0)) {
      digest_rows();
      rows_.zero_();
    }
    return rows_.narrow(0, std::exchange(used_, used_ + count), count);
  }

  void digest_rows() {
    static_assert(std::endian::native == std::endian::little);
    const at::Tensor rows = rows_.narrow(0, 0, std::exchange(used_, 0));
    const at::Tensor halves = rows.mul_(factors_[0]).view(at::kInt).view({-1, 2});
    halves.select(1, 0).bitwise_xor_(halves.select(1, 1));
    digests_.push_back(rows.mul_(factors_[1]).sum(1));
  }

  at::Tensor factors_;
  at::Tensor rows_;
  std::int64_t used_ = 0;
  Tensors digests_;
};

std::int64_t bytes_in(const ChecksumInput& values) {
  return values.tensor.numel() * static_cast<std::int64_t>(c10::elementSize(values.dtype));
}

bool is_readable_in_place(const ChecksumInput& values) {
  const at::Tensor& tensor = values.tensor;
  return ops::is_packed(tensor) && tensor.scalar_type() == values.dtype &&
         tensor.storage_offset() * tensor.itemsize() % sizeof(Word) == 0 &&
         reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()) % sizeof(Word) == 0;
}

/// Views the values as integers where that is possible, because every device copies integers bit
/// for bit.
ChecksumInput as_integers(const ChecksumInput& values) {
  const at::Tensor& tensor = values.tensor;
  if (tensor.scalar_type() != values.dtype || tensor.is_conj() || tensor.is_neg()) return values;
  for (const at::ScalarType integer : {at::kByte, at::kShort, at::kInt, at::kLong}) {
    if (c10::elementSize(integer) == tensor.itemsize()) return {tensor.view(integer), integer};
  }
  return values;
}

/// Adds values that cannot be read in place, by copying them into row-major order a few blocks at a
/// time.
void add_through_buffer(auto& digester, const ChecksumInput& values) {
  constexpr std::int64_t kBufferBytes = 64 * kBlockBytes;
  const at::Tensor& tensor = values.tensor;
  const std::int64_t step =
      kBufferBytes / static_cast<std::int64_t>(c10::elementSize(values.dtype));
  const at::Tensor buffer =
      at::empty({std::min(step, tensor.numel())}, tensor.options().dtype(values.dtype));
  for (std::int64_t first = 0; first < tensor.numel(); first += step) {
    const std::int64_t last = std::min(first + step, tensor.numel());
    std::int64_t filled = 0;
    for_each_in_range(Box::whole(tensor.sizes()), first, last, [&](const Box& box) {
      at::Tensor part = tensor;
      for (int dim = 0; dim < box.dims(); ++dim)
        part = part.slice(dim, box.begin[dim], box.end[dim]);
      buffer.narrow(0, filled, part.numel()).view(part.sizes()).copy_(part);
      filled += part.numel();
    });
    digester.add(buffer.narrow(0, 0, filled));
  }
}

/// Sets the checksums of the `chosen` tensors, which are on one device.
template <typename Digester>
void sum_up(std::span<const ChecksumInput> all, const std::vector<std::size_t>& chosen,
            std::vector<Checksum>& checksums) {
  if (chosen.empty()) return;
  std::int64_t count = 0;
  for (const std::size_t index : chosen) count += digests_in(bytes_in(all[index]));
  Digester digester(all[chosen[0]].tensor.device(), count);
  for (const std::size_t index : chosen) {
    if (is_readable_in_place(all[index])) {
      digester.add(all[index].tensor);
    } else {
      add_through_buffer(digester, as_integers(all[index]));
    }
  }
  const std::vector<Word> digests = digester.finish();
  for (auto next = digests.begin(); const std::size_t index : chosen) {
    for (const auto end = next + digests_in(bytes_in(all[index])); next != end; ++next)
      checksums[index] = std::rotl((checksums[index] ^ *next) * kScrambler, 31);
  }
}

}  // namespace

std::vector<Checksum> checksums_of(std::span<const ChecksumInput> all, bool by_aten_on_cpu) {
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  // A tied weight comes under several names, and is read once.
  std::map<std::pair<const void*, std::int64_t>, std::size_t> first_in_memory;
  std::vector<std::pair<std::size_t, std::size_t>> repeats;
  std::vector<std::size_t> for_loops;
  std::vector<std::size_t> for_aten;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const at::Tensor& tensor = all[index].tensor;
    if (tensor.numel() == 0) continue;
    if (is_readable_in_place(all[index])) {
      const auto [first, is_new] =
          first_in_memory.try_emplace({tensor.const_data_ptr(), bytes_in(all[index])}, index);
      if (!is_new) {
        repeats.emplace_back(index, first->second);
        continue;
      }
    }
    std::vector<std::size_t>& chosen = tensor.is_cpu() && !by_aten_on_cpu ? for_loops : for_aten;
    chosen.push_back(index);
  }
  std::vector<Checksum> checksums(all.size());
  sum_up<LoopDigester>(all, for_loops, checksums);
  sum_up<AtenDigester>(all, for_aten, checksums);
  for (const auto& [index, first] : repeats) checksums[index] = checksums[first];
  return checksums;
}

}  // namespace rankmesh::detail::reshard
