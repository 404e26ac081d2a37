// The methods of Batch that move it between devices.

#include <algorithm>
#include <functional>
#include <list>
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
  ~Transfer() {
    if (!Done().value_or(false)) Wait().IgnoreError();
  }

  StatusOr<bool> Done() {
    MutexLock lock(mutex_);
    if (done_ == nullptr) return true;
    StatusOr<bool> done = done_->Done();
    if (done.value_or(false)) LetGo();
    return done;
  }

  Status Wait() {
    MutexLock lock(mutex_);
    if (done_ == nullptr) return OkStatus();
    FOREBAY_TRY(done_->Wait());
    LetGo();
    return OkStatus();
  }

  Status Precede(StreamUser user) {
    MutexLock lock(mutex_);
    return done_ == nullptr ? OkStatus() : cuda::MakeFollow(user, *done_);
  }

 private:
  void LetGo() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    done_.reset();
    ends_.clear();
  }

  Mutex mutex_;
  std::unique_ptr<Event> done_ ABSL_GUARDED_BY(mutex_);
  std::vector<Batch> ends_ ABSL_GUARDED_BY(mutex_);
};

namespace {

bool IsNotKey(const Column& c) { return c.name != column::kKey; }

StreamUser UserOn(Device gpu, ForeignStream stream) {
  return {gpu.index(), stream == 0 ? kLegacyStream : stream};
}

std::vector<StreamUser> UsersOfAll(const std::vector<Buffer>& columns) {
  std::vector<StreamUser> users;
  for (const Buffer& column : columns) {
    for (const StreamUser user : UsersOf(column)) {
      if (std::ranges::find(users, user) == users.end()) users.push_back(user);
    }
  }
  return users;
}

// All columns are filled together.
std::optional<StreamUser> FillerOfAny(const std::vector<Buffer>& columns) {
  for (const Buffer& column : columns) {
    if (const std::optional<StreamUser> filler = FillerOf(column)) return filler;
  }
  return std::nullopt;
}

// The host can wait where the stream cannot.
Status FollowOther(StreamUser user, StreamUser other) {
  if (user == other) return OkStatus();
  FOREBAY_ASSIGN(const std::unique_ptr<Event> written, cuda::RecordOn(other));
  return cuda::MakeFollow(user, *written).ok() ? OkStatus() : written->Wait();
}

// A copy into ordinary memory is as right as one into pinned memory, though the host waits for it.
StatusOr<Batch> AllocateTarget(const Batch& source, Place place) {
  StatusOr<Batch> target = Batch::Allocate(source.shared_schema(), source.shape(), place);
  if (!place.pinned || !absl::IsResourceExhausted(target.status())) return target;
  return Batch::Allocate(source.shared_schema(), source.shape(), {place.device});
}

// A caller's stream may be far behind, and to drop the last share of a transfer is to wait for it.
// So the result passes an unfinished one on to a list, which later calls clear.
std::shared_ptr<Transfer> WithoutFinalWait(std::shared_ptr<Transfer> transfer) {
  struct Orphans {
    Mutex mutex;
    std::list<std::shared_ptr<Transfer>> list ABSL_GUARDED_BY(mutex);
  };
  static auto* const kOrphans = new Orphans;
  std::list<std::shared_ptr<Transfer>> finished;
  {
    MutexLock lock(kOrphans->mutex);
    auto& list = kOrphans->list;
    while (!list.empty() && list.front()->Done().value_or(true))
      finished.splice(finished.end(), list, list.begin());
  }
  if (transfer == nullptr) return nullptr;
  Transfer* const address = transfer.get();
  return {address, [owner = std::move(transfer)](Transfer* /*same*/) mutable {
            if (owner->Done().value_or(true)) return;
            MutexLock lock(kOrphans->mutex);
            kOrphans->list.push_back(std::move(owner));
          }};
}

// Whether only padding lies between a column and the next, within one allocation.
bool Adjoins(const Batch& batch, size_t index) {
  const Buffer& first = batch.buffer(index);
  const Buffer& second = batch.buffer(index + 1);
  return first.use_count() > 0 && !first.owner_before(second) && !second.owner_before(first) &&
         second.get() - first.get() == RoundUp(batch.bytes(index), kAlignment);
}

}  // namespace

