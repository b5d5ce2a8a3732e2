#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace rankmesh::detail {

/// The host and port at which something listens.
struct Address {
  std::string host;  ///< In an AddressBook this is a numeric address, never a name.
  std::uint16_t port = 0;

  auto fields() { return std::tie(host, port); }
};

/// Holds the address of every rank's endpoint. Consecutive ranks on one host share one copy of the
/// host's address, so each takes only three bytes when encoded.
class AddressBook {
 public:
  /// Appends the address of the next rank.
  void add(const Address& address) {
    if (hosts_.empty() || hosts_.back() != address.host) {
      hosts_.push_back(address.host);
      first_ranks_.push_back(size());
    }
    ports_.push_back(address.port);
  }

  [[nodiscard]] int size() const { return static_cast<int>(ports_.size()); }
  /// Returns one entry for each run of consecutive ranks that share a host.
  [[nodiscard]] const std::vector<std::string>& hosts() const { return hosts_; }
  Address operator[](int rank) const {
    const auto run = std::ranges::upper_bound(first_ranks_, rank) - first_ranks_.begin() - 1;
    return {hosts_.at(run), ports_.at(rank)};
  }

  auto fields() { return std::tie(hosts_, first_ranks_, ports_); }

 private:
  std::vector<std::string> hosts_;
  std::vector<int> first_ranks_;
  std::vector<std::uint16_t> ports_;
};

}  // namespace rankmesh::detail
