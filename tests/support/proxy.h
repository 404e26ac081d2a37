#pragma once

#include <array>
#include <list>
#include <optional>
#include <string>
#include <thread>

#include "core/util/mutex.h"

namespace forebay {

// Forwards loopback connections to a loopback port, and breaks them on request. Thread-safe.
class Proxy {
 public:
  enum class Fault {
    kCut,
    // Only the client learns of it, until Heal.
    kCutClientSide,
    // These hold bytes back until Heal or a cut.
    kStall,
    kStallAnswers,
  };

  Proxy();
  ~Proxy();

  const std::string& address() const { return address_; }
  // HOST:PORT, for the connections that come from now on.
  void PointAt(const std::string& address);

  // Breaks one of the open connections, or all.
  void Break(Fault fault, std::optional<uint64_t> choice = std::nullopt);
  void Heal();
  // Bytes from the daemon that kStallAnswers holds.
  int64_t held_answers();

 private:
  // The client's side and then the daemon's.
  struct Side {
    int fd = -1;
    // Read from the other side, to be written to this one.
    std::string unwritten;
    bool stalled = false;
  };
  struct Connection {
    std::array<Side, 2> sides;
    bool lingers = false;
  };

  void Run();
  void Accept() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Wake() const;

  const int listener_;
  const int wake_;
  std::string address_;
  Mutex mutex_;
  int target_port_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<Connection> connections_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace forebay
