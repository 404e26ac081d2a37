// The methods of Table that read and overwrite stored frames.

#include "client/calls.h"
#include "client/receiver.h"
#include "client/table.h"
#include "client/update_sender.h"
#include "core/util/text.h"
#include "core/wire/codec.h"

namespace forebay {
namespace {

v1::GetFramesRequest ReadRequest(const std::string& table, const ReadOptions& options) {
  v1::GetFramesRequest request;
  request.set_table(table);
  request.mutable_columns()->Assign(options.columns.begin(), options.columns.end());
  request.set_uncast(options.uncast);
  return request;
}

StatusOr<v1::UpdateFramesRequest> UpdateRequest(const std::string& table,
                                                std::span<const int64_t> keys, const Batch& columns,
                                                const UpdateOptions& options) {
  if (columns.rows() != std::ssize(keys)) {
    return Invalid("table {}: there are {} keys and {} rows; nothing was written", Quote(table),
                   keys.size(), columns.rows());
  }
  FOREBAY_TRY(CheckFitsMessage(columns.rows(), columns.schema().row_bytes() + 10));
  FOREBAY_ASSIGN(const Batch on_host,
                 columns.To(columns.device().is_cuda() ? Device() : columns.device()));
  v1::UpdateFramesRequest request;
  request.set_table(table);
  request.mutable_keys()->Add(keys.begin(), keys.end());
  request.set_uncast(options.uncast);
  EncodeBatch(on_host, *request.mutable_columns());
  return request;
}

}  // namespace

StatusOr<v1::KeyRuns> Table::ListKeys(v1::ListKeysRequest request, const Wait& wait) const {
  FOREBAY_TRY(Settle(wait));
  request.set_table(name_);
  return Ask<v1::KeyRuns>(*channel_, "ListKeys", request, wait);
}

StatusOr<TableScan> Table::OpenScan(const v1::ListKeysRequest& listing,
                                    v1::GetFramesRequest::Kind kind, int64_t keys_at_once,
                                    const ReadOptions& options) const {
  FOREBAY_ASSIGN(const Device device, DeviceFor(options.device, std::nullopt));
  FOREBAY_ASSIGN(v1::KeyRuns keys, ListKeys(listing, options.wait));
  v1::GetFramesRequest request = ReadRequest(name_, options);
  request.set_kind(kind);
  request.set_links(options.columns.empty());
  return TableScan(receiver_, std::move(request), device, std::move(keys), keys_at_once);
}

StatusOr<TableScan> Table::Scan(int64_t batch_size, const ReadOptions& options,
                                std::optional<int64_t> newest) const {
  if (batch_size < 1) return Invalid("batch_size is {}; it must be at least 1", batch_size);
  v1::ListKeysRequest listing;
  if (newest) listing.set_newest(*newest);
  return OpenScan(listing, v1::GetFramesRequest::STORED, batch_size, options);
}

StatusOr<TableScan> Table::Episodes(const ReadOptions& options, bool partial) const {
  v1::ListKeysRequest listing;
  listing.set_kind(partial ? v1::ListKeysRequest::RUN_ENDS : v1::ListKeysRequest::EPISODE_ENDS);
  return OpenScan(listing, partial ? v1::GetFramesRequest::RUN : v1::GetFramesRequest::EPISODE, 1,
                  options);
}

StatusOr<Batch> Table::Get(std::span<const int64_t> keys, const ReadOptions& options,
                           const Shape& shape) const {
  FOREBAY_ASSIGN(const Device device, DeviceFor(options.device, std::nullopt));
  FOREBAY_TRY(Settle(options.wait));
  v1::GetFramesRequest request = ReadRequest(name_, options);
  request.mutable_keys()->Add(keys.begin(), keys.end());
  request.mutable_shape()->Add(shape.begin(), shape.end());
  return receiver_->GetFrames(request, {device}, options.wait);
}

StatusOr<int64_t> Table::Update(std::span<const int64_t> keys, const Batch& columns,
                                const UpdateOptions& options) const {
  FOREBAY_ASSIGN(v1::UpdateFramesRequest request, UpdateRequest(name_, keys, columns, options));
  FOREBAY_TRY(Settle(options.wait));
  return updates_->Apply(request, options.wait);
}

Status Table::SendUpdate(std::span<const int64_t> keys, const Batch& columns,
                         const UpdateOptions& options) const {
  FOREBAY_ASSIGN(v1::UpdateFramesRequest request, UpdateRequest(name_, keys, columns, options));
  return updates_->Send(std::move(request), options.wait);
}

}  // namespace forebay
