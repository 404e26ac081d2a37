#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/shared/shared_memory.h"
#include "core/wire/zero_copy_writer.h"

namespace forebay {

// The unary methods that a mailbox carries. A request's code is its method's position here.
inline constexpr std::array<std::string_view, 4> kMailboxMethods = {
    "Sample", "Extend", "UpdatePriorities", "ConfirmSample"};

// Carries one call at a time between a client and the daemon on its host, through shared memory. A
// round trip costs a small part of gRPC's. The messages are those of the wire API: the client sends
// a request, and the daemon a status code with the response or the error's text.
//
// Each end has an object of its own, for one thread at a time. Any thread may call Close.
class Mailbox {
 public:
  enum class End { kClient, kDaemon };
  struct Letter {
    int32_t code;
    // Valid until this end's next call.
    std::string_view bytes;
  };
  // Asked about ten times a second during a wait. False gives up. Null waits for ever.
  using Patience = std::function<bool()>;

  // Of the shared memory. A longer message goes through it in pieces.
  static constexpr int64_t kBytes = 256 << 10;
  static constexpr int64_t kMaxRequestBytes = 2 << 20;

  // The memory has kBytes, and began as zeros.
  Mailbox(std::shared_ptr<SharedMemory> memory, End end) : memory_(std::move(memory)), end_(end) {}

  // The ends take turns, and the client begins. Both fail if the mailbox is closed or the patience
  // runs out, and it is then of no more use.
  bool Send(int32_t code, const ZeroCopyWriter::Spliced& message, const Patience& patience);
  std::optional<Letter> Receive(int64_t max_bytes, const Patience& patience);

  // For both ends. An answer that has been sent can still be received.
  void Close();
  // Once it is closed: whether the daemon never began to read the last piece of the request.
  bool unread() const;

 private:
  struct Header;

  Header& header() const;
  // Gives the memory to the other end.
  bool Pass();
  // Waits to have it back.
  bool Await(const Patience& patience);
  // Looks for the state for a moment, without sleeping.
  bool Spin(uint32_t wanted);

  const std::shared_ptr<SharedMemory> memory_;
  const End end_;
  // The other end could clear the bit in shared memory.
  std::atomic<bool> closed_ = false;
  // A letter has begun to come since the last was sent.
  bool answered_ = false;
  // The last letter, if it came in pieces.
  std::string joined_;
  // Waits that go straight to sleep, since spinning has lately been in vain, and their last number.
  int sleeps_due_ = 0;
  int sleeps_ = 0;
};

}  // namespace forebay
