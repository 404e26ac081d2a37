#include "client/table.h"

#include <numeric>

#include "client/calls.h"

namespace forebay {

StatusOr<v1::TableStatus> Table::GetStatus(const Wait& wait) const {
  return AskForTable(*channel_, name_, wait);
}

StatusOr<int64_t> Table::Size(const Wait& wait) const {
  FOREBAY_ASSIGN(const v1::TableStatus status, GetStatus(wait));
  return status.size();
}

StatusOr<std::vector<int64_t>> Table::Extend(const Batch& batch, const Wait& wait) const {
  v1::ExtendRequest request;
  request.set_table(name_);
  FOREBAY_TRY(PackBatch(batch, *request.mutable_batch()));
  FOREBAY_ASSIGN(const auto response, Ask<v1::ExtendResponse>(*channel_, "Extend", request, wait));
  std::vector<int64_t> keys(response.count());
  std::iota(keys.begin(), keys.end(), response.first_key());
  return keys;
}

StatusOr<int64_t> Table::Add(const Batch& row, const Wait& wait) const {
  if (!row.shape().empty()) {
    return Invalid("Add takes one frame, of shape []; use Extend for the shape {}",
                   ShapeText(row.shape()));
  }
  FOREBAY_ASSIGN(const std::vector<int64_t> keys, Extend(row, wait));
  if (keys.empty()) return Invalid("the frame is padding, by its mask; nothing was written");
  return keys[0];
}

StatusOr<Batch> Table::Sample(int64_t batch_size, const SampleOptions& options) const {
  FOREBAY_ASSIGN(const Device device, Device::Parse(options.device.value_or("cpu")));
  v1::SampleRequest request;
  request.set_table(name_);
  request.set_batch_size(batch_size);
  FOREBAY_ASSIGN(const auto response, Ask<v1::Batch>(*channel_, "Sample", request, options.wait));
  return UnpackBatch(response, device);
}

StatusOr<SampleStream> Table::Samples(int64_t batch_size, const SamplesOptions& options) const {
  FOREBAY_ASSIGN(const Device device, Device::Parse(options.device.value_or("cpu")));
  return SampleStream::Open(channel_, name_, batch_size, options.prefetch, device);
}

Status Table::SetRateLimit(std::optional<double> samples_per_insert,
                           std::optional<double> tolerance, const Wait& wait) const {
  v1::SetRateLimitRequest request;
  request.set_table(name_);
  if (samples_per_insert) request.set_samples_per_insert(*samples_per_insert);
  if (tolerance) request.set_tolerance(*tolerance);
  return Ask<v1::Empty>(*channel_, "SetRateLimit", request, wait).status();
}

}  // namespace forebay
