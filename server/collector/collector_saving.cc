// A collector's part of a checkpoint.

#include "core/wire/codec.h"
#include "forebay/v1/checkpoint.pb.h"
#include "server/collector/collector.h"

namespace forebay::server {

Status Collector::Save(v1::SavedCollector& saved, Attachments& attachments) const {
  saved.set_name(name_);
  *saved.mutable_options() = state_.options;
  if (schema_ != nullptr) EncodeSchema(*schema_, *saved.mutable_columns());
  const Weights& weights = *state_.weights;
  saved.mutable_weights()->set_version(weights.version);
  saved.mutable_weights()->mutable_params()->insert(weights.params.begin(), weights.params.end());
  if (weights.tensors != nullptr) saved.set_tensors(attachments.Add(*weights.tensors));
  saved.set_next_version(next_version_);
  saved.set_random_frames_due(state_.credits.random_frames_due());
  state_.registry.Save(saved, attachments);
  mode_->Save(*saved.mutable_mode(), attachments);
  for (const Delivery& delivery : deliveries_) {
    if (!delivery.batch) continue;
    v1::SavedDelivery& kept = *saved.add_deliveries();
    kept.set_reader(delivery.reader);
    kept.set_number(delivery.number);
    kept.set_batch(attachments.Add(*delivery.batch));
  }
  return state_.episode_tracker.Save(saved, attachments);
}

Status Collector::Restore(const v1::SavedCollector& saved, const Restoring& restoring) {
  const Attachments& attachments = restoring.attachments;
  auto weights = std::make_shared<Weights>(Weights{saved.weights().version()});
  for (const auto& param : saved.weights().params()) weights->params[param.first] = param.second;
  if (saved.has_tensors()) {
    FOREBAY_ASSIGN(Batch tensors, attachments.Get(saved.tensors()));
    FOREBAY_ASSIGN(weights->tensors, WithinBudget(std::move(tensors), state_.budget));
  }
  FOREBAY_TRY(Sound(saved.next_version() > weights->version, "the weights' version"));
  state_.weights = weights;
  next_version_ = restoring.Next(IdAllocator::kVersion, saved.next_version());
  state_.credits.set_random_frames_due(
      std::min(saved.random_frames_due(), state_.options.init_random_frames()));
  FOREBAY_TRY(state_.registry.Restore(saved, restoring));
  FOREBAY_TRY(state_.episode_tracker.Restore(saved, restoring));
  // Older checkpoints do not have them with the tables.
  state_.NoteIdsInTables();
  FOREBAY_TRY(mode_->Restore(saved.mode(), attachments));
  for (const v1::SavedDelivery& kept : saved.deliveries()) {
    FOREBAY_ASSIGN(Batch batch, attachments.Get(kept.batch()));
    deliveries_.push_back({kept.reader(), kept.number(), std::move(batch)});
  }
  if (!saved.columns().empty()) {
    FOREBAY_ASSIGN(schema_, DecodeSchema(saved.columns()));
    FOREBAY_TRY(CheckWorkerColumns(*schema_));
  }
  FOREBAY_TRY(CheckRestoredSteps());
  advance_.RunSoon();
  return OkStatus();
}

Status Collector::CheckRestoredSteps() {
  for (const Worker& worker : state_.registry.workers()) {
    for (const Chunk& chunk : worker.queue.chunks()) {
      FOREBAY_TRY(Sound(schema_ != nullptr, "steps with no columns"));
      FOREBAY_TRY(Admit({chunk.layout, schema_}));
      FOREBAY_ASSIGN(const SchemaPtr taken_in, casts_->Inward(schema_));
      FOREBAY_TRY(taken_in->Expect(chunk.frames.schema(), "the checkpoint"));
    }
  }
  return OkStatus();
}

}  // namespace forebay::server