Status CopyColumns(Stream& stream, const Batch& source, const Batch& target) {
  const Schema& schema = source.schema();
  for (size_t first = 0, last = 0; first < schema.size(); first = ++last) {
    if (!IsNotKey(schema[first])) continue;
    while (last + 1 < schema.size() && IsNotKey(schema[last + 1]) && !target.partial_ &&
           Adjoins(source, last) && Adjoins(target, last)) {
      ++last;
    }
    FOREBAY_TRY(stream.Copy(target.data(first), source.data(first),
                            source.data(last) - source.data(first) + source.bytes(last)));
  }
  return OkStatus();
}

StatusOr<Batch> Batch::To(Device device, bool non_blocking) const {
  if (device == this->device()) {
    if (!non_blocking) FOREBAY_TRY(Wait());
    return *this;
  }
  if (!device.is_cuda() && !this->device().is_cuda()) return CopyOnHost({device, is_pinned()});

  // An earlier transfer into this batch may be on another stream.
  FOREBAY_TRY(Wait());
  FOREBAY_ASSIGN(const Batch moved, Select(IsNotKey).StartTransfer(device));
  if (!non_blocking) FOREBAY_TRY(moved.Wait());
  // The next sample must not overtake the copy.
  if (const std::optional<StreamUser> filler = FillerOfAny(columns_))
    FOREBAY_TRY(moved.Precede(*filler));
  return moved.WithKeysOf(*this);
}

StatusOr<Batch> Batch::StartTransfer(Device device) const {
  // First, so that pinning finds this GPU's context.
  FOREBAY_ASSIGN(Stream* const stream,
                 Stream::OfThisThread(device.is_cuda() ? device : this->device()));
  // Copies are asynchronous only when their host end is pinned.
  FOREBAY_ASSIGN(const Batch source, this->device().is_cuda() ? *this : PinMemory());
  FOREBAY_ASSIGN(const Batch target, AllocateTarget(*this, {device, !device.is_cuda()}));
  if (!this->device().is_cuda()) return source.StartCopy(*stream, target, {source, target});
  // The caller's own kernels may still be writing to the columns.
  for (const StreamUser user : UsersOfAll(columns_)) {
    FOREBAY_ASSIGN(const std::unique_ptr<Event> written, cuda::RecordOn(user));
    FOREBAY_TRY(stream->Follow(*written));
  }
  return StartCopy(*stream, target, {*this, target});
}

StatusOr<Batch> Batch::StartCopy(Stream& stream, Batch target, std::vector<Batch> held) const {
  const Status issued = CopyColumns(stream, *this, target);
  StatusOr<std::unique_ptr<Event>> done = issued.ok() ? stream.Record() : issued;
  if (!done.ok()) {
    // Earlier copies may still be using the buffers that are about to be released.
    const Status finished = stream.Synchronize();
    if (issued.ok() && finished.ok()) return target;
    return done.status();
  }
  target.transfer_ = std::make_shared<Transfer>(*std::move(done), std::move(held));
  return target;
}

StatusOr<Batch> Batch::WithKeysOf(const Batch& source) const {
  if (!source.Has(column::kKey)) return *this;
  Batch view = source.Select(std::not_fn(IsNotKey));
  view.transfer_ = nullptr;
  FOREBAY_ASSIGN(const Batch keys, view.CopyOnHost({}));
  return With(keys);
}

Status Batch::Precede(StreamUser user) const {
  // The host can wait where the stream cannot.
  return transfer_ == nullptr || transfer_->Precede(user).ok() ? OkStatus() : Wait();
}

