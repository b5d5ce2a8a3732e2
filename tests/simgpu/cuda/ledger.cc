#include "rankmesh/tests/simgpu/cuda/ledger.h"

#include <mutex>
#include <string>

#include <nlohmann/json.hpp>

namespace simgpu {

void update_ledger(const std::function<void(nlohmann::json&)>& change) {
  static auto& mutex = *new std::mutex;
  static auto& ledger = *new nlohmann::json(nlohmann::json::value_t::object);
  const std::scoped_lock lock(mutex);
  change(ledger);
}

void count(const char* name, std::int64_t amount) {
  update_ledger([&](nlohmann::json& ledger) {
    const std::string peak = std::string("peak_") + name;
    const std::int64_t value = ledger.value(name, std::int64_t{0}) + amount;
    ledger[name] = value;
    ledger[peak] = std::max(value, ledger.value(peak, std::int64_t{0}));
  });
}

/// Valid until the thread's next call.
extern "C" const char* simgpu_ledger() {
  thread_local std::string text;
  update_ledger([&](const nlohmann::json& ledger) { text = ledger.dump(); });
  return text.c_str();
}

}  // namespace simgpu
