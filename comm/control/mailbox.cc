#include "rankmesh/comm/control/mailbox.h"

#include <mutex>
#include <utility>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/comm/core/bytes.h"
#include "rankmesh/comm/errors.h"

// A sender appends a letter to the inbox and then sets the bell. Both are atomic, so a sender that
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
    for (ByteReader in(letters); !in.at_end();) {
      const GlobalRank from(in.number<int>());
      const std::string topic(in.string());
      const std::string text(in.string());
      const std::scoped_lock lock(mutex);
      try {
        if (const auto found = handlers.find(topic); found != handlers.end())
          found->second(from, text);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
        // The store was too slow to take the answer. To the sender, this rank is silent.
      }
    }
  }
};

Mailbox::Mailbox(const StoreClient& store, GlobalRank self)
    : store_(store.until(Deadline(Duration::zero()))),
      self_(self),
      reader_(std::make_shared<Reader>(store.clone(), store.full_key(inbox_of(self)),
                                       store.full_key(bell_of(self)))) {}

void Mailbox::listen(const std::string& topic, Handler handler) {
  reader_->handlers[topic] = std::move(handler);
}

void Mailbox::start() {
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

void Mailbox::post(const std::vector<Letter>& letters) const {
  std::vector<std::pair<std::string, std::string>> appends;
  for (const auto& [to, topic, text] : letters) {
    ByteWriter out;
    out.number(self_.value());
    out.string(topic);
    out.string(text);
    appends.emplace_back(inbox_of(to), std::move(out.bytes));
    appends.emplace_back(bell_of(to), "!");
  }
  store_.append(std::move(appends));
}

}  // namespace rankmesh::detail
