#pragma once

#include <deque>

#include "core/wire/codec.h"
#include "server/rpc/handlers/handlers.h"
#include "tests/support/splices.h"
#include "tests/support/testing.h"

namespace forebay::server {

// One call of the daemon's handlers, with no gRPC. Every answer leaves at once. Destroying it is a
// lost connection.
template <typename Response>
class FakeCall final : public Call {
 public:
  FakeCall(Catalog& catalog, const char* method, const Message& request)
      : domain_(*catalog.domain()),
        scheduler_(domain_.scheduler()),
        handlers_(
            AllHandlers(catalog, nullptr, [](v1::ServerStatus& /*status*/, bool /*brief*/) {})),
        sent_(scheduler_, [this] { OnSent(); }) {
    handler_ = handlers_.at(method).make_handler(*this);
    Write(request);
  }
  ~FakeCall() override {
    status_ = absl::CancelledError();
    handler_.reset();
    scheduler_.RunDue();
  }
  FakeCall(const FakeCall&) = delete;
  FakeCall& operator=(const FakeCall&) = delete;

  void Write(const Message& request) {
    if (finished()) return;
    std::shared_ptr<Message> copy(request.New());
    copy->CopyFrom(request);
    handler_->OnRequest(std::move(copy));
    scheduler_.RunDue();
  }

  // Not yet read by the test.
  std::deque<Response>& answers() { return answers_; }
  const Status& status() const { return status_.value(); }

  Domain& domain() override { return domain_; }
  int unsent() const override { return finished() ? INT32_MAX : 0; }
  void PauseReads(bool /*paused*/) override {}
  bool finished() const override { return status_.has_value(); }
  void Send(Answer answer) override {
    answer.zero_copy.CopySmallColumns();
    EXPECT_TRUE(
        answers_.emplace_back().ParseFromString(Joined(answer.zero_copy.Splice(*answer.message))));
    sent_.RunSoon();
  }
  void Finish(const Status& status) override {
    if (!finished()) status_ = status;
    sent_.RunSoon();
  }

 private:
  void OnSent() { finished() ? handler_.reset() : handler_->OnSent(); }

  Domain& domain_;
  Scheduler& scheduler_;
  const Handlers handlers_;
  std::deque<Response> answers_;
  std::optional<Status> status_;
  Task sent_;
  std::unique_ptr<Handler> handler_;
};

// A call that does not wait.
template <typename Response>
Response AnswerTo(Catalog& catalog, const char* method, const Message& request) {
  FakeCall<Response> call(catalog, method, request);
  Must(call.status());
  return call.answers().at(0);
}

// A well-behaved client of StreamSamples that reports each batch as it uses it.
class FakeStream {
 public:
  // `opening` is a StreamSamplesRequest in protobuf's text format.
  FakeStream(Catalog& catalog, const std::string& opening)
      : call_(catalog, "StreamSamples",
              Proto<v1::StreamSamplesRequest>(opening + " can_discard: true")) {}

  struct Taken {
    Batch batch;
    v1::RequestId hold;
  };

  // Empty if no batch has come.
  std::optional<Taken> Take(bool waited = false) {
    Read();
    if (stale_) Discard();
    if (ready_.empty()) return std::nullopt;
    Taken taken = std::move(ready_.front());
    ready_.pop_front();
    report_.set_consumed(report_.consumed() + 1);
    report_.set_waited(waited);
    call_.Write(report_);
    return taken;
  }

  void Discard() {
    ready_.clear();
    stale_ = false;
    report_.set_discards(report_.discards() + 1);
    call_.Write(report_);
    Read();
  }

  // Batches that have come and are unused.
  int64_t ahead() {
    Read();
    return std::ssize(ready_);
  }
  bool ended() const { return call_.finished(); }

 private:
  void Read() {
    for (v1::StreamSamplesResponse& answer : std::exchange(call_.answers(), {})) {
      if (answer.discards() != report_.discards()) continue;
      stale_ = stale_ || answer.stale();
      const auto owner = std::make_shared<v1::StreamSamplesResponse>(std::move(answer));
      for (const v1::Batch& batch : owner->batches())
        ready_.push_back({Must(DecodeBatch(batch, owner)), owner->hold()});
    }
  }

  FakeCall<v1::StreamSamplesResponse> call_;
  v1::StreamSamplesRequest report_;
  std::deque<Taken> ready_;
  bool stale_ = false;
};

}  // namespace forebay::server
