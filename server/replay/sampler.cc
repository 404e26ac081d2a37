#include "server/replay/sampler.h"

#include "core/codec.h"

namespace forebay::server {

StatusOr<std::unique_ptr<Sampler>> Sampler::Open(std::shared_ptr<Table> table, int64_t batch_size,
                                                 const v1::DrawOptions& options) {
  StatusOr<Query> query = Query::Create(batch_size, options, table->options());
  FOREBAY_TRY(table->Named(query.status()));
  return std::unique_ptr<Sampler>(new Sampler(std::move(table), *std::move(query)));
}

StatusOr<bool> Sampler::Admitted() {
  FOREBAY_TRY(table_->closed());
  FOREBAY_TRY(table_->TakeFeederError());
  if (Contents* const contents = table_->contents()) FOREBAY_TRY(table_->Named(Prepare(*contents)));
  if (table_->AdmitsSample(query_)) {
    StopWaiting();
    return true;
  }
  FOREBAY_TRY(table_->FeederBreakdown());
  if (!waiter_) {
    waiter_.emplace(table_->samplers());
    table_->AddWaiting(query_);
  }
  return false;
}

Status Sampler::Prepare(Contents& contents) {
  if (reader_ == nullptr) {
    FOREBAY_ASSIGN(Reader reader, Reader::Create(contents, query_, table_->casts()));
    FOREBAY_TRY(
        CheckFitsMessage(query_.batch_size * query_.length(), reader.schema()->row_bytes()));
    reader_ = std::make_unique<Reader>(std::move(reader));
  }
  FOREBAY_TRY(contents.links().Check(query_, contents.schema()));
  const std::optional<int64_t> length = query_.starts();
  return length ? contents.StartsFor(*length).status() : OkStatus();
}

void Sampler::StopWaiting() {
  if (waiter_) table_->RemoveWaiting(query_);
  waiter_.reset();
}

}  // namespace forebay::server
