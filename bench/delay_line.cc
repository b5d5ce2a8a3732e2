// A network with latency, for kernels that lack netem.

#include <poll.h>
#include <unistd.h>

#include <array>
#include <deque>
#include <iostream>

#include "rankmesh/bench/samples.h"

namespace rankmesh::bench {

Samples delay_packets(int microseconds) {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t kLastByteOfDestination = 19;
  struct Packet {
    Clock::time_point due;
    std::vector<unsigned char> bytes;
  };

  std::vector<pollfd> devices;
  for (int descriptor = 0; std::cin >> descriptor;) devices.push_back({descriptor, POLLIN});
  std::deque<Packet> in_flight;
  std::array<unsigned char, 1 << 16> buffer{};
  while (true) {
    timespec pause{.tv_sec = 1};
    if (!in_flight.empty())
      pause = {0, std::max(Clock::duration(), in_flight.front().due - Clock::now()).count()};
    ppoll(devices.data(), devices.size(), &pause, nullptr);
    for (const pollfd& device : devices) {
      if (device.revents == 0) continue;
      for (ssize_t length = 0; (length = read(device.fd, buffer.data(), buffer.size())) > 0;) {
        in_flight.push_back({Clock::now() + std::chrono::microseconds(microseconds),
                             {buffer.begin(), buffer.begin() + length}});
      }
    }
    for (; !in_flight.empty() && in_flight.front().due <= Clock::now(); in_flight.pop_front()) {
      const std::vector<unsigned char>& bytes = in_flight.front().bytes;
      const std::size_t to = bytes.at(kLastByteOfDestination) - 1U;
      const bool is_ipv4 = bytes[0] >> 4 == 4;
      if (is_ipv4 && to < devices.size())
        std::ignore = write(devices[to].fd, bytes.data(), bytes.size());
    }
  }
}

}  // namespace rankmesh::bench
