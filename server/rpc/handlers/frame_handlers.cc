// The calls that read and overwrite stored frames by key.

#include "core/data/batch_ops.h"
#include "core/wire/codec.h"
#include "server/replay/reading.h"
#include "server/replay/updating.h"
#include "server/rpc/handlers/handlers.h"
#include "server/runtime/offload.h"

namespace forebay::server {
namespace {

// A call that names frames of a table, and may wait for memory.
template <typename Request, typename Response>
class FramesHandler : public WaitingHandler<Request, Response> {
 public:
  FramesHandler(Call& call, Catalog& catalog)
      : WaitingHandler<Request, Response>(call, catalog),
        borrower_(catalog.budget(), call.domain(), [this] { this->TrySoon(); }) {}

 protected:
  Table& table() const { return *table_; }
  Borrower& borrower() { return borrower_; }

 private:
  StatusOr<Signal*> Begin(Catalog& catalog) override {
    FOREBAY_ASSIGN(table_, catalog.FindTable(this->request()->table()));
    FOREBAY_TRY(table_->CheckKeys(SpanOf(this->request()->keys())));
    return &table_->changed();
  }

  std::shared_ptr<Table> table_;
  Borrower borrower_;
};

class GetFramesHandler final : public FramesHandler<v1::GetFramesRequest, v1::Batch> {
 public:
  using FramesHandler::FramesHandler;

 private:
  StatusOr<bool> Attempt(v1::Batch& response) override {
    FOREBAY_TRY(table().closed());
    ResponseBuffer response_buffer(catalog().leases(), request()->sharing(), answer().zero_copy,
                                   now());
    StatusOr<std::optional<Reader::Batches>> read =
        ReadFrames(table(), *request(), borrower(), &response_buffer);
    FOREBAY_TRY(table().Named(read.status()));
    if (!read->has_value()) return false;
    answer().filled = (*read)->filled;
    response_buffer.Send(std::move((*read)->batches), [&]() -> v1::Batch& { return response; });
    return true;
  }

  Status Timeout() override { return table().Named(Borrower::Timeout()); }
};

// Waits in turn for memory, for the casts outside the domain, and for a checkpoint that holds
// writes.
class UpdateFramesHandler final : public FramesHandler<v1::UpdateFramesRequest, v1::FrameCount> {
 public:
  UpdateFramesHandler(Call& call, Catalog& catalog)
      : FramesHandler(call, catalog), offload_(call.domain()) {}

 private:
  StatusOr<bool> Attempt(v1::FrameCount& response) override {
    // Each time, since the first copy of the request may be waiting too.
    FOREBAY_ASSIGN(const bool repeated, catalog().dedup_cache().Repeat(request()->id(), response));
    if (repeated) return true;
    FOREBAY_TRY(table().closed());
    if (loan_ == nullptr) FOREBAY_TRY(Refusal(BorrowAndPrepare()));
    if (!values_) return false;
    FOREBAY_TRY(Refusal(values_->status()));
    if (table().admission().HeldByCheckpoint()) return false;
    FOREBAY_ASSIGN(const int64_t count,
                   table().Update(SpanOf(request()->keys()), KeepingAlive(**values_, loan_)));
    response.set_count(count);
    catalog().dedup_cache().Keep(request()->id(), response);
    return true;
  }

  Status BorrowAndPrepare() {
    FOREBAY_ASSIGN(PrepareUpdate prepare, CheckUpdate(table(), request()));
    // The request, a copy that is cast or pinned, and the plan.
    double bytes =
        2 * static_cast<double>(request()->ByteSizeLong()) + 32.0 * request()->keys_size();
    for (const v1::Tensor& tensor : request()->columns().columns())
      bytes += static_cast<double>(tensor.data().size()) * table().casts()->InwardGrowth(tensor);
    FOREBAY_ASSIGN(loan_, borrower().Borrow("the update", bytes, /*holds_memory=*/true));
    if (loan_ == nullptr) return OkStatus();
    offload_.Start(
        static_cast<int64_t>(bytes / 2), [prepare, loan = loan_] { return prepare(); },
        [this](StatusOr<Batch> values) {
          values_ = std::move(values);
          TrySoon();
        });
    return OkStatus();
  }

  Status Refusal(const Status& why) const {
    return why.ok() ? why : table().Named(NothingWritten(why));
  }

  bool MayTimeOut() const override { return loan_ == nullptr || values_.has_value(); }
  Status Timeout() override {
    return loan_ == nullptr ? Refusal(Borrower::Timeout()) : table().admission().WriteTimeout();
  }

  MemoryBudget::LoanPtr loan_;
  std::optional<StatusOr<Batch>> values_;
  Offload offload_;
};

}  // namespace

void AddFrameHandlers(Catalog& catalog, Handlers& handlers) {
  handlers["ListKeys"] = Immediate<v1::ListKeysRequest, v1::KeyRuns>(
      RouteByName<v1::ListKeysRequest>(catalog),
      [&catalog](const auto& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto table, catalog.FindTable(request.table()));
        FOREBAY_TRY(table->closed());
        return table->Named(ListKeys(*table, request, response));
      });
  handlers["GetFrames"] =
      MethodOf<GetFramesHandler>(catalog, RouteByName<v1::GetFramesRequest>(catalog));
  handlers["UpdateFrames"] =
      MethodOf<UpdateFramesHandler>(catalog, RouteByName<v1::UpdateFramesRequest>(catalog));
}

}  // namespace forebay::server
