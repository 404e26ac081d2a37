#include "core/wire/codec.h"

#include <algorithm>
#include <bit>

#include "core/data/columns.h"
#include "core/util/text.h"

namespace forebay {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are sent as they lie in memory");
static_assert(static_cast<int>(DType::kFloat64) == v1::DTYPE_FLOAT64);

v1::Tensor& AddTensor(const Column& column, const Shape& batch_shape, TensorList& tensors) {
  v1::Tensor& tensor = *tensors.Add();
  tensor.set_name(column.name);
  tensor.set_dtype(static_cast<v1::DType>(column.dtype));
  tensor.mutable_shape()->Add(batch_shape.begin(),
                              column.per_slice ? batch_shape.begin() + 1 : batch_shape.end());
  tensor.mutable_shape()->Add(column.shape.begin(), column.shape.end());
  return tensor;
}

StatusOr<SchemaPtr> DecodeColumns(const TensorList& tensors, const Shape& batch_shape) {
  std::vector<Column> columns;
  columns.reserve(tensors.size());
  for (const v1::Tensor& tensor : tensors) {
    const auto [in_batch, frame_axes] = std::mismatch(batch_shape.begin(), batch_shape.end(),
                                                      tensor.shape().begin(), tensor.shape().end());
    const bool per_slice = in_batch != batch_shape.end();
    if (per_slice) {
      const Shape shape(tensor.shape().begin(), tensor.shape().end());
      if (!column::IsPerSlice(tensor.name(), shape, batch_shape)) {
        return Invalid("column {} has the shape {}, which does not begin with the batch's {}",
                       Quote(tensor.name()), ShapeText(shape), ShapeText(batch_shape));
      }
    }
    columns.push_back({tensor.name(), static_cast<DType>(tensor.dtype()),
                       Shape(frame_axes, tensor.shape().end()), per_slice});
  }
  return Schema::Create(std::move(columns));
}

Status CheckData(const v1::Tensor& tensor, const TensorBytes& bytes, const Column& column,
                 int64_t rows) {
  const double needed = static_cast<double>(rows) * static_cast<double>(column.bytes());
  if (static_cast<double>(bytes.size) != needed) {
    return Invalid("column {} has {} bytes, but {}{} takes {:.0f}", Quote(column.name), bytes.size,
                   NameOf(column.dtype), ShapeText({tensor.shape().begin(), tensor.shape().end()}),
                   needed);
  }
  if (column.dtype == DType::kBool) {
    unsigned char seen = 0;
    for (const std::byte byte : std::span(bytes.data.get(), bytes.size))
      seen |= static_cast<unsigned char>(byte);
    if (seen > 1) return Invalid("column {} is bool but has a byte above 1", Quote(column.name));
  }
  return OkStatus();
}

}  // namespace

Status CheckFitsMessage(int64_t rows, int64_t row_bytes) {
  const double bytes = static_cast<double>(rows) * static_cast<double>(row_bytes);
  if (bytes <= kMaxBatchBytes) return OkStatus();
  return Error(StatusCode::kResourceExhausted,
               "{} frames take {}, and one message holds at most {}; use smaller batches", rows,
               FormatBytes(bytes), FormatBytes(kMaxBatchBytes));
}

void EncodeSchema(const Schema& schema, TensorList& tensors) {
  for (const Column& column : schema.columns()) AddTensor(column, {}, tensors);
}

StatusOr<SchemaPtr> DecodeSchema(const TensorList& tensors, const Shape& batch_shape) {
  return DecodeColumns(tensors, batch_shape);
}

void EncodeOutline(const Batch& batch, v1::Batch& message) {
  message.mutable_shape()->Assign(batch.shape().begin(), batch.shape().end());
  for (const Column& column : batch.schema().columns())
    AddTensor(column, batch.shape(), *message.mutable_columns());
}

void EncodeBatch(const Batch& batch, v1::Batch& message) {
  const int first = message.columns_size();
  EncodeOutline(batch, message);
  for (int i = 0; i < static_cast<int>(batch.schema().size()); ++i) {
    message.mutable_columns(first + i)->mutable_data()->assign(
        reinterpret_cast<const char*>(batch.data(i)), batch.bytes(i));
  }
}

StatusOr<Batch> DecodeBatch(const v1::Batch& message, const std::shared_ptr<const void>& owner) {
  return DecodeBatchFrom(message, {},
                         [&owner](const v1::Tensor& tensor) { return BytesIn(tensor, owner); });
}

TensorBytes BytesIn(const v1::Tensor& tensor, const std::shared_ptr<const void>& owner) {
  auto* data = reinterpret_cast<std::byte*>(const_cast<char*>(tensor.data().data()));
  return {Buffer(owner, data), std::ssize(tensor.data())};
}

StatusOr<Batch> DecodeBatchFrom(const v1::Batch& message, Place place,
                                const std::function<TensorBytes(const v1::Tensor&)>& bytes_of) {
  Shape shape(message.shape().begin(), message.shape().end());
  FOREBAY_ASSIGN(const int64_t rows, CountElements(shape));
  FOREBAY_ASSIGN(SchemaPtr schema, DecodeColumns(message.columns(), shape));
  std::vector<Buffer> columns(schema->size());
  for (const v1::Tensor& tensor : message.columns()) {
    const size_t index = *schema->Find(tensor.name());
    TensorBytes bytes = bytes_of(tensor);
    FOREBAY_TRY(CheckData(tensor, bytes, (*schema)[index], (*schema)[index].CountIn(shape, rows)));
    columns[index] = std::move(bytes.data);
  }
  return Batch(std::move(schema), std::move(shape), std::move(columns), place);
}

}  // namespace forebay
