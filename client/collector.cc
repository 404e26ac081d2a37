#include "client/collector.h"

#include "client/calls.h"
#include "client/receiver.h"
#include "client/turn.h"
#include "client/warning_watcher.h"
#include "core/data/device_casts.h"
#include "core/util/log.h"
#include "core/util/mutex.h"
#include "core/util/random.h"
#include "core/util/text.h"
#include "core/wire/codec.h"

namespace forebay {

struct Collector::State {
  std::shared_ptr<Channel> channel;
  std::shared_ptr<Receiver> receiver;
  std::string name;
  // An error here waits for Next, so that a process without the GPU can still publish.
  StatusOr<Device> device;
  const std::string reader = UniqueToken();
  std::optional<WarningWatcher> watcher;

  Turn next_turn;
  // Only the caller whose turn it is uses it.
  int64_t batches_received = 0;
  Mutex episodes_mutex;
  int64_t episode_cursor ABSL_GUARDED_BY(episodes_mutex) = 0;
};

StatusOr<Collector> Collector::Open(std::shared_ptr<Channel> channel,
                                    std::shared_ptr<Receiver> receiver,
                                    const v1::CollectorStatus& status,
                                    std::function<void(const v1::Warning&)> on_warning) {
  v1::WatchWarningsRequest watch;
  watch.set_collector(status.name());
  watch.set_first(status.next_warning());
  Collector collector;
  collector.state_ = MakeForkSafe<State>();
  State& state = *collector.state_;
  state.channel = std::move(channel);
  state.receiver = std::move(receiver);
  state.name = status.name();
  state.device = Device::Parse(
      OutwardDevice(status.options().transforms()).value_or(status.options().device()));
  if (on_warning) state.watcher.emplace(state.channel, std::move(watch), std::move(on_warning));
  return collector;
}

const std::string& Collector::name() const { return state_->name; }

StatusOr<v1::CollectorStatus> Collector::GetStatus(const Wait& wait) const {
  return AskForCollector(*state_->channel, name(), wait);
}

StatusOr<int64_t> Collector::Frames(const Wait& wait) const {
  FOREBAY_ASSIGN(const v1::CollectorStatus status, GetStatus(wait));
  return status.frames();
}

Status Collector::Configure(const v1::CollectorOptions& options,
                            const std::vector<std::string>& fields, const Wait& wait) const {
  v1::ConfigureCollectorRequest request;
  request.set_collector(name());
  *request.mutable_options() = options;
  request.mutable_fields()->Assign(fields.begin(), fields.end());
  return Ask<v1::CollectorStatus>(*state_->channel, "ConfigureCollector", request, wait).status();
}

StatusOr<std::optional<Batch>> Collector::Next(const NextOptions& options) const {
  FOREBAY_TRY(CheckNotForked());
  State& state = *state_;
  FOREBAY_ASSIGN(const Device device,
                 options.device ? Device::Parse(*options.device) : state.device);
  return state.next_turn.Take(
      options.wait, [&](const Wait& wait) -> StatusOr<std::optional<Batch>> {
        v1::NextBatchRequest request;
        request.set_collector(name());
        request.set_reader(state.reader);
        request.set_received(state.batches_received);
        FOREBAY_ASSIGN(std::optional<Batch> batch,
                       state.receiver->NextBatch(request, {device, options.non_blocking}, wait));
        if (batch) ++state.batches_received;
        return batch;
      });
}

StatusOr<RankBatches> Collector::Batches(const v1::Rank& rank,
                                         const std::optional<std::string>& device,
                                         const Wait& wait) const {
  FOREBAY_TRY(CheckNotForked());
  FOREBAY_ASSIGN(const Device to, device ? Device::Parse(*device) : state_->device);
  return RankBatches::Join(*state_->channel, state_->receiver, name(), rank, to, wait);
}

StatusOr<std::optional<PublishedWeights>> Collector::Weights(std::optional<int64_t> newer_than,
                                                             const Wait& wait) const {
  v1::GetWeightsRequest request;
  request.set_collector(name());
  if (newer_than) request.set_newer_than(*newer_than);
  FOREBAY_ASSIGN(const auto response,
                 Ask<v1::GetWeightsResponse>(*state_->channel, "GetWeights", request, wait));
  if (response.version() == 0) return std::optional<PublishedWeights>();
  FOREBAY_ASSIGN(const Batch view, DecodeBatch(response.tensors(), nullptr));
  FOREBAY_ASSIGN(Batch tensors, view.CopyOnHost({}));
  Params params;
  for (const auto& param : response.params()) params[param.first] = param.second;
  return std::optional(PublishedWeights{response.version(), std::move(tensors), std::move(params)});
}

StatusOr<int64_t> Collector::Publish(const Batch& tensors, const Params& params,
                                     const Wait& wait) const {
  v1::PublishRequest request;
  FOREBAY_TRY(CheckFitsMessage(tensors.rows(), tensors.schema().row_bytes()));
  FOREBAY_ASSIGN(const Batch on_host,
                 tensors.To(tensors.device().is_cuda() ? Device() : tensors.device()));
  EncodeBatch(on_host, *request.mutable_tensors());
  return Send(request, params, wait);
}

StatusOr<int64_t> Collector::PublishParams(const Params& params, const Wait& wait) const {
  v1::PublishRequest request;
  return Send(request, params, wait);
}

StatusOr<int64_t> Collector::Send(v1::PublishRequest& request, const Params& params,
                                  const Wait& wait) const {
  request.set_collector(name());
  for (const auto& [key, value] : params) {
    FOREBAY_TRY(CheckName("parameter", key));
    (*request.mutable_params())[key] = value;
  }
  FOREBAY_ASSIGN(const auto response,
                 Ask<v1::PublishResponse>(*state_->channel, "Publish", request, wait));
  return response.version();
}

StatusOr<std::vector<Episode>> Collector::Episodes(const Wait& wait) const {
  FOREBAY_TRY(CheckNotForked());
  State& state = *state_;
  MutexLock lock(state.episodes_mutex);
  v1::GetEpisodesRequest request;
  request.set_collector(name());
  request.set_cursor(state.episode_cursor);
  FOREBAY_ASSIGN(const auto response,
                 Ask<v1::Episodes>(*state.channel, "GetEpisodes", request, wait));
  state.episode_cursor = response.cursor();
  if (response.missed() > 0) {
    LogWarning(fmt::format("collector {}: {} episodes were dropped unread; ask for them more often",
                           Quote(name()), response.missed()));
  }
  return std::vector<Episode>(response.episodes().begin(), response.episodes().end());
}

StatusOr<std::vector<Episode>> Collector::Evaluate(int64_t episodes, const Wait& wait,
                                                   std::optional<bool> explore) const {
  v1::EvaluateRequest request;
  request.set_collector(name());
  request.set_episodes(episodes);
  if (explore) request.set_explore(*explore);
  FOREBAY_ASSIGN(const auto response,
                 Ask<v1::Episodes>(*state_->channel, "Evaluate", request, wait));
  return std::vector<Episode>(response.episodes().begin(), response.episodes().end());
}

}  // namespace forebay
