#pragma once

namespace forebay {

// How a client or a worker reaches its daemon.
struct ConnectionOptions {
  // Seconds for which it tries to get a lost connection back. With 0, a loss is an error at once.
  double reconnect_timeout = 120;
};

}  // namespace forebay
