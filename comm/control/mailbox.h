#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/control/store_client.h"
#include "rankmesh/comm/control/thread.h"
#include "rankmesh/topology/ranks.h"

namespace rankmesh::detail {

/// Short letters between ranks, through the store, so they arrive when every group is stuck. One
/// thread blocks on this rank's inbox without polling.
class Mailbox {
 public:
  /// Runs on the mailbox's thread, and may post. An Error that it throws loses that letter alone.
  using Handler = std::function<void(GlobalRank from, const std::string& text)>;
  struct Letter {
    GlobalRank to;
    std::string topic;
    std::string text;
  };

  Mailbox(const StoreClient& store, GlobalRank self);
  ~Mailbox() { stop(); }

  /// Call it before start().
  void listen(const std::string& topic, Handler handler);
  /// Starts to deliver letters, those already waiting too, each to the handler of its topic.
  void start();
  /// Once it returns, no handler runs. Posting still works.
  void stop();

  /// Throws if the store is lost or silent.
  void post(const std::vector<Letter>& letters) const;
  void post(GlobalRank to, const std::string& topic, const std::string& text = "") const {
    post({{to, topic, text}});
  }

 private:
  struct Reader;

  StoreClient store_;
  GlobalRank self_;
  std::shared_ptr<Reader> reader_;
  Thread thread_;
};

}  // namespace rankmesh::detail
