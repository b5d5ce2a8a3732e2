#include "rankmesh/groups/reverse_lookups.h"

#include <arpa/inet.h>
#include <resolv.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include <c10/util/Logging.h>

namespace rankmesh::detail {
namespace {

bool is_first_without_a_name(const std::string& host) {
  static std::atomic<bool> taken = false;
  in6_addr parsed{};
  const bool needs_no_server = host == "localhost" ||
                               inet_pton(AF_INET, host.c_str(), &parsed) == 1 ||
                               inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
  return needs_no_server && !taken.exchange(true) && res_init() == 0;
}

}  // namespace

EndReverseLookups::EndReverseLookups(const std::string& host)
    : active_(is_first_without_a_name(host)) {
  if (!active_) return;
  name_servers_ = std::exchange(_res.nscount, 0);
  // Or every rank would warn of the failure.
  constexpr int kErrorsOnly = 2;
  log_level_ = std::exchange(FLAGS_caffe2_log_level, std::max(FLAGS_caffe2_log_level, kErrorsOnly));
}

EndReverseLookups::~EndReverseLookups() {
  if (!active_) return;
  _res.nscount = name_servers_;
  FLAGS_caffe2_log_level = log_level_;
}

}  // namespace rankmesh::detail
