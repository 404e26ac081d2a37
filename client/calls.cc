#include "client/calls.h"

#include "core/util/random.h"
#include "core/util/text.h"

namespace forebay {
namespace {

// A thread has more than one only if a signal handler makes a call within another. Objects with
// static lifetime may call after the thread's own are destroyed, and then get a new sender each.
struct IdleSenders {
  ~IdleSenders() { gone = true; }

  static inline thread_local bool gone = false;
  std::vector<std::unique_ptr<v1::RequestId>> ids;
};
thread_local IdleSenders idle_senders;

}  // namespace

const v1::RequestId& HeldId::Take() {
  if (IdleSenders::gone || idle_senders.ids.empty()) {
    id_ = std::make_unique<v1::RequestId>();
    id_->set_sender(UniqueToken());
  } else {
    id_ = std::move(idle_senders.ids.back());
    idle_senders.ids.pop_back();
  }
  id_->set_number(id_->number() + 1);
  return *id_;
}

HeldId::~HeldId() {
  if (id_ != nullptr && !IdleSenders::gone) idle_senders.ids.push_back(std::move(id_));
}

StatusOr<std::unique_ptr<ClientStream>> OpenAndAsk(Channel& channel, const char* method,
                                                   const google::protobuf::Message& request,
                                                   google::protobuf::Message& response,
                                                   const Wait& wait) {
  FOREBAY_ASSIGN(std::unique_ptr<ClientStream> call, channel.Open(method));
  bool asked = false;
  ClientStream::Event event = ClientStream::Event::kOther;
  const Status answered = wait.PlusAnswerTime().Until("an answer", [&](Time until) {
    if (call->CanWrite() && !std::exchange(asked, true)) call->Write(request);
    event = call->Poll(response, until);
    return event != ClientStream::Event::kOther;
  });
  if (absl::IsDeadlineExceeded(answered))
    return absl::UnavailableError("the daemon is unavailable: it did not answer in time");
  FOREBAY_TRY(answered);
  if (event != ClientStream::Event::kEnded) return call;
  FOREBAY_TRY(call->status());
  return Error(StatusCode::kInternal, "the daemon ended {} without an answer", method);
}

v1::SampleRequest SampleRequestFor(std::string table, int64_t batch_size,
                                   const v1::DrawOptions& options) {
  v1::SampleRequest request;
  request.set_table(std::move(table));
  request.set_batch_size(batch_size);
  *request.mutable_options() = options;
  return request;
}

v1::SampleRequest ProbeFor(v1::SampleRequest sample) {
  sample.set_probe(true);
  sample.clear_hold_seconds();
  return sample;
}

StatusOr<v1::TableStatus> AskForTable(Channel& channel, const std::string& name, const Wait& wait) {
  FOREBAY_TRY(CheckName("table", name));
  v1::TableName request;
  request.set_table(name);
  return Ask<v1::TableStatus>(channel, "GetTable", request, wait);
}

StatusOr<v1::CollectorStatus> AskForCollector(Channel& channel, const std::string& name,
                                              const Wait& wait) {
  FOREBAY_TRY(CheckName("collector", name));
  v1::CollectorName request;
  request.set_collector(name);
  return Ask<v1::CollectorStatus>(channel, "GetCollector", request, wait);
}

}  // namespace forebay
