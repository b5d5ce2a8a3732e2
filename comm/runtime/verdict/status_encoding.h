#pragma once

#include <algorithm>
#include <memory>

#include "rankmesh/comm/runtime/verdict/status.h"
#include "rankmesh/control/encoding.h"

// With these, encode() and decode() take a RankStatus and a Verdict.

MSGPACK_ADD_ENUM(rankmesh::Verdict::Cause);
MSGPACK_ADD_ENUM(rankmesh::detail::RankStatus::OpenCall::Kind);

namespace rankmesh::detail {

/// A list of ranks in the form in which it is sent: as runs with a constant step. Every member of a
/// large group sends its list, so it must stay short.
class Runs final : public Sequence {
 public:
  explicit Runs(const Ranks& ranks = {}) {
    for (const int rank : ranks.to_vector()) {
      const int length = runs_.empty() ? 0 : size_ - runs_.back().index;
      if (length == 1) runs_.back().step = rank - runs_.back().first;
      if (length == 0 || at(size_) != rank) runs_.push_back({size_, rank});
      ++size_;
    }
  }

  int size() const override { return size_; }
  int at(int index) const override {
    const Run& run =
        runs_.at(std::ranges::upper_bound(runs_, index, {}, &Run::index) - runs_.begin() - 1);
    return run.first + ((index - run.index) * run.step);
  }
  std::optional<int> index_of(int value) const override {
    for (int index = 0; index < size_; ++index) {
      if (at(index) == value) return index;
    }
    return std::nullopt;
  }

  auto fields() { return std::tie(runs_, size_); }

 private:
  struct Run {
    int index = 0;
    int first = 0;
    int step = 0;

    auto fields() { return std::tie(index, first, step); }
  };

  std::vector<Run> runs_;
  int size_ = 0;
};

using VerdictFields = std::tuple<Verdict::Cause, std::vector<int>, std::string, std::string>;

}  // namespace rankmesh::detail

template <>
struct msgpack::adaptor::pack<rankmesh::Ranks> {
  auto& operator()(auto& out, const rankmesh::Ranks& ranks) const {
    return out.pack(rankmesh::detail::Runs(ranks));
  }
};

template <>
struct msgpack::adaptor::convert<rankmesh::Ranks> {
  const auto& operator()(const msgpack::object& in, rankmesh::Ranks& ranks) const {
    const auto runs = std::make_shared<rankmesh::detail::Runs>();
    in.convert(*runs);
    ranks = rankmesh::Ranks(runs);
    return in;
  }
};

template <>
struct msgpack::adaptor::pack<rankmesh::Verdict> {
  auto& operator()(auto& out, const rankmesh::Verdict& verdict) const {
    const std::vector<int> culprits(verdict.culprits.begin(), verdict.culprits.end());
    return out.pack(std::tie(verdict.cause, culprits, verdict.text, verdict.finding));
  }
};

template <>
struct msgpack::adaptor::convert<rankmesh::Verdict> {
  const auto& operator()(const msgpack::object& in, rankmesh::Verdict& verdict) const {
    const auto [cause, culprits, text, finding] = in.as<rankmesh::detail::VerdictFields>();
    verdict = {cause, {culprits.begin(), culprits.end()}, text, finding};
    return in;
  }
};
