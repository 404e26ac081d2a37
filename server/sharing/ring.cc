#include "server/sharing/ring.h"

#include <algorithm>
#include <numeric>

namespace forebay::server {
namespace {

// On the host, the client's queue of prefetched batches takes one, and the trainer may hold one.
constexpr int64_t kLendableWindows = 2;

}  // namespace

int64_t Ring::BytesFor(Device device, int64_t window) {
  // CUDA may put smaller allocations side by side, and IPC would expose the neighbours.
  constexpr int64_t kGpuPage = 2 << 20;
  return device.is_cuda() ? RoundUp(window, kGpuPage) : (1 + kLendableWindows) * window;
}

Ring::Ring(Device device, int64_t window, Shares shares)
    : device_(device),
      window_(window),
      bytes_(BytesFor(device, window)),
      shares_(std::move(shares)),
      free_tickets_(RingHeader::kTickets) {
  std::iota(free_tickets_.rbegin(), free_tickets_.rend(), 0);
}

StatusOr<std::unique_ptr<Ring>> Ring::Create(Device device, int64_t window, Shares shares) {
  std::unique_ptr<Ring> ring(new Ring(device, window, std::move(shares)));
  FOREBAY_TRY(ring->Allocate());
  return ring;
}

Status Ring::Allocate() {
  FOREBAY_ASSIGN(memory_,
                 SharedMemory::Create(kRingHeaderBytes + (device_.is_cuda() ? 0 : bytes_)));
  new (memory_->data()) RingHeader{.bytes = bytes_};
  if (!device_.is_cuda()) {
    header().lendable_bytes = kLendableWindows * window_;
    data_ = Buffer(memory_, memory_->data() + kRingHeaderBytes);
    return OkStatus();
  }
  header().on_gpu = 1;
  FOREBAY_ASSIGN(data_, AllocateBuffer(bytes_, {device_}, Reuse::kNever));
  FOREBAY_TRY(cuda::ExportMemory(device_.index(), data_.get(), header().memory));
  for (int i = 0; i < RingHeader::kEvents; ++i) {
    FOREBAY_ASSIGN(std::unique_ptr<Event> event,
                   cuda::ExportEvent(device_.index(), header().events[i]));
    events_.push_back(std::move(event));
    free_events_.push_back(i);
  }
  return OkStatus();
}

Ring::~Ring() {
  if (memory_ != nullptr) header().ended = 1;
  for (const auto& event : events_) event->Wait().IgnoreError();
}

bool Ring::Sweep() {
  bool on_their_way = false;
  std::erase_if(blocks_, [&](const Block& block) {
    const RingHeader::TicketState state =
        block.reserved ? RingHeader::kSent : header().tickets[block.ticket].load();
    if (state == RingHeader::kSpoilt) retiring_ = true;
    if (state == RingHeader::kSent) on_their_way = true;
    if (state != RingHeader::kFree) return false;
    if (block.draining && block.event && !events_[*block.event]->Done().value_or(false))
      return false;
    free_tickets_.push_back(block.ticket);
    if (block.event) free_events_.push_back(*block.event);
    return true;
  });
  if (!retiring_ || on_their_way) return false;
  header().unwanted = 1;
  return !known_to_client_ || header().closed != 0;
}

Buffer Ring::Reserve(int64_t bytes, v1::SharedBlock& block) {
  int64_t offset = 0;
  auto next = blocks_.begin();
  for (; next != blocks_.end() && next->offset < offset + bytes; ++next)
    offset = next->offset + next->bytes;
  if (free_tickets_.empty() || offset + bytes > bytes_) return nullptr;
  const int ticket = free_tickets_.back();
  free_tickets_.pop_back();
  header().tickets[ticket] = RingHeader::kSent;
  blocks_.insert(next, {offset, bytes, ticket});
  *block.mutable_ring() = file();
  block.set_ticket(ticket);
  block.set_offset(offset);
  return {device_.is_cuda() ? Buffer() : data_, data_.get() + offset};
}

Ring::Block* Ring::Find(int ticket) {
  const auto found = std::find_if(blocks_.begin(), blocks_.end(),
                                  [ticket](const Block& block) { return block.ticket == ticket; });
  return found == blocks_.end() ? nullptr : &*found;
}

Status Ring::UsedBy(Stream& stream, v1::SharedBlock& block) {
  if (!block.has_event() && free_events_.empty()) return stream.Synchronize();
  const int event = block.has_event() ? block.event() : free_events_.back();
  if (!stream.RecordAgain(*events_[event]).ok()) return stream.Synchronize();
  if (!block.has_event()) free_events_.pop_back();
  block.set_event(event);
  Find(block.ticket())->event = event;
  return OkStatus();
}

void Ring::Keep(int ticket, std::vector<Batch> batches) {
  known_to_client_ = true;
  Block& block = *Find(ticket);
  block.reserved = false;
  block.batches = std::move(batches);
}

void Ring::LeaveToDrain(int ticket) {
  Keep(ticket, {});
  Find(ticket)->draining = true;
}

void Ring::TakeBack(int ticket) {
  Find(ticket)->reserved = false;
  header().tickets[ticket] = RingHeader::kFree;
}

StatusOr<std::vector<Batch>> Ring::Read(int ticket) {
  Sweep();
  const Block* const block = Find(ticket);
  if (block == nullptr || block->reserved)
    return Error(StatusCode::kNotFound, "the ring has no block {}", ticket);
  if (block->event) FOREBAY_TRY(events_[*block->event]->Wait());
  return block->batches;
}

bool Ring::Busy() {
  return std::any_of(blocks_.begin(), blocks_.end(), [this](const Block& block) {
    return block.event && !events_[*block.event]->Done().value_or(true);
  });
}

}  // namespace forebay::server
