#include "worker/step_frames.h"

#include <algorithm>

#include "core/device/stream.h"

namespace forebay {

StatusOr<StepFrames> StepFrames::AllocateLike(const Shape& shape) const {
  StepFrames made;
  FOREBAY_ASSIGN(made.on_host, Batch::Allocate(on_host.shared_schema(), shape));
  if (on_gpu) {
    FOREBAY_ASSIGN(made.on_gpu,
                   Batch::Allocate(on_gpu->shared_schema(), shape, {on_gpu->device()}));
  }
  return made;
}

StatusOr<SchemaPtr> StepFrames::WholeSchema() const {
  return on_gpu ? Schema::Join(on_host.schema(), on_gpu->schema()) : on_host.shared_schema();
}

Status StepFrames::CopyTo(const StepFrames& target, int64_t first_row) const {
  for (size_t i = 0; i < on_host.schema().size(); ++i) {
    const int64_t row_bytes = on_host.schema()[i].bytes();
    std::copy_n(on_host.data(i), on_host.rows() * row_bytes,
                target.on_host.data(i) + first_row * row_bytes);
  }
  if (!on_gpu) return OkStatus();
  FOREBAY_ASSIGN(Stream* const stream, Stream::OfThisThread(on_gpu->device()));
  Status copied =
      CopyColumns(*stream, *on_gpu, target.on_gpu.value().Rows(first_row, on_gpu->rows()));
  copied.Update(stream->Synchronize());
  return copied;
}

}  // namespace forebay
