#pragma once

#include <deque>
#include <optional>

#include "forebay/v1/worker.pb.h"

namespace forebay {

// The messages that a worker has sent, for as long as it may have to send them again: its Ready,
// the steps that the daemon has not confirmed, and its Goodbye. Credit bounds them. Not
// thread-safe.
class Backlog {
 public:
  void Add(v1::WorkRequest message);
  // The daemon has the steps below this.
  void Confirm(int64_t steps);

  // A new stream goes on with the session from that step. False if the steps from there on are not
  // all here.
  bool Rewind(int64_t steps);
  // A new stream has a new session, which takes no earlier step.
  void Restart();
  // After either, the messages to send first, in order. Null when there are no more.
  const v1::WorkRequest* NextToResend();

 private:
  struct Steps {
    v1::WorkRequest message;
    // The number of the step after them.
    int64_t end;
  };

  std::optional<v1::WorkRequest> ready_;
  std::deque<Steps> steps_;
  std::optional<v1::WorkRequest> goodbye_;
  int64_t confirmed_ = 0;
  bool resend_ready_ = false;
  // How many of the last in steps_.
  size_t resend_steps_ = 0;
  bool resend_goodbye_ = false;
};

}  // namespace forebay
