#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/remote/link.h"
#include "rankmesh/comm/remote/outgoing_call.h"

namespace rankmesh::detail {

/// This rank's calls to one peer, from their sending to their answers. Thread-safe.
class Caller {
 public:
  /// Gives the request its number. It leaves once there is a way to send it, in order. Returns
  /// false, and does nothing, if that way has been lost.
  bool start(Frame request, const std::shared_ptr<OutgoingCall>& call);
  void open(std::function<std::shared_ptr<Sending>(const Frame&)> send);
  void take(Frame answer);
  /// Fails every call with a PeerError.
  void lose(const std::string& cause);

  [[nodiscard]] std::vector<std::shared_ptr<OutgoingCall>> unanswered();

 private:
  struct Entry {
    std::shared_ptr<OutgoingCall> call;
    Frame request;  ///< until it is sent
    /// Kept until the answer, which shows that the peer has taken the request.
    std::shared_ptr<Sending> sending;
  };

  void send(Entry& entry);

  std::mutex sending_;  // keeps the requests in order
  std::mutex mutex_;
  std::function<std::shared_ptr<Sending>(const Frame&)> send_;
  std::map<std::int64_t, std::shared_ptr<Entry>> entries_;
  std::int64_t last_number_ = 0;
  bool lost_ = false;
};

}  // namespace rankmesh::detail
