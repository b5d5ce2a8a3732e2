#pragma once

#include <string>

namespace rankmesh::detail {

/// c10d looks up the name of both ends of every store connection, only to label its log, and a
/// resolver that drops a query stalls the client or the whole server for 5 seconds. After one
/// look-up has failed it makes no more in that process.
///
/// So while the first of these in a process lives, its thread has no name server. Connect to `host`
/// meanwhile. It does nothing for a host whose own name needs one.
class EndReverseLookups {
 public:
  explicit EndReverseLookups(const std::string& host);
  EndReverseLookups(const EndReverseLookups&) = delete;
  EndReverseLookups& operator=(const EndReverseLookups&) = delete;
  ~EndReverseLookups();

 private:
  bool active_;
  int name_servers_ = 0;
  int log_level_ = 0;
};

}  // namespace rankmesh::detail
