#include "rankmesh/control/torch_store.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/control/errors.h"

namespace rankmesh::detail {
namespace {

class TorchStore final : public c10d::Store {
 public:
  using Bytes = std::vector<std::uint8_t>;
  using Keys = std::vector<std::string>;

  TorchStore(StoreClient client, Duration timeout, std::stop_token stop)
      : Store(timeout), client_(std::move(client)), stop_(std::move(stop)) {}

  c10::intrusive_ptr<Store> clone() override {
    return c10::make_intrusive<TorchStore>(client_, timeout_, stop_);
  }
  void set(const std::string& key, const Bytes& value) override { client_.set(key, text(value)); }
  void append(const std::string& key, const Bytes& value) override {
    client_.append(key, text(value));
  }
  Bytes compareSet(const std::string& key, const Bytes& expected, const Bytes& value) override {
    return bytes(client_.compare_set(key, text(expected), text(value)));
  }
  std::int64_t add(const std::string& key, std::int64_t amount) override {
    return client_.add(key, amount);
  }
  bool deleteKey(const std::string& key) override { return client_.remove(key); }
  std::int64_t getNumKeys() override { return client_.count_keys(); }

  Bytes get(const std::string& key) override { return fetch(key, deadline_for(timeout_)); }
  bool check(const Keys& keys) override {
    return std::ranges::all_of(
        keys, [&](const std::string& key) { return client_.find(key).has_value(); });
  }
  void wait(const Keys& keys) override { wait(keys, timeout_); }
  void wait(const Keys& keys, const Duration& timeout) override {
    const Deadline deadline = deadline_for(timeout);
    for (const std::string& key : keys) fetch(key, deadline);
  }

 private:
  static std::string text(const Bytes& value) { return {value.begin(), value.end()}; }
  static Bytes bytes(const std::string& value) { return {value.begin(), value.end()}; }

  static Deadline deadline_for(Duration timeout) {
    return timeout == kNoTimeout ? Deadline::never() : Deadline(std::min(timeout, kMaxTimeout));
  }

  Bytes fetch(const std::string& key, const Deadline& deadline) {
    if (const auto value = client_.poll(key, deadline, stop_)) return bytes(*value);
    throw TimeoutError(fmt::format("no peer set the store's key {} within {}", key,
                                   format_duration(deadline.timeout())));
  }

  StoreClient client_;
  std::stop_token stop_;
};

}  // namespace

c10::intrusive_ptr<c10d::Store> torch_store(const StoreClient& client, Duration timeout,
                                            std::stop_token stop) {
  return c10::make_intrusive<TorchStore>(client, timeout, std::move(stop));
}

}  // namespace rankmesh::detail
