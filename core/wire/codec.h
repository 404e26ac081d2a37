#pragma once

#include <memory>

#include "core/batch.h"
#include "forebay/v1/batch.pb.h"

namespace forebay {

// Protobuf cannot carry 2 GiB; this leaves room for names and shapes.
inline constexpr int64_t kMaxBatchBytes = (int64_t{2} << 30) - (int64_t{32} << 20);

// Batches of one stream.
inline constexpr int64_t kMaxPrefetch = 65536;

// Refuses `rows` rows of `row_bytes` that would not fit in a message.
Status CheckFitsMessage(int64_t rows, int64_t row_bytes);

template <typename T>
std::span<const T> SpanOf(const google::protobuf::RepeatedField<T>& field) {
  return {field.data(), static_cast<size_t>(field.size())};
}

using TensorList = google::protobuf::RepeatedPtrField<v1::Tensor>;

// A schema travels as tensors without data.
void EncodeSchema(const Schema& schema, TensorList& tensors);
StatusOr<SchemaPtr> DecodeSchema(const TensorList& tensors, const Shape& batch_shape = {});

// Appends a host batch's columns to `message`, and sets its shape.
void EncodeBatch(const Batch& batch, v1::Batch& message);
// The same without the data, for a batch on any device.
void EncodeOutline(const Batch& batch, v1::Batch& message);

// Checks a message from the network and returns a view of its bytes, which keeps `owner` alive.
// The columns are aligned only to their elements.
StatusOr<Batch> DecodeBatch(const v1::Batch& message, const std::shared_ptr<const void>& owner);

struct TensorBytes {
  Buffer data;
  int64_t size;
};

TensorBytes BytesIn(const v1::Tensor& tensor, const std::shared_ptr<const void>& owner);

// As DecodeBatch, for a message whose tensors' data is wherever `bytes_of` says.
StatusOr<Batch> DecodeBatchFrom(const v1::Batch& message, Place place,
                                const std::function<TensorBytes(const v1::Tensor&)>& bytes_of);

}  // namespace forebay
