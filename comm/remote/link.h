#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "rankmesh/comm/control/thread.h"
#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/comm/remote/frame.h"

namespace rankmesh::detail {

/// A frame on its way. Gloo must not be left holding a buffer, so the destructor blocks until the
/// peer has taken the frame or the link is lost.
class Sending {
 public:
  Sending() = default;
  Sending(const Sending&) = delete;
  Sending& operator=(const Sending&) = delete;
  ~Sending();

 private:
  friend class Link;

  std::vector<std::unique_ptr<Work>> works_;
};

/// Frames between two ranks, in order, on a communicator of their own. While idle it uses no CPU
/// and has no deadline. Thread-safe.
class Link : public std::enable_shared_from_this<Link> {
 public:
  /// They run on the link's threads.
  struct Events {
    std::function<void()> before_connecting;
    std::function<void(Link&)> opened;
    std::function<void(Link&, Frame)> received;
    std::function<void(const std::string& cause)> lost;  ///< once, also after close()
    std::function<bool()> peer_has_ended;
  };

  /// Connects in the background, within `spec.timeout`. The link lives until it is lost or closed.
  static std::shared_ptr<Link> open(const Transport& transport, const CommunicatorSpec& spec,
                                    Events events);
  Link(const Transport& transport, const CommunicatorSpec& spec, Events events);

  /// Never blocks. Only for a link that has opened; on one that is lost, the frame is dropped.
  std::shared_ptr<Sending> send(const Frame& frame);
  [[nodiscard]] bool is_lost() const { return lost_; }
  void close();

 private:
  void read();
  void watch();
  void receive(const at::Tensor& buffer, int tag);
  void lose(const std::string& cause);

  std::shared_ptr<Communicator> communicator_;
  int peer_;
  Deadline connect_by_;
  Events events_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool connected_ = false;
  bool closed_ = false;
  std::atomic<bool> lost_ = false;
  std::mutex teardown_;
  Thread reader_;
  Thread watcher_;
};

}  // namespace rankmesh::detail
