#include "core/shared/mapped_ring.h"

#include <pthread.h>

#include <algorithm>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "core/data/columns.h"
#include "core/shared/polling.h"

namespace forebay {
namespace {

int64_t ForksSoFar() {
  static std::atomic<int64_t> forks = 0;
  [[maybe_unused]] static const int kRegistered = pthread_atfork([] { ++forks; }, nullptr, nullptr);
  return forks;
}

Status RingEnded() {
  return absl::UnavailableError(
      "the daemon has gone, or has dropped this client, while a batch was on its GPU; if a fatal "
      "CUDA error ended it, its log says so");
}

bool IsWellFormed(const v1::SharedBlock& block) {
  return block.ticket() >= 0 && block.ticket() < RingHeader::kTickets && block.offset() >= 0 &&
         block.offset() % kAlignment == 0;
}

Status NoSuchBlock() {
  return absl::InternalError("the daemon's answer names no block of its ring");
}

}  // namespace

StatusOr<Batch> CopyReceived(const Batch& view, Device device, bool non_blocking) {
  return device.is_cuda() ? view.To(device, non_blocking) : view.CopyOnHost({device});
}

StatusOr<std::unique_ptr<SharedMemory>> MapRingMemory(const v1::SharedFile& file) {
  FOREBAY_ASSIGN(std::unique_ptr<SharedMemory> memory, SharedMemory::Map(file));
  if (memory->bytes() < kRingHeaderBytes ||
      reinterpret_cast<RingHeader*>(memory->data())->version != RingHeader::kVersion) {
    return absl::FailedPreconditionError(
        "the daemon's version lays its shared memory out differently");
  }
  return memory;
}

StatusOr<std::shared_ptr<MappedRing>> MappedRing::Open(const v1::SharedFile& file, Device device) {
  std::shared_ptr<MappedRing> ring(new MappedRing);
  FOREBAY_ASSIGN(ring->memory_, MapRingMemory(file));
  if (ring->on_gpu()) FOREBAY_TRY(Within("no CUDA IPC", ring->Import(device)));
  return ring;
}

Status MappedRing::Import(Device gpu) {
  FOREBAY_ASSIGN(imported_, cuda::ImportMemory(gpu.index(), header().memory));
  for (const cuda::IpcHandle& handle : header().events) {
    FOREBAY_ASSIGN(events_.emplace_back(), cuda::ImportEvent(gpu.index(), handle));
  }
  return OkStatus();
}

Status MappedRing::Check(const v1::SharedBlock& block, const BlockLayout& layout) const {
  const int64_t room = on_gpu() ? header().bytes : memory_->bytes() - kRingHeaderBytes;
  const std::optional<size_t> key = layout.schema().Find(column::kKey);
  const bool valid =
      IsWellFormed(block) && block.count() > 0 && layout.bytes() > 0 &&
      block.count() <= (room - block.offset()) / layout.bytes() &&
      (!block.has_event() || (block.event() >= 0 && block.event() < std::ssize(events_))) &&
      (!on_gpu() || !key || std::ssize(block.keys()) == block.count() * layout.bytes(*key));
  return valid ? OkStatus() : NoSuchBlock();
}

StatusOr<MappedRing::Taken> MappedRing::Take(const v1::SharedBlock& block,
                                             const BlockLayout& layout, Device device,
                                             bool non_blocking, const Wait& wait) {
  FOREBAY_TRY(Check(block, layout));
  const int64_t offset = kRingHeaderBytes + block.offset();
  Taken taken;
  taken.batches.reserve(block.count());
  if (const Buffer lent = device.is_cuda()
                              ? nullptr
                              : Borrow(offset, block.count() * layout.bytes(), block.ticket())) {
    for (int64_t i = 0; i < block.count(); ++i)
      taken.batches.push_back(layout.View(lent, i, {device}));
    return taken;
  }
  // Not given back if this fails, since a gather may still be writing to it.
  if (on_gpu()) FOREBAY_TRY(AwaitFilled(block, wait));
  const absl::Cleanup give_back = [&] { GiveBack(block.ticket()); };
  if (on_gpu()) {
    FOREBAY_ASSIGN(taken.batches, CopyOnGpu(block, layout, device));
    return taken;
  }
  for (int64_t i = 0; i < block.count(); ++i) {
    FOREBAY_ASSIGN(taken.batches.emplace_back(),
                   CopyReceived(layout.View({Buffer(), memory_->data() + offset}, i, {}), device,
                                non_blocking));
  }
  taken.copied = !device.is_cuda();
  return taken;
}

Buffer MappedRing::Borrow(int64_t offset, int64_t bytes, int ticket) {
  const bool has_bytes = (borrowed_bytes_ += bytes) <= header().lendable_bytes;
  if (++borrowed_tickets_ > header().lendable_tickets || !has_bytes) {
    borrowed_bytes_ -= bytes;
    --borrowed_tickets_;
    return nullptr;
  }
  borrowed_[ticket].offset = offset;
  borrowed_[ticket].bytes = bytes;
  header().tickets[ticket] = RingHeader::kLent;
  return {memory_->data() + offset,
          [ring = shared_from_this(), ticket, forks = ForksSoFar()](std::byte* /*start*/) {
            if (ForksSoFar() == forks) return ring->EndLoan(ticket);
            ring->header().tickets[ticket] = RingHeader::kSpoilt;
          }};
}

void MappedRing::EndLoan(int ticket) {
  const int64_t bytes = borrowed_[ticket].bytes.exchange(0);
  retired_ ? memory_->Discard(borrowed_[ticket].offset, bytes) : GiveBack(ticket);
  borrowed_bytes_ -= bytes;
  --borrowed_tickets_;
}

void MappedRing::Retire() {
  retired_ = true;
  std::map<int64_t, int64_t> held = {{memory_->bytes(), 0}};
  for (const Extent& extent : borrowed_) {
    if (const int64_t bytes = extent.bytes; bytes > 0) held[extent.offset] = bytes;
  }
  int64_t unheld = kRingHeaderBytes;
  for (const auto& [offset, bytes] : held) {
    memory_->Discard(unheld, offset - unheld);
    unheld = offset + bytes;
  }
  events_.clear();
  imported_.reset();
  header().closed = 1;
}

// The host asks, since a stream that waited for the event of a daemon that had died might never
// end.
Status MappedRing::AwaitFilled(const v1::SharedBlock& block, const Wait& wait) const {
  const Status filled = Poll(
      [&]() -> StatusOr<bool> {
        return header().ended != 0 || !block.has_event() ? true : events_[block.event()]->Done();
      },
      [&] {
        if (wait.interrupted && wait.interrupted()) return absl::CancelledError("interrupted");
        return memory_->CheckOffered().ok() ? OkStatus() : RingEnded();
      });
  return header().ended == 0 ? filled : RingEnded();
}

StatusOr<std::vector<Batch>> MappedRing::CopyOnGpu(const v1::SharedBlock& block,
                                                   const BlockLayout& layout, Device gpu) const {
  const int64_t key_bytes = std::ssize(block.keys()) / block.count();
  std::vector<Batch> batches;
  std::vector<Buffer> targets(block.count());
  for (int64_t i = 0; i < block.count(); ++i) {
    FOREBAY_ASSIGN(targets[i], AllocateBuffer(layout.bytes(), {gpu}));
    FOREBAY_ASSIGN(const Buffer keys, AllocateBuffer(key_bytes, {}));
    std::copy_n(reinterpret_cast<const std::byte*>(block.keys().data()) + i * key_bytes, key_bytes,
                keys.get());
    batches.push_back(layout.View(targets[i], 0, {gpu}, keys));
  }
  FOREBAY_ASSIGN(Stream* const stream, Stream::OfThisThread(gpu));
  Status status;
  for (int64_t i = 0; i < block.count() && status.ok(); ++i) {
    status = stream->Copy(targets[i].get(), imported_.get() + block.offset() + i * layout.bytes(),
                          layout.bytes());
  }
  status.Update(AwaitIdle(*stream));
  if (header().ended != 0) return RingEnded();
  FOREBAY_TRY(status);
  return batches;
}

Status MappedRing::Fill(const v1::SharedBlock& block, std::span<const Batch> batches) {
  int64_t end = block.offset();
  std::vector<Batch> targets;
  for (const Batch& batch : batches) {
    const BlockLayout layout(batch.shared_schema(), batch.shape());
    if (!on_gpu() || !IsWellFormed(block) || layout.bytes() > header().bytes - end)
      return NoSuchBlock();
    targets.push_back(layout.View({imported_, imported_.get() + end}, 0, {batch.device()}));
    end += layout.bytes();
  }
  const absl::Cleanup give_back = [&] { GiveBack(block.ticket()); };
  if (header().ended != 0) return RingEnded();
  FOREBAY_ASSIGN(Stream* const stream, Stream::OfThisThread(batches[0].device()));
  Status status;
  for (size_t i = 0; i < batches.size() && status.ok(); ++i)
    status = CopyColumns(*stream, batches[i], targets[i]);
  status.Update(AwaitIdle(*stream));
  return status;
}

}  // namespace forebay
