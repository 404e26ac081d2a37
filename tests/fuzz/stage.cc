#include "tests/fuzz/stage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/wire/codec.h"
#include "server/checkpoint/collector_codec.h"
#include "server/checkpoint/restore.h"
#include "server/checkpoint/save.h"
#include "server/checkpoint/table_codec.h"
#include "tests/support/splices.h"

namespace forebay::fuzz {

void Require(bool holds, std::string_view what) {
  if (!holds) throw std::logic_error(std::string(what));
}

void Require(const Status& status, std::string_view what) {
  if (!status.ok()) throw std::logic_error(fmt::format("{}: {}", what, status.ToString()));
}

server::File FileInMemory(std::string_view content) {
  const int fd = memfd_create("fuzz", 0);
  StatusOr<server::File> file = server::File::Open(fmt::format("/proc/self/fd/{}", fd), O_RDWR);
  close(fd);
  Require(file.status(), "no file");
  Require(file->Write(0, content), "no file");
  return *std::move(file);
}

std::string BytesOf(const server::File& file) {
  std::string bytes(file.Size().value_or(0), 0);
  Require(file.Read(0, bytes).status(), "no file");
  return bytes;
}

// Both ends of one call.
class Stage::Client final : public server::Call {
 public:
  Client(Stage& stage, std::string verb) : stage_(stage), verb_(std::move(verb)) {
    handler_ = stage.handlers_.at(verb_).make_handler(*this);
  }
  ~Client() override {
    finished_ = true;
    handler_.reset();
  }

  bool Takes(const std::string& verb) const {
    return verb == verb_ &&
           (verb == "Work" || verb == "Write" || verb == "StreamSamples" || verb == "JoinRanks");
  }
  void Request(std::shared_ptr<Message> request) {
    const auto* const sample = dynamic_cast<v1::SampleRequest*>(request.get());
    wants_outline_ = sample != nullptr && sample->outline();
    handler_->OnRequest(std::move(request));
  }
  void ToggleReading() { reading_ = !reading_; }

  // Returns whether there was anything to read.
  bool Read() {
    if (finished_ || !reading_ || !std::exchange(unread_, false)) return false;
    handler_->OnSent();
    return true;
  }

  server::Domain& domain() override { return *stage_.catalog_.domain(); }
  int unsent() const override { return unread_ ? INT32_MAX : 0; }
  void PauseReads(bool paused) override { paused_ = paused; }
  bool paused() const { return paused_; }
  bool finished() const override { return finished_; }

  void Send(server::Answer answer) override {
    if (finished_) return;
    const std::unique_ptr<Message>& response = answer.message;
    answer.zero_copy.CopySmallColumns();
    unread_ = true;
    Require(response->ParseFromString(Joined(answer.zero_copy.Splice(*response))),
            "an answer does not parse");
    if (const auto* const lease = dynamic_cast<v1::LeaseResponse*>(response.get())) {
      stage_.lease_ = lease->lease();
    }
    ForEachMessage(*response, [this](Message& part) {
      const auto* const batch = dynamic_cast<v1::Batch*>(&part);
      if (batch == nullptr || batch->columns().empty() || batch->sharing().has_block()) return;
      const Shape shape(batch->shape().begin(), batch->shape().end());
      Require(wants_outline_ ? DecodeSchema(batch->columns(), shape).status()
                             : DecodeBatch(*batch, nullptr).status(),
              "an answer has a malformed batch");
    });
  }

  void Finish(const Status& status) override {
    if (std::exchange(finished_, true) || status.ok()) return;
    Require(!absl::IsInternal(status) && !status.message().empty(), status.ToString());
    if (std::getenv("FOREBAY_FUZZ_ERRORS") != nullptr)
      fmt::print("{}: {}\n", verb_, status.ToString());
    ++stage_.errors_;
  }

