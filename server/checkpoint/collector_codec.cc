#include "server/checkpoint/collector_codec.h"

#include "core/wire/codec.h"
#include "server/checkpoint/episodes_codec.h"
#include "server/checkpoint/mode_codec.h"
#include "server/checkpoint/workers_codec.h"

namespace forebay::server {

Status CollectorCodec::Save(const Collector& collector, v1::SavedCollector& saved,
                            Attachments& attachments) {
  const CollectorState& state = collector.state_;
  saved.set_name(collector.name_);
  *saved.mutable_options() = state.options;
  if (collector.schema_ != nullptr) EncodeSchema(*collector.schema_, *saved.mutable_columns());
  const Weights& weights = *state.weights;
  saved.mutable_weights()->set_version(weights.version);
  saved.mutable_weights()->mutable_params()->insert(weights.params.begin(), weights.params.end());
  if (weights.tensors != nullptr) saved.set_tensors(attachments.Add(*weights.tensors));
  saved.set_next_version(collector.next_version_);
  saved.set_random_frames_due(state.credits.random_frames_due());
  FOREBAY_TRY(WorkersCodec::Save(state.registry, saved, attachments));
  ModeCodec::Save(*collector.mode_, *saved.mutable_mode(), attachments);
  for (const Collector::Delivery& delivery : collector.deliveries_) {
    if (!delivery.batch) continue;
    v1::SavedDelivery& kept = *saved.add_deliveries();
    kept.set_reader(delivery.reader);
    kept.set_number(delivery.number);
    kept.set_batch(attachments.Add(*delivery.batch));
  }
  return EpisodesCodec::Save(state.episode_tracker, saved, attachments);
}

Status CollectorCodec::Restore(const v1::SavedCollector& saved, const Restoring& restoring,
                               Collector& collector) {
  CollectorState& state = collector.state_;
  const Attachments& attachments = restoring.attachments;
  auto weights = std::make_shared<Weights>(Weights{saved.weights().version()});
  for (const auto& param : saved.weights().params()) weights->params[param.first] = param.second;
  if (saved.has_tensors()) {
    FOREBAY_ASSIGN(Batch tensors, attachments.Get(saved.tensors()));
    FOREBAY_ASSIGN(weights->tensors, WithinBudget(std::move(tensors), state.budget));
  }
  FOREBAY_TRY(Sound(saved.next_version() > weights->version, "the weights' version"));
  state.weights = weights;
  collector.next_version_ = restoring.Next(IdAllocator::kVersion, saved.next_version());
  state.credits.set_random_frames_due(
      std::min(saved.random_frames_due(), state.options.init_random_frames()));
  FOREBAY_TRY(WorkersCodec::Restore(saved, restoring, state.registry));
  FOREBAY_TRY(EpisodesCodec::Restore(saved, restoring, state.episode_tracker));
  // Older checkpoints do not have them with the tables.
  state.NoteIdsInTables();
  FOREBAY_TRY(ModeCodec::Restore(saved.mode(), attachments, *collector.mode_));
  for (const v1::SavedDelivery& kept : saved.deliveries()) {
    FOREBAY_ASSIGN(Batch batch, attachments.Get(kept.batch()));
    collector.deliveries_.push_back({kept.reader(), kept.number(), std::move(batch)});
  }
  if (!saved.columns().empty()) {
    FOREBAY_ASSIGN(collector.schema_, DecodeSchema(saved.columns()));
    FOREBAY_TRY(CheckWorkerColumns(*collector.schema_));
  }
  FOREBAY_TRY(CheckRestoredSteps(collector));
  collector.advance_.RunSoon();
  return OkStatus();
}

Status CollectorCodec::CheckRestoredSteps(Collector& collector) {
  const CollectorState& state = collector.state_;
  for (const Worker& worker : state.registry.workers()) {
    for (const Chunk& chunk : worker.queue.chunks()) {
      FOREBAY_TRY(Sound(collector.schema_ != nullptr, "steps with no columns"));
      FOREBAY_TRY(collector.Admit({chunk.layout, collector.schema_}));
      FOREBAY_ASSIGN(const SchemaPtr taken_in, collector.casts_->Inward(collector.schema_));
      FOREBAY_TRY(taken_in->Expect(chunk.frames.schema(), "the checkpoint"));
    }
  }
  return OkStatus();
}

}  // namespace forebay::server
