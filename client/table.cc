#include "client/table.h"

#include <numeric>

#include "client/calls.h"
#include "client/holds.h"
#include "client/priority_sender.h"
#include "client/receiver.h"
#include "client/write_queue.h"
#include "core/data/device_casts.h"
#include "core/data/priorities.h"
#include "core/util/text.h"
#include "core/wire/codec.h"
#include "core/wire/image_codec.h"

namespace forebay {
namespace {

bool SamplesInPasses(const v1::TableOptions& options) {
  return options.sampler() == "without_replacement";
}

v1::ExtendRequest StepRequest(std::span<const bool> mask) {
  v1::ExtendRequest request;
  request.set_one_step(true);
  request.mutable_mask()->Add(mask.begin(), mask.end());
  return request;
}

// `writes` is null once its handle has gone.
Status SettleBoth(PrioritySender& updates, WriteQueue* writes, const Wait& wait) {
  FOREBAY_TRY(updates.Flush(wait));
  return writes != nullptr ? writes->Settle(wait) : OkStatus();
}

}  // namespace

Table::Table(std::shared_ptr<Channel> channel, std::shared_ptr<Receiver> receiver,
             std::shared_ptr<ClientWriters> writers, WriteQueues& queues,
             const v1::TableStatus& status)
    : channel_(std::move(channel)),
      receiver_(std::move(receiver)),
      name_(status.name()),
      options_(status.options()),
      outward_(Device::Parse(OutwardDevice(options_.transforms()).value_or("cpu"))),
      history_(std::make_shared<WriteHistory>(std::move(writers), name_)),
      updates_(MakeForkSafe<PrioritySender>(channel_, name_)),
      writes_(MakeForkSafe<WriteQueue>(channel_, history_)) {
  queues.Add(name_, writes_);
  if (const std::optional<std::string> name = InwardDevice(options_.transforms()))
    inward_ = Device::Parse(*name);
}

Status Table::NamedCast(const Status& status) const {
  return Within("table " + Quote(name_) + ": DeviceCast", status);
}

// The frames travel through the host, so a cast to another device first would change only this.
Status Table::SetOrigin(const Batch& batch, const WriteOptions& options,
                        v1::ExtendRequest& request) const {
  if (options_.device() != kAutoDevice) return OkStatus();
  if (inward_) FOREBAY_TRY(NamedCast(inward_->status()));
  FOREBAY_ASSIGN(
      const Device origin,
      inward_.value_or(options.origin ? Device::Parse(*options.origin) : batch.device()));
  origin.is_cuda() ? request.set_gpu(origin.Uuid()) : request.set_host_device(origin.Name());
  return OkStatus();
}

StatusOr<Device> Table::DeviceFor(const std::optional<std::string>& named) const {
  if (named) return Device::Parse(*named);
  return outward_.ok() ? outward_ : NamedCast(outward_.status());
}

template <typename Response, typename Request>
StatusOr<Response> Table::AskInOrder(const char* method, Request& request, const Wait& wait) const {
  FOREBAY_TRY(Settle(wait));
  request.set_table(name_);
  return Ask<Response>(*channel_, method, request, wait);
}

template <typename Request>
StatusOr<int64_t> Table::Remove(const char* method, Request& request, const Wait& wait) const {
  FOREBAY_TRY(CheckNotForked());
  const StatusOr<v1::FrameCount> removed = AskInOrder<v1::FrameCount>(method, request, wait);
  // A call that failed may still have been carried out.
  if constexpr (requires { request.keys(); }) {
    // A queue takes deleted frames back from streams itself. A batch that is dropped in the middle
    // of a pass may be too late to rejoin it.
    if ((!removed.ok() || removed->count() > 0) && !options_.has_max_times_sampled() &&
        !SamplesInPasses(options_)) {
      receiver_->RemovalsFrom(name_).NoteDelete(
          std::span(request.keys().data(), request.keys().size()));
    }
  } else {
    receiver_->RemovalsFrom(name_).NoteClear();
    if (removed.ok()) receiver_->confirmer().Forget(name_);
  }
  FOREBAY_TRY(removed.status());
  return removed->count();
}

StatusOr<v1::TableStatus> Table::GetStatus(const Wait& wait) const {
  v1::TableName request;
  return AskInOrder<v1::TableStatus>("GetTable", request, wait);
}

StatusOr<int64_t> Table::Size(const Wait& wait) const {
  FOREBAY_ASSIGN(const v1::TableStatus status, GetStatus(wait));
  return status.size();
}

StatusOr<OutgoingWrite> Table::Prepare(const Batch& batch, const WriteOptions& options,
                                       v1::ExtendRequest request) const {
  if (options.writer) FOREBAY_TRY(CheckName("writer", *options.writer));
  FOREBAY_TRY(CheckNotForked());
  request.set_table(name_);
  request.set_writer(options.writer.value_or(""));
  request.mutable_priorities()->Add(options.priorities.begin(), options.priorities.end());
  FOREBAY_TRY(SetOrigin(batch, options, request));
  FOREBAY_ASSIGN(const Batch frames, ReadyToSend(batch));
  // A copy, since the caller may change its arrays as soon as a call times out.
  FOREBAY_ASSIGN(Batch unpacked, ImagePacker(ImageColumnsOf(options_))
                                     .Pack(frames, 1, *request.mutable_images())
                                     .CopyOnHost({}));
  return OutgoingWrite{std::move(request), std::move(unpacked), frames.bytes(), ThreadNumber()};
}

void Table::NoteRefusedWrite(const std::optional<std::string>& writer, const Batch& frames) const {
  if (CheckNotForked().ok()) history_->NoteLost(writer.value_or(""), frames);
}

// A write that only timed out or was interrupted is sent again, so it leaves no gap.
Status Table::NotingGap(Status status, const Batch& batch, const WriteOptions& options) const {
  if (!status.ok() && !absl::IsDeadlineExceeded(status) && !absl::IsCancelled(status))
    NoteRefusedWrite(options.writer, batch);
  return status;
}

StatusOr<v1::ExtendResponse> Table::Write(const Batch& batch, const WriteOptions& options,
                                          v1::ExtendRequest request) const {
  StatusOr<OutgoingWrite> write = Prepare(batch, options, std::move(request));
  FOREBAY_TRY(NotingGap(write.ok() ? Flush(options.wait) : write.status(), batch, options));
  history_->TakeGap(write->request);
  history_->Describe(write->request, write->thread);
  StatusOr<v1::ExtendResponse> response = SendWrite(*channel_, *write, options.wait);
  // An earlier gap stays open even after a timeout.
  if (!response.ok() || response->count() == 0) history_->ReturnGap(write->request);
  FOREBAY_TRY(NotingGap(response.status(), batch, options));
  history_->Record(write->request, *response, write->thread);
  return response;
}

Status Table::Send(const Batch& batch, const WriteOptions& options,
                   v1::ExtendRequest request) const {
  StatusOr<OutgoingWrite> write = Prepare(batch, options, std::move(request));
  return NotingGap(write.ok() ? writes_->Push(*std::move(write), options.wait) : write.status(),
                   batch, options);
}

Status Table::SendFrames(const Batch& batch, const WriteOptions& options) const {
  return Send(batch, options, {});
}

Status Table::SendStep(const Batch& step, std::span<const bool> mask,
                       const WriteOptions& options) const {
  return Send(step, options, StepRequest(mask));
}

StatusOr<std::vector<int64_t>> Table::Extend(const Batch& batch,
                                             const WriteOptions& options) const {
  FOREBAY_ASSIGN(const v1::ExtendResponse response, Write(batch, options, {}));
  std::vector<int64_t> keys(response.count());
  std::iota(keys.begin(), keys.end(), response.first_key());
  return keys;
}

StatusOr<int64_t> Table::Add(const Batch& row, const WriteOptions& options) const {
  if (!row.shape().empty()) {
    return Invalid("Add takes one frame, of shape []; use Extend for the shape {}",
                   ShapeText(row.shape()));
  }
  FOREBAY_ASSIGN(const std::vector<int64_t> keys, Extend(row, options));
  if (keys.empty()) return Invalid("the frame is padding, by its mask; nothing was written");
  return keys[0];
}

StatusOr<std::vector<int64_t>> Table::AddStep(const Batch& step, std::span<const bool> mask,
                                              const WriteOptions& options) const {
  FOREBAY_ASSIGN(const v1::ExtendResponse response, Write(step, options, StepRequest(mask)));
  std::vector<int64_t> keys(step.rows());
  auto skipped = response.skipped_rows().begin();
  for (int64_t row = 0, key = response.first_key(); row < step.rows(); ++row) {
    const bool stored = skipped == response.skipped_rows().end() || *skipped != row;
    keys[row] = stored ? key++ : -1;
    if (!stored) ++skipped;
  }
  return keys;
}

StatusOr<int64_t> Table::EndEpisodes(const std::optional<std::string>& writer,
                                     const Wait& wait) const {
  FOREBAY_TRY(Flush(wait));
  v1::EndEpisodesRequest request;
  request.set_table(name_);
  if (writer) {
    FOREBAY_TRY(CheckName("writer", *writer));
    request.add_writers(*writer);
  } else {
    history_->Describe(request);
  }
  FOREBAY_ASSIGN(const auto ended, AskInOrder<v1::FrameCount>("EndEpisodes", request, wait));
  history_->ForgetGaps(request);
  return ended.count();
}

StatusOr<Batch> Table::Sample(int64_t batch_size, const SampleOptions& options) const {
  FOREBAY_ASSIGN(const Device device, DeviceFor(options.device));
  v1::SampleRequest request = SampleRequestFor(name_, batch_size, options.draw);
  if (options_.has_max_times_sampled()) request.set_hold_seconds(kHoldSeconds);
  FOREBAY_TRY(Settle(options.wait));
  return receiver_->Sample(request, {device, options.non_blocking}, options.wait);
}

StatusOr<Batch> Table::SampleEpisodes(int64_t count, SampleOptions options) const {
  options.draw.set_episodes(true);
  return Sample(count, options);
}

StatusOr<SampleStream> Table::Samples(int64_t batch_size, SamplesOptions options) const {
  if (options_.has_max_times_sampled() || SamplesInPasses(options_))
    options.prefetch = options.prefetch.value_or(0);
  FOREBAY_ASSIGN(const Device device, DeviceFor(options.device));
  options.device = device.Name();
  auto settle = [updates = updates_, writes = std::weak_ptr(writes_)](const Wait& wait) {
    return SettleBoth(*updates, writes.lock().get(), wait);
  };
  return SampleStream::Open(channel_, receiver_, std::move(settle), name_, batch_size, options,
                            options_.has_max_times_sampled());
}

StatusOr<int64_t> Table::UpdatePriorities(std::span<const int64_t> keys,
                                          std::span<const double> priorities,
                                          const Wait& wait) const {
  v1::UpdatePrioritiesRequest request;
  request.mutable_keys()->Add(keys.begin(), keys.end());
  request.mutable_priorities()->Add(priorities.begin(), priorities.end());
  FOREBAY_ASSIGN(const auto applied, AskInOrder<v1::FrameCount>("UpdatePriorities", request, wait));
  return applied.count();
}

Status Table::SendPriorities(std::span<const int64_t> keys, std::span<const double> priorities,
                             const Wait& wait) const {
  const Status checked = CheckPriorityUpdate(keys.size(), priorities);
  return checked.ok() ? updates_->Send(keys, priorities, wait)
                      : Within("table " + Quote(name_), checked);
}

Status Table::Settle(const Wait& wait) const { return SettleBoth(*updates_, writes_.get(), wait); }

Status Table::Flush(const Wait& wait) const {
  FOREBAY_TRY(updates_->Flush(wait));
  return writes_->Flush(wait);
}

Status Table::AwaitWritesAtEnd(const Wait& wait) const {
  return CheckNotForked().ok() ? writes_->AwaitEnd(wait) : OkStatus();
}

StatusOr<int64_t> Table::Delete(std::span<const int64_t> keys, const Wait& wait) const {
  v1::DeleteFramesRequest request;
  request.mutable_keys()->Add(keys.begin(), keys.end());
  return Remove("DeleteFrames", request, wait);
}

StatusOr<int64_t> Table::Clear(const Wait& wait) const {
  v1::TableName request;
  return Remove("ClearTable", request, wait);
}

Status Table::Configure(const v1::TableOptions& options, const std::vector<std::string>& fields,
                        const Wait& wait) const {
  v1::ConfigureTableRequest request;
  *request.mutable_options() = options;
  request.mutable_fields()->Assign(fields.begin(), fields.end());
  return AskInOrder<v1::TableStatus>("ConfigureTable", request, wait).status();
}

Status Table::SetRateLimit(std::optional<double> samples_per_insert,
                           std::optional<double> tolerance, const Wait& wait) const {
  v1::SetRateLimitRequest request;
  if (samples_per_insert) request.set_samples_per_insert(*samples_per_insert);
  if (tolerance) request.set_tolerance(*tolerance);
  return AskInOrder<v1::Empty>("SetRateLimit", request, wait).status();
}

}  // namespace forebay