 private:
  Stage& stage_;
  const std::string verb_;
  bool finished_ = false;
  bool reading_ = true;
  bool unread_ = false;
  bool paused_ = false;
  bool wants_outline_ = false;
  std::unique_ptr<server::Handler> handler_;
};

Stage::Stage()
    : catalog_(scheduler_,
               {.memory = 32 << 20, .shared_memory = 32 << 20, .tables = 8, .collectors = 8}),
      handlers_(server::AllHandlers(
          catalog_, nullptr,
          [this](v1::ServerStatus& status, bool /*brief*/) { catalog_.Describe(status); })) {}

Stage::~Stage() = default;

void Stage::Play(const Script& script) {
  for (size_t next = 0; next < script.size();) {
    const Step& step = script[next++];
    if (step.verb == "save") {
      const size_t end = std::min(script.size(), next + step.number);
      changed_since_checkpoint_ = false;
      checkpoint_ = Save([&] {
        if (next < end) Do(script[next++]);
      });
    } else if (step.verb != "restart") {
      Do(step);
    } else if (checkpoint_) {
      Require(Restore(*checkpoint_, std::exchange(changed_since_checkpoint_, true)),
              "a checkpoint does not restore");
    }
  }
}

server::File Stage::Save(const std::function<void()>& between) {
  server::File file = FileInMemory();
  const auto after_turn = [&](Duration /*held*/) {
    Settle();
    between();
  };
  // So small that writers wait.
  Require(SaveCheckpoint(catalog_, {.after_turn = after_turn, .buffer_bytes = 1024}, file).status(),
          "a checkpoint fails");
  return file;
}

Status Stage::Restore(const server::File& checkpoint, bool crashed, bool with_reservations) {
  calls_.clear();
  v1::Reservations reservations;
  catalog_.id_allocator().Save(reservations);
  catalog_.Clear();
  const server::RestoreOptions options = {{}, crashed, with_reservations ? &reservations : nullptr};
  FOREBAY_TRY(RestoreCheckpoint(checkpoint, options, catalog_).status());
  Settle();
  return OkStatus();
}

void Stage::Do(const Step& step) {
  changed_since_checkpoint_ = true;
  if (step.request != nullptr) Send(step);
  if (step.verb == "hangup") calls_.erase(step.number);
  if (step.verb == "hold" && calls_.contains(step.number)) calls_[step.number]->ToggleReading();
  if (step.verb == "wait") scheduler_.SetTime(scheduler_.now() + FromSeconds(step.number / 100.0));
  Settle();
}

void Stage::Send(const Step& step) {
  // OpenMailbox is a transport of its own, with a thread, and leads to these same handlers.
  if (!handlers_.contains(step.verb)) return;
  std::shared_ptr<Message> request(step.request->New());
  request->CopyFrom(*step.request);
  Expand(*request);
  FillInNames(*request);
  std::unique_ptr<Client>& call = calls_[step.number];
  if (call == nullptr || !call->Takes(step.verb)) call = std::make_unique<Client>(*this, step.verb);
  if (!call->paused()) call->Request(std::move(request));
}

// Keys begin at a random point, so a script gives its frames' numbers in their place.
template <typename Request>
void FillInKeys(const server::Catalog& catalog, Message& message) {
  auto* const request = dynamic_cast<Request*>(&message);
  if (request == nullptr) return;
  const auto table = catalog.FindTable(request->table());
  v1::SavedTable saved;
  if (table.ok()) server::TableCodec::Save(**table, saved);
  if (saved.keys().bounds().empty()) return;
  for (int64_t& key : *request->mutable_keys()) {
    if (key >= 0 && key <= INT32_MAX) key += saved.keys().bounds(0);
  }
}

void Stage::FillInNames(Message& request) {
  FillInKeys<v1::UpdatePrioritiesRequest>(catalog_, request);
  FillInKeys<v1::DeleteFramesRequest>(catalog_, request);
  FillInKeys<v1::GetFramesRequest>(catalog_, request);
  FillInKeys<v1::UpdateFramesRequest>(catalog_, request);
  ForEachMessage(request, [&](Message& part) {
    if (auto* const sharing = dynamic_cast<v1::Sharing*>(&part)) {
      if (sharing->lease() == "?") sharing->set_lease(lease_);
    }
    if (auto* const read = dynamic_cast<v1::ReadBlockRequest*>(&part)) {
      if (read->lease() == "?") read->set_lease(lease_);
    }
    auto* const hello = dynamic_cast<v1::Hello*>(&part);
    if (hello == nullptr || hello->rejoin().session() != "?") return;
    const auto collector = catalog_.FindCollector(hello->collector());
    v1::SavedCollector saved;
    server::Attachments attachments;
    if (!collector.ok() || !server::CollectorCodec::Save(**collector, saved, attachments).ok())
      return;
    if (const int index = hello->rejoin().index(); index >= 0 && index < saved.workers_size()) {
      hello->mutable_rejoin()->set_session(saved.workers(index).session().name());
    }
  });
}

void Stage::Settle() {
  // A stream with a deep prefetch would go on for long.
  for (int turns = 0, busy = 1; busy != 0 && turns < 6; ++turns) {
    scheduler_.RunDue();
    busy = static_cast<int>(
        std::erase_if(calls_, [](const auto& call) { return call.second->finished(); }));
    for (const auto& [number, call] : calls_) busy += call->Read() ? 1 : 0;
  }
}

}  // namespace forebay::fuzz
