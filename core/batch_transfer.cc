// The methods of Batch that move it between devices.

#include <algorithm>
#include <mutex>

#include "core/batch.h"
#include "core/data/columns.h"
#include "core/device/cuda.h"
#include "core/util/log.h"
#include "core/util/mutex.h"

namespace forebay {

// Copies in flight. It keeps the memory at both ends out of the pools until they are done.
class Transfer {
 public:
  Transfer(std::unique_ptr<Event> done, std::vector<Batch> ends)
      : done_(std::move(done)), ends_(std::move(ends)) {}
  ~Transfer() { Wait().IgnoreError(); }

  Status Wait() {
    MutexLock lock(mutex_);
    if (done_ == nullptr) return OkStatus();
    FOREBAY_TRY(done_->Wait());
    done_.reset();
    ends_.clear();
    return OkStatus();
  }

  Status Precede(StreamUser user) {
    MutexLock lock(mutex_);
    return done_ == nullptr ? OkStatus() : cuda::MakeFollow(user, *done_);
  }

 private:
  Mutex mutex_;
  std::unique_ptr<Event> done_ ABSL_GUARDED_BY(mutex_);
  std::vector<Batch> ends_ ABSL_GUARDED_BY(mutex_);
};

namespace {

// The caller's own kernels may still be writing to the columns.
Status FollowUsers(Stream& stream, const std::vector<Buffer>& columns) {
  std::vector<StreamUser> followed;
  for (const Buffer& column : columns) {
    for (const StreamUser user : UsersOf(column)) {
      if (std::find(followed.begin(), followed.end(), user) != followed.end()) continue;
      FOREBAY_ASSIGN(const std::unique_ptr<Event> written,
                     cuda::RecordOn(followed.emplace_back(user)));
      FOREBAY_TRY(stream.Follow(*written));
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<Batch> Batch::To(Device device, bool non_blocking) const {
  if (device == this->device()) {
    if (!non_blocking) FOREBAY_TRY(Wait());
    return *this;
  }
  if (!device.is_cuda() && !this->device().is_cuda()) return CopyOnHost({device, is_pinned()});

  // An earlier transfer into this batch may be on another stream.
  FOREBAY_TRY(Wait());
  const Batch movable = Select([](const Column& c) { return c.name != column::kKey; });
  FOREBAY_ASSIGN(Batch moved, movable.StartTransfer(device));
  if (Has(column::kKey)) {
    FOREBAY_ASSIGN(moved,
                   moved.With(Select([](const Column& c) { return c.name == column::kKey; })));
  }
  if (!non_blocking) FOREBAY_TRY(moved.Wait());
  return moved;
}

StatusOr<Batch> Batch::StartTransfer(Device device) const {
  // Copies are asynchronous only when their host end is pinned.
  FOREBAY_ASSIGN(const Batch source, this->device().is_cuda() ? *this : PinMemory());
  FOREBAY_ASSIGN(Batch target, Allocate(schema_, shape_, {device, !device.is_cuda()}));
  FOREBAY_ASSIGN(Stream* const stream,
                 Stream::OfThisThread(device.is_cuda() ? device : this->device()));
  if (this->device().is_cuda()) FOREBAY_TRY(FollowUsers(*stream, columns_));
  Status issued;
  for (size_t i = 0; i < columns_.size() && issued.ok(); ++i) {
    issued = stream->Copy(target.data(i), source.data(i), bytes(i));
  }
  StatusOr<std::unique_ptr<Event>> done = issued.ok() ? stream->Record() : issued;
  if (!done.ok()) {
    // Earlier copies may still be using the buffers that are about to be released.
    stream->Synchronize().IgnoreError();
    return done.status();
  }
  target.transfer_ = std::make_shared<Transfer>(*std::move(done), std::vector{source, target});
  return target;
}

Status Batch::UseOn(ForeignStream stream, std::optional<Device> gpu) const {
  // A copy from pageable memory has read it by the time that it returns.
  if (!device().is_cuda() && !is_pinned()) return OkStatus();
  if (!gpu) {
    FOREBAY_ASSIGN(gpu, device().is_cuda() ? device() : Device::Parse("cuda"));
  }
  if (!gpu->is_cuda()) return Invalid("a CUDA stream cannot be on {}", gpu->Name());
  const StreamUser user = {gpu->index(), stream == 0 ? kLegacyStream : stream};
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (is_pinned() || schema()[i].name != column::kKey) NoteUse(columns_[i], user);
  }
  // The host can wait where the stream cannot.
  return transfer_ == nullptr || transfer_->Precede(user).ok() ? OkStatus() : Wait();
}

Status Batch::Wait() const { return transfer_ == nullptr ? OkStatus() : transfer_->Wait(); }

StatusOr<Batch> Batch::PinMemory() const {
  if (device().is_cuda()) {
    return Invalid("only a host batch can be pinned; this one is on {}", device().Name());
  }
  if (is_pinned()) return *this;
  if (const StatusOr<std::vector<Gpu>>& gpus = Gpus(); !gpus.ok()) {
    static std::once_flag warned;
    std::call_once(warned,
                   [&] { LogWarning("memory is not pinned: " + MessageOf(gpus.status())); });
    return *this;
  }
  return CopyOnHost({device(), /*pinned=*/true});
}

}  // namespace forebay
