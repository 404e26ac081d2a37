#include "core/shared/mailbox.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstring>
#include <vector>

#include "core/util/clock.h"

namespace forebay {
namespace {

// Who has a mailbox's memory. Closing adds a bit, after which the rest no longer changes.
enum MailboxState : uint32_t { kAtClient = 0, kToDaemon = 1, kAtDaemon = 2, kClosedBit = 4 };

constexpr int64_t kMailboxHeaderBytes = 64;
constexpr int64_t kPieceBytes = Mailbox::kBytes - kMailboxHeaderBytes;

void Futex(std::atomic<uint32_t>& word, int operation, uint32_t value,
           const timespec* timeout = nullptr) {
  syscall(SYS_futex, &word, operation, value, timeout, nullptr, 0);
}

std::vector<std::string_view> PartsOf(const ZeroCopyWriter::Spliced& message) {
  const std::string_view around = message.around;
  std::vector<std::string_view> parts;
  size_t done = 0;
  for (const ZeroCopyWriter::Insert& insert : message.inserts) {
    parts.push_back(around.substr(done, insert.offset - done));
    parts.emplace_back(reinterpret_cast<const char*>(insert.data.get()), insert.size);
    done = insert.offset;
  }
  parts.push_back(around.substr(done));
  return parts;
}

}  // namespace

// RingHeader::kVersion covers this layout too.
struct Mailbox::Header {
  std::atomic<uint32_t> state;
  // Ends that wait in the kernel, and so need a system call to wake.
  std::atomic<uint32_t> sleepers;
  std::atomic<int32_t> code;
  // Of the whole message.
  std::atomic<int64_t> bytes;
};

Mailbox::Header& Mailbox::header() const { return *reinterpret_cast<Header*>(memory_->data()); }

bool Mailbox::Send(int32_t code, const ZeroCopyWriter::Spliced& message, const Patience& patience) {
  std::string().swap(joined_);
  answered_ = false;
  header().code = code;
  header().bytes = static_cast<int64_t>(message.size());
  size_t filled = 0;
  for (std::string_view part : PartsOf(message)) {
    while (!part.empty()) {
      if (filled == kPieceBytes) {
        if (!Pass() || !Await(patience)) return false;
        filled = 0;
      }
      const size_t bytes = std::min<size_t>(part.size(), kPieceBytes - filled);
      std::memcpy(memory_->data() + kMailboxHeaderBytes + filled, part.data(), bytes);
      part.remove_prefix(bytes);
      filled += bytes;
    }
  }
  return Pass();
}

std::optional<Mailbox::Letter> Mailbox::Receive(int64_t max_bytes, const Patience& patience) {
  if (!Await(patience)) return std::nullopt;
  answered_ = true;
  const int32_t code = header().code;
  const int64_t bytes = header().bytes;
  if (bytes < 0 || bytes > max_bytes) return std::nullopt;
  const char* const piece = reinterpret_cast<char*>(memory_->data() + kMailboxHeaderBytes);
  if (bytes <= kPieceBytes) return Letter{code, {piece, static_cast<size_t>(bytes)}};
  joined_.reserve(bytes);
  joined_.assign(piece, kPieceBytes);
  while (std::ssize(joined_) < bytes) {
    if (!Pass() || !Await(patience)) return std::nullopt;
    joined_.append(piece, std::min(kPieceBytes, bytes - std::ssize(joined_)));
  }
  return Letter{code, joined_};
}

bool Mailbox::Pass() {
  uint32_t held = end_ == End::kClient ? kAtClient : kAtDaemon;
  if (!header().state.compare_exchange_strong(held, end_ == End::kClient ? kToDaemon : kAtClient))
    return false;
  if (header().sleepers > 0) Futex(header().state, FUTEX_WAKE, INT_MAX);
  return true;
}

bool Mailbox::Await(const Patience& patience) {
  constexpr timespec kTenthOfASecond = {0, 100'000'000};
  constexpr timespec kTenSeconds = {10, 0};
  std::atomic<uint32_t>& state = header().state;
  bool has_spun = false;
  for (Time check = kNever;;) {
    if (closed_) return false;
    uint32_t seen = state;
    if (end_ == End::kClient
            ? (seen & ~kClosedBit) == kAtClient
            : seen == kToDaemon && state.compare_exchange_strong(seen, kAtDaemon)) {
      return true;
    }
    if ((seen & kClosedBit) != 0) return false;
    if (!std::exchange(has_spun, true) && Spin(seen == kAtClient ? kToDaemon : kAtClient)) continue;
    if (patience != nullptr && check == kNever)
      check = Clock::now() + std::chrono::milliseconds(90);
    ++header().sleepers;
    Futex(state, FUTEX_WAIT, seen, patience != nullptr ? &kTenthOfASecond : &kTenSeconds);
    --header().sleepers;
    if (Clock::now() < check) continue;
    check = kNever;
    if (!patience()) return false;
  }
}

// Waking a thread takes longer than many calls do. But on a busy machine the other end may need
// this very core, so each failure doubles the number of waits that do not try.
bool Mailbox::Spin(uint32_t wanted) {
  constexpr auto kSpinTime = std::chrono::microseconds(200);
  constexpr int kMaxSleeps = 256;
  if (sleeps_due_ > 0) {
    --sleeps_due_;
    return false;
  }
  for (const Time end = Clock::now() + kSpinTime; Clock::now() < end;) {
    if (header().state.load(std::memory_order_relaxed) != wanted) continue;
    sleeps_ /= 2;
    return true;
  }
  sleeps_due_ = sleeps_;
  sleeps_ = std::min(2 * sleeps_ + 1, kMaxSleeps);
  return false;
}

void Mailbox::Close() {
  closed_ = true;
  header().state |= kClosedBit;
  Futex(header().state, FUTEX_WAKE, INT_MAX);
}

bool Mailbox::unread() const { return !answered_ && header().state == (kToDaemon | kClosedBit); }

}  // namespace forebay
