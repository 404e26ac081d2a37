#include "tests/support/collector_rig.h"

#include "core/wire/codec.h"
#include "tests/support/checkpoints.h"
#include "tests/support/table_rig.h"

namespace forebay::server {

Rig::FakeWorker::FakeWorker(Rig& rig, std::optional<int> num_envs, const v1::Hello& hello)
    : rig_(rig), serial_(std::ssize(rig.workers)), num_envs_(num_envs), hello_(hello) {
  worker_ = Must(rig.collector->Join(hello, *this));
  index_ = worker_->index;
  incarnation_ = worker_->incarnation;
  hello_.mutable_rejoin()->set_index(index_);
  hello_.mutable_rejoin()->set_session(worker_->session.name);
  rig.scheduler.RunDue();
}

StatusOr<bool> Rig::FakeWorker::Rejoin() {
  hello_.set_attempt(hello_.attempt() + 1);
  FOREBAY_ASSIGN(Worker* const worker, rig_.collector->Join(hello_, *this));
  worker_ = worker;
  const bool goes_on = worker->session.name == hello_.rejoin().session();
  hello_.mutable_rejoin()->set_session(worker->session.name);
  sent_ = worker->session.steps_received;
  SendReady(ReadyMessage());
  return goes_on;
}

Batch Rig::FakeWorker::Frames(int64_t steps) const {
  const int64_t envs = num_envs_.value_or(1);
  const std::vector<Column> columns = {{"tag", DType::kInt64, {3}},
                                       *column::Fixed(column::kReward),
                                       *column::Fixed(column::kTerminated),
                                       *column::Fixed(column::kTruncated)};
  Batch frames = Must(Batch::Allocate(Must(Schema::Create(columns)), {steps, envs}));
  for (int64_t row = 0; row < frames.rows(); ++row) {
    const int64_t env = row % envs;
    const int64_t step = sent_ + row / envs;
    std::copy_n(std::array{serial_, env, step}.begin(), 3, frames.data<int64_t>("tag") + 3 * row);
    const bool ends = (step + 1) % (3 + env) == 0;
    frames.data<float>(column::kReward)[row] = 1;
    frames.data<bool>(column::kTerminated)[row] = ends && env % 2 == 0;
    frames.data<bool>(column::kTruncated)[row] = ends && env % 2 == 1;
  }
  return frames;
}

v1::Ready Rig::FakeWorker::ReadyMessage() const {
  v1::Ready ready;
  if (num_envs_) ready.set_num_envs(*num_envs_);
  EncodeSchema(Frames(0).schema(), *ready.mutable_columns());
  return ready;
}

void Rig::FakeWorker::SendReady(const v1::Ready& ready) {
  rig_.collector->OnReady(*worker_, ready);
  rig_.scheduler.RunDue();
}

v1::Progress Rig::FakeWorker::Steps(int64_t steps) {
  v1::Progress progress;
  if (steps == 0) return progress;
  v1::Chunk& chunk = *progress.add_chunks();
  EncodeBatch(Frames(steps), *chunk.mutable_frames());
  const int64_t version = orders_.weights == nullptr ? 0 : orders_.weights->version;
  for (int64_t i = 0; i < steps; ++i)
    chunk.add_policy_versions(sent_++ < orders_.random_limit ? -1 : version);
  return progress;
}

void Rig::FakeWorker::Send(const v1::Progress& progress) {
  const auto owned = std::make_shared<v1::Progress>(progress);
  const StatusOr<ChunkDecoder> decoder = rig_.collector->DecoderFor(*worker_);
  rig_.collector->OnProgress(*worker_, *owned,
                             decoder.ok() ? decoder->Decode(*owned, owned) : decoder.status());
  rig_.scheduler.RunDue();
}

void Rig::FakeWorker::AnswerStop(int64_t steps) {
  v1::Progress progress = Steps(steps);
  progress.set_stop_answered(orders_.stop);
  Send(progress);
}

void Rig::FakeWorker::SayGoodbye(const std::string& failure) {
  v1::Goodbye goodbye;
  goodbye.set_failure(failure);
  rig_.collector->OnGoodbye(*worker_, goodbye);
  rig_.scheduler.RunDue();
}

void Rig::FakeWorker::LoseConnection() {
  rig_.collector->OnConnectionLost(*worker_);
  rig_.scheduler.RunDue();
}

void Rig::FakeWorker::Dismiss(const Status& reason) {
  worker_ = nullptr;
  orders_ = {};
  dismissal_ = reason;
}

Table& Rig::AddTable(const std::string& name, const std::string& options) {
  return WithKeysFromZero(*Must(catalog.CreateTable(name, Proto<v1::TableOptions>(options))));
}

void Rig::Start(const std::string& options) {
  collector = Must(catalog.CreateCollector("train", Proto<v1::CollectorOptions>(options))).get();
}

Rig::FakeWorker& Rig::Join(std::optional<int> num_envs, const std::string& hello) {
  return workers.emplace_back(*this, num_envs, Proto<v1::Hello>(hello));
}

Rig::FakeWorker& Rig::AddWorker(std::optional<int> num_envs, const std::string& hello) {
  FakeWorker& worker = Join(num_envs, hello);
  if (worker.connected()) worker.SendReady(worker.ReadyMessage());
  return worker;
}

void Rig::AddWorkers(int count, std::optional<int> num_envs) {
  for (int i = 0; i < count; ++i) AddWorker(num_envs);
}

void Rig::Restart(const std::function<void()>& after) {
  Must(catalog.id_allocator().StoreWith([](const auto&) { return OkStatus(); }));
  const auto stop = [this] {
    collector->Suspend();
    for (FakeWorker& worker : workers) {
      if (worker.connected()) worker.LoseConnection();
    }
  };
  if (!after) stop();
  const File checkpoint = CheckpointOf(catalog);
  if (after) after();
  stop();
  RestoreInto(catalog, checkpoint, /*crashed=*/after != nullptr);
  collector = Must(catalog.FindCollector("train")).get();
  scheduler.RunDue();
}

StatusOr<std::optional<Batch>> Rig::TryNext() {
  StatusOr<std::optional<Batch>> batch = collector->Next("", 0);
  scheduler.RunDue();
  return batch;
}

void Rig::Pass(double seconds) {
  const Time end = scheduler.now() + FromSeconds(seconds);
  do {
    scheduler.SetTime(std::min(end, scheduler.NextDeadline()));
    scheduler.RunDue();
  } while (scheduler.now() < end);
}

v1::CollectorStatus Rig::Describe() const {
  v1::CollectorStatus status;
  collector->Describe(status);
  return status;
}

std::vector<std::string> Rig::States() const {
  std::vector<std::string> states;
  const v1::CollectorStatus status = Describe();
  for (const v1::WorkerStatus& worker : status.workers()) states.push_back(worker.state());
  return states;
}

std::string Rig::LastWarning() const {
  const RecentLog<v1::Warning>& warnings = collector->warnings();
  return warnings.end() == 0 ? "" : warnings.at(warnings.end() - 1).message();
}

}  // namespace forebay::server
