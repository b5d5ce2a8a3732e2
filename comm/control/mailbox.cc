#include "rankmesh/comm/control/mailbox.h"

#include <mutex>
#include <sstream>
#include <utility>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/comm/errors.h"

// A sender appends a line to the inbox and then sets the bell. Both are atomic, so a sender that
// dies between them delays its own letter and no other.
namespace rankmesh::detail {
namespace {

std::string inbox_of(GlobalRank rank) {
  return fmt::format("mail/{}/inbox", rank.value());
}

std::string bell_of(GlobalRank rank) {
  return fmt::format("mail/{}/bell", rank.value());
}

}  // namespace

struct Mailbox::Reader {
  StoreClient connection;
  std::string inbox;
  std::string bell;
  std::mutex mutex;
  std::map<std::string, Handler> handlers;

  void read(const std::stop_token& stop) {
    c10d::Store& store = connection.raw();
    std::size_t delivered = 0;
    while (!stop.stop_requested()) {
      try {
        store.wait({bell}, kMaxTimeout);
      } catch (const c10::DistStoreError&) {
        continue;
      }
      if (stop.stop_requested()) return;
      store.deleteKey(bell);
      const std::string letters = store.get_to_str(inbox);
      if (letters.empty()) continue;
      const bool emptied = store.compareSet(inbox, letters, "").empty();
      deliver(letters.substr(std::exchange(delivered, emptied ? 0 : letters.size())));
    }
  }

  void deliver(const std::string& letters) {
    std::istringstream in(letters);
    std::string topic;
    std::string text;
    for (int from = 0; in >> topic >> from && in.ignore() && std::getline(in, text);) {
      const std::scoped_lock lock(mutex);
      if (const auto found = handlers.find(topic); found != handlers.end())
        found->second(GlobalRank(from), text);
    }
  }
};

Mailbox::Mailbox(const StoreClient& store, GlobalRank self)
    : store_(store.until(Deadline(Duration::zero()))),
      self_(self),
      reader_(std::make_shared<Reader>(store.clone(), store.full_key(inbox_of(self)),
                                       store.full_key(bell_of(self)))) {}

void Mailbox::start(std::map<std::string, Handler> handlers) {
  reader_->handlers = std::move(handlers);
  thread_ = Thread("rankmesh-mail", [reader = reader_](const std::stop_token& stop) {
    try {
      reader->read(stop);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The store is lost. Whoever needs it next is told so by their own call.
    }
  });
}

void Mailbox::stop() {
  if (!reader_) return;
  thread_.request_stop();
  try {
    store_.set(bell_of(self_), "");
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // Then the thread has ended already, or is left behind.
  }
  thread_.stop();
  const std::shared_ptr<Reader> reader = std::move(reader_);
  const std::scoped_lock lock(reader->mutex);
  reader->handlers.clear();
}

void Mailbox::post(GlobalRank to, const std::string& topic, const std::string& text) const {
  store_.append(inbox_of(to), fmt::format("{} {} {}\n", topic, self_.value(), text));
  store_.set(bell_of(to), "");
}

}  // namespace rankmesh::detail
