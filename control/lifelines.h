#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "rankmesh/control/descriptor.h"
#include "rankmesh/control/endpoint.h"

namespace rankmesh::detail {

/// Proves that another process has ended, on any host, and gives the last record that it published.
///
/// A *lifeline* is a standing TCP connection, made with the job's handshake, on which the watched
/// process only writes and its watcher only reads. The watched process writes each record as it
/// publishes it. It ends the stream in order, with a FIN, only by close() or by dying, and in every
/// other case with a reset. TCP delivers a FIN after all that was written before it, whereas a
/// firewall, a timeout or a lost host gives an error or nothing. So a watcher that reads the end of
/// the stream has read the last record that there will ever be.
///
/// The two directions have a connection each, because a process that dies with unread input sends a
/// reset. An idle lifeline carries nothing, and so outlasts a network that fails and heals.
/// Thread-safe.
class Lifelines {
 public:
  static constexpr std::size_t kLongestRecord = 255;

  /// Listens on `endpoint`, which must stop before this object is closed or destroyed. No lifeline
  /// is opened to a rank for which `is_watched_otherwise` returns true. Once the endpoints of two
  /// ranks have started, that function must give both the same answer about each other.
  Lifelines(std::shared_ptr<Endpoint> endpoint, const std::string& first_record,
            std::function<bool(int rank)> is_watched_otherwise);

  /// Watches these ranks from now on, and no others. Returns at once.
  void watch(const std::set<int>& ranks);
  /// Waits until each of the watched ranks is connected and watches this one too, or has failed to
  /// connect.
  void wait_until_mutual(const Deadline& deadline);
  /// Sends `record` to all watchers, and never blocks. Once it returns, no watcher can see this
  /// process as ended with an earlier record.
  void publish(const std::string& record);
  /// Returns the last record of each watched rank that has ended. It never blocks.
  [[nodiscard]] std::map<int, std::string> ended();
  /// Tells the watchers that this process has ended. It must not publish anything afterwards.
  void close();

 private:
  /// The watcher's side of a lifeline.
  struct Watched {
    Descriptor socket;  ///< Open until the stream ends or fails.
    std::string unparsed;
    std::optional<std::string> record;
    bool has_ended = false;

    void read();
  };

  void take_dialed(int rank);
  void take_watcher(const Message& request, const ConnectionPtr& from);
  /// Sends the current record. If that fails, it resets the connection and returns false. The
  /// caller must hold the mutex.
  bool send_record(const Descriptor& watcher) const;

  std::shared_ptr<Endpoint> endpoint_;
  std::function<bool(int)> is_watched_otherwise_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string record_;  // Begins with a byte that holds its length.
  std::map<int, ConnectionPtr> dialing_;
  std::map<int, Watched> watched_;
  std::multimap<int, Descriptor> watchers_;
};

}  // namespace rankmesh::detail
