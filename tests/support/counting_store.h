#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include <torch/csrc/distributed/c10d/Store.hpp>

namespace rankmesh::test {

/// Passes everything on to another store. It and its clones count their calls and bytes.
class CountingStore final : public c10d::Store {
 public:
  using Octets = std::vector<std::uint8_t>;
  using Keys = std::vector<std::string>;

  struct Load {
    std::atomic<std::int64_t> calls = 0;
    std::atomic<std::int64_t> bytes = 0;
  };

  CountingStore(c10::intrusive_ptr<c10d::Store> inner, std::shared_ptr<Load> load)
      : inner_(std::move(inner)), load_(std::move(load)) {}

  c10::intrusive_ptr<Store> clone() override {
    return c10::make_intrusive<CountingStore>(inner_->clone(), load_);
  }
  void set(const std::string& key, const Octets& value) override {
    counted(key, value.size()).set(key, value);
  }
  void append(const std::string& key, const Octets& value) override {
    counted(key, value.size()).append(key, value);
  }
  Octets compareSet(const std::string& key, const Octets& expected,
                    const Octets& desired) override {
    return received(
        counted(key, expected.size() + desired.size()).compareSet(key, expected, desired));
  }
  Octets get(const std::string& key) override { return received(counted(key).get(key)); }
  std::int64_t add(const std::string& key, std::int64_t amount) override {
    return counted(key, 2 * sizeof(amount)).add(key, amount);
  }
  bool deleteKey(const std::string& key) override { return counted(key).deleteKey(key); }
  bool check(const Keys& keys) override { return counted(keys.at(0)).check(keys); }
  void wait(const Keys& keys) override { counted(keys.at(0)).wait(keys); }
  void wait(const Keys& keys, const std::chrono::milliseconds& timeout) override {
    counted(keys.at(0)).wait(keys, timeout);
  }
  std::int64_t getNumKeys() override { return counted("").getNumKeys(); }

 private:
  c10d::Store& counted(const std::string& key, std::size_t bytes = 0) {
    ++load_->calls;
    load_->bytes += static_cast<std::int64_t>(key.size() + bytes);
    return *inner_;
  }

  Octets received(Octets value) {
    load_->bytes += std::ssize(value);
    return value;
  }

  c10::intrusive_ptr<c10d::Store> inner_;
  std::shared_ptr<Load> load_;
};

}  // namespace rankmesh::test
