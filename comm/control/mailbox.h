#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "rankmesh/comm/control/store_client.h"
#include "rankmesh/comm/control/thread.h"
#include "rankmesh/topology/ranks.h"

namespace rankmesh::detail {

/// Short letters between ranks, through the store, so they arrive when every group is stuck. One
/// thread blocks on this rank's inbox without polling.
class Mailbox {
 public:
  /// Runs on the mailbox's thread, and may post.
  using Handler = std::function<void(GlobalRank from, const std::string& text)>;

  Mailbox(const StoreClient& store, GlobalRank self);
  ~Mailbox() { stop(); }

  /// Starts to deliver letters, those already waiting too, each to the handler of its topic.
  void start(std::map<std::string, Handler> handlers);
  /// Once it returns, no handler runs. Posting still works.
  void stop();

  /// `topic` is one word and `text` one line. Throws if the store is lost or silent.
  void post(GlobalRank to, const std::string& topic, const std::string& text = "") const;

 private:
  struct Reader;

  StoreClient store_;
  GlobalRank self_;
  std::shared_ptr<Reader> reader_;
  Thread thread_;
};

}  // namespace rankmesh::detail