Status Batch::UseOn(ForeignStream stream, std::optional<Device> gpu) const {
  // A copy from pageable memory has read it by the time that it returns.
  if (!device().is_cuda() && !is_pinned()) return OkStatus();
  if (!gpu) {
    FOREBAY_ASSIGN(gpu, device().is_cuda() ? device() : Device::Parse("cuda"));
  }
  if (!gpu->is_cuda()) return Invalid("a CUDA stream cannot be on {}", gpu->Name());
  const StreamUser user = UserOn(*gpu, stream);
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (is_pinned() || IsNotKey(schema()[i])) NoteUse(columns_[i], user);
  }
  if (const std::optional<StreamUser> filler = FillerOfAny(columns_))
    FOREBAY_TRY(FollowOther(user, *filler));
  return Precede(user);
}

Status Batch::ReadOn(ForeignStream stream) const {
  for (const StreamUser other : UsersOfAll(columns_))
    FOREBAY_TRY(FollowOther(UserOn(device(), stream), other));
  return UseOn(stream);
}

StatusOr<Batch> Batch::CopyOn(ForeignStream stream, Place place) const {
  const StreamUser user = UserOn(device(), stream);
  FOREBAY_ASSIGN(const std::unique_ptr<Stream> borrowed, cuda::BorrowStream(user));
  const Batch source = Select(IsNotKey);
  FOREBAY_ASSIGN(Batch copy, AllocateTarget(source, place));
  FOREBAY_TRY(ReadOn(stream));
  FOREBAY_ASSIGN(copy, source.StartCopy(*borrowed, copy, {copy}));
  copy.transfer_ = WithoutFinalWait(std::move(copy.transfer_));
  for (const StreamUser other : UsersOfAll(columns_)) {
    if (other != user) FOREBAY_TRY(copy.Precede(other));
  }
  return copy.WithKeysOf(*this);
}

StatusOr<Batch> Batch::CopyInto(const Batch& out, ForeignStream stream) const {
  FOREBAY_TRY(schema().Expect(out.schema(), "out"));
  if (out.shape_ != shape_ || out.device() != device()) {
    return Invalid("the batch is {} on {}, and out is {} on {}", ShapeText(shape_), device().Name(),
                   ShapeText(out.shape_), out.device().Name());
  }
  Batch copying;
  if (device().is_cuda()) {
    const StreamUser user = UserOn(device(), stream);
    FOREBAY_ASSIGN(const std::unique_ptr<Stream> borrowed, cuda::BorrowStream(user));
    FOREBAY_TRY(out.UseOn(stream));
    std::vector<StreamUser> others;
    for (const StreamUser other : UsersOfAll(out.columns_)) {
      const Status followed = FollowOther(user, other);
      // A stream that is capturing a graph takes no event, and runs nothing meanwhile.
      if (other == user || absl::IsFailedPrecondition(followed)) continue;
      FOREBAY_TRY(followed);
      others.push_back(other);
    }
    FOREBAY_TRY(Precede(user));
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (IsNotKey(schema()[i])) NoteFiller(out.columns_[i], user);
    }
    FOREBAY_ASSIGN(const Batch filled, StartCopy(*borrowed, out, {*this}));
    copying.transfer_ = WithoutFinalWait(filled.transfer_);
    for (const StreamUser other : others) FOREBAY_TRY(filled.Precede(other));
  } else {
    FOREBAY_TRY(Wait());
  }
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (!device().is_cuda() || !IsNotKey(schema()[i])) std::copy_n(data(i), bytes(i), out.data(i));
  }
  return copying;
}

Status Batch::Wait() const { return transfer_ == nullptr ? OkStatus() : transfer_->Wait(); }

StatusOr<bool> Batch::Arrived() const { return transfer_ == nullptr ? true : transfer_->Done(); }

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
