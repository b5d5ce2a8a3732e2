#include "rankmesh/reshard/same_gpu.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/comm/ops/tensor_meta.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/reshard/relay.h"
#include "rankmesh/reshard/staging.h"

namespace rankmesh::detail::reshard {

namespace {

Fingerprint fingerprint_of(const ShardList& shards) {
  Fingerprint fingerprint;
  for (const at::Tensor& tensor : shards.tensors) fingerprint.add(tensor);
  return fingerprint;
}

bool is_any_on_cpu(const ShardList& shards) {
  return std::ranges::any_of(shards.tensors, &at::Tensor::is_cpu);
}

}  // namespace

SameGpuRoutes::SameGpuRoutes(PrimitiveRunner& runner, const GpuMemory* memory, const Routes& routes,
                             const std::set<int>& neighbours, const ShardList& sources,
                             std::int64_t buffer_bytes)
    : memory_(memory),
      exported_(fingerprint_of(sources)),
      had_cpu_sources_(is_any_on_cpu(sources)) {
  const GroupInfo& group = runner.group();
  Problems own;
  const auto attempt = [&](int peer, const auto& step) {
    try {
      step();
    } catch (const std::runtime_error& error) {
      own.add(
          "",
          fmt::format("it cannot share GPU memory with {}: {}", group.describe(peer), error.what()),
          {group.rank});
    }
  };

  Routes with_windows;
  for (const auto& entry : routes.sends) {
    if (!neighbours.contains(entry.first)) continue;
    attempt(entry.first, [&] {
      Outgoing& route = outgoing_[entry.first] = export_sources(entry.second, sources);
      if (!route.memory) with_windows.sends.insert(entry);
    });
  }
  const bool sends = !outgoing_.empty() || !own.empty();
  rounds_ =
      largest_of_all<1>(runner, {sends ? Rounds::needed(with_windows, buffer_bytes / 4) : 0})[0];
  if (rounds_ == 0) return;

  using Offer = std::pair<std::string, std::vector<Place>>;
  Messages offers(group.size());
  for (auto& entry : outgoing_) {
    attempt(entry.first, [&] {
      Outgoing& route = entry.second;
      if (!route.memory)
        route.memory = memory_->export_buffer(2 * Rounds(rounds_).most_bytes(*route.route));
      offers[entry.first] = encode(Offer(route.memory->address(), route.places));
    });
  }
  offers = relay_to_each(runner, std::move(offers));
  for (int sender = 0; sender < group.size(); ++sender) {
    if (offers[sender].empty()) continue;
    attempt(sender, [&] {
      auto [address, places] = decode<Offer>(offers[sender]);
      incoming_[sender] = {&routes.receives.at(sender), memory_->map(address), std::move(places)};
    });
  }

  Problems problems;
  for (const std::string& message : relay_to_all(runner, encode(own)))
    problems.add(decode<Problems>(message));
  problems.raise(group, Operation::kReshard);
}

SameGpuRoutes::Outgoing SameGpuRoutes::export_sources(const Pieces& route,
                                                      const ShardList& sources) const {
  Outgoing direct{&route};
  Tensors used;
  std::map<int, std::size_t> storage_of_shard;
  route.for_each([&](const Piece& piece) {
    const at::Tensor& source = sources.tensors[piece.shard];
    const auto [storage, is_new] = storage_of_shard.try_emplace(piece.shard, used.size());
    if (is_new) used.push_back(source);
    direct.places.push_back({storage->second,
                             source.storage_offset() + sources.offset_of(piece.shard, piece.box),
                             source.strides().vec(), source.scalar_type()});
  });
  const auto is_plain = [](const at::Tensor& source) {
    return !source.is_cpu() && !source.is_conj() && !source.is_neg();
  };
  if (std::ranges::all_of(used, is_plain)) direct.memory = memory_->export_storages(used);
  return direct.memory ? std::move(direct) : Outgoing{&route};
}

std::set<int> SameGpuRoutes::peers() const {
  std::set<int> peers;
  for (const auto& [peer, _] : outgoing_) peers.insert(peer);
  for (const auto& [peer, _] : incoming_) peers.insert(peer);
  return peers;
}

bool SameGpuRoutes::has_windows() const {
  return std::ranges::any_of(outgoing_,
                             [](const auto& each) { return each.second.places.empty(); });
}

bool SameGpuRoutes::is_revoked() const {
  return std::ranges::any_of(outgoing_,
                             [](const auto& each) { return each.second.memory->is_revoked(); });
}

bool SameGpuRoutes::have_moved(const ShardList& sources) const {
  // Sources that have come back from the CPU may no longer need their window.
  if (had_cpu_sources_ && has_windows() && !is_any_on_cpu(sources)) return true;
  return std::ranges::any_of(outgoing_,
                             [](const auto& each) { return !each.second.places.empty(); }) &&
         !exported_.matches(fingerprint_of(sources));
}

void SameGpuRoutes::prepare(const ShardList& sources, const ShardList& targets) {
  for (auto& [_, out] : outgoing_) {
    if (out.places.empty())
      out.copies = window_copies(*out.route, out.memory->buffer(), sources, true);
  }
  for (auto& entry : incoming_) {
    Incoming& in = entry.second;
    const Tensors& storages = in.memory->storages();
    if (in.places.empty()) {
      in.copies = window_copies(*in.route, storages.front(), targets, false);
      continue;
    }
    in.copies.assign(1, {});
    auto place = in.places.begin();
    in.route->for_each([&](const Piece& piece) {
      const auto& [storage, offset, strides, dtype] = *place++;
      in.copies.front().add(
          targets.view(piece.shard, piece.box),
          flat_view(storages.at(storage), dtype).as_strided(piece.box.sizes(), strides, offset));
    });
  }
}

std::vector<CopyList> SameGpuRoutes::window_copies(const Pieces& route, const at::Tensor& window,
                                                   const ShardList& shards, bool packs) const {
  const Rounds rounds(rounds_);
  std::vector<CopyList> copies(rounds_);
  Pieces::Reader reader(route);
  for (std::int64_t round = 0; round < rounds_; ++round) {
    std::int64_t used = round % 2 * rounds.most_bytes(route);
    reader.read_to(rounds.end_of(round, route), [&](const Piece& piece) {
      const auto width = static_cast<std::int64_t>(c10::elementSize(piece.dtype));
      used = (used + width - 1) / width * width;
      const at::Tensor staged = view_in(window, {piece, used});
      const at::Tensor part = shards.view(piece.shard, piece.box);
      copies[round].add(packs ? staged : part, packs ? part : staged);
      used += piece.bytes();
    });
  }
  return copies;
}

void SameGpuRoutes::give(std::int64_t round) {
  for (auto& [_, out] : outgoing_) {
    if (round < std::ssize(out.copies)) out.copies[round].run(memory_);
  }
}

std::optional<int> SameGpuRoutes::take(std::int64_t round) {
  for (auto& entry : incoming_) {
    Incoming& in = entry.second;
    if (round < std::ssize(in.copies) && !in.memory->read([&] { in.copies[round].run(memory_); }))
      return entry.first;
  }
  return std::nullopt;
}

}  // namespace rankmesh::detail::reshard
