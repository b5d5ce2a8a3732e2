#pragma once

#include <optional>
#include <string>

#include "rankmesh/control/handshake.h"
#include "rankmesh/control/network.h"

/// After the rendezvous, every process needs the addresses of all. If each read them from the
/// store, the store's traffic would grow with the square of the job. So only the first processes
/// do, and each of the others gets them from its *relay*, a process with a lower rank. The ranks
/// here are those that the launcher gave.
namespace rankmesh::detail {

/// The number of processes that have no relay.
inline constexpr int kStoreReaders = 256;

std::optional<int> relay_of(int rank);
/// Returns how many processes have this one as their relay.
int relayed_by(int rank, int world_size);

/// Returns what the relay at `address` passes on. It returns nothing if the relay has ended, cannot
/// be reached, or does not answer in time. `job` holds the job's number and secret.
std::optional<std::string> fetch_from_relay(const Address& address, const Identity& job,
                                            const Deadline& deadline);
/// Passes `text` on, and returns once `count` processes have it. It gives up on them after a while,
/// since they can still read the store.
void serve_as_relay(Listener listener, const std::string& host, const Identity& job,
                    const std::string& text, int count, const Deadline& deadline);

}  // namespace rankmesh::detail
