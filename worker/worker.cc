#include "worker/worker.h"

#include <unistd.h>

#include <array>
#include <future>
#include <thread>

#include "core/net/channel.h"
#include "core/util/text.h"
#include "core/wire/codec.h"
#include "worker/evaluate.h"
#include "worker/link.h"
#include "worker/supervisor.h"

namespace forebay {
namespace {

v1::Hello HelloFrom(const WorkerOptions& options) {
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  v1::Hello hello;
  hello.set_collector(options.collector);
  hello.set_identity(options.identity.empty() ? UniqueToken() : options.identity);
  hello.set_supervised(!options.identity.empty());
  hello.set_will_restart(options.will_restart);
  hello.set_replaced_if_lost(options.replaced_if_lost);
  hello.set_for_evaluation(options.for_evaluation);
  hello.set_host(Printable(host.data()));
  hello.set_pid(getpid());
  return hello;
}

StatusOr<v1::Ready> ReadyFrom(const Stepper& stepper) {
  v1::Ready ready;
  if (stepper.num_envs()) ready.set_num_envs(*stepper.num_envs());
  if (const std::optional<StepFrames>& frames = stepper.frames()) {
    FOREBAY_ASSIGN(const SchemaPtr schema, frames->WholeSchema());
    EncodeSchema(*schema, *ready.mutable_columns());
  }
  if (const std::optional<Batch>& on_gpu = stepper.on_gpu()) {
    ready.set_gpu(on_gpu->device().Uuid());
    ready.set_gpu_bytes(StepOutbox::GpuBytesFor(*on_gpu));
  }
  ready.set_resets_on_next_step(stepper.spec().resets_on_next_step ||
                                stepper.spec().lacks_final_observations);
  return ready;
}

}  // namespace

Status Worker::Run() {
  FOREBAY_TRY(CheckName("collector", options_.collector));
  if (!options_.env) return Invalid("a worker needs an env");
  const Wait wait = {options_.connect_timeout, [this] { return outbox_.failure().has_value(); }};
  const auto connected = options_.identity.empty()
                             ? Channel::Connect(options_.server, wait, options_.connection)
                             : ConnectThroughOutage(options_.server, wait, options_.connection);
  // Only Leave interrupts it.
  if (absl::IsCancelled(connected.status())) return OkStatus();
  FOREBAY_ASSIGN(const auto channel, connected);
  Status link_status;
  std::promise<void> stepping_ended;
  std::thread link([&, ended = stepping_ended.get_future()] {
    link_status = RunLink(*channel, HelloFrom(options_), outbox_);
    if (link_status.code() == kWorkerError) link_status.SetPayload(kDisplaced, {});
    if (options_.on_stuck &&
        ended.wait_for(std::chrono::seconds(3)) == std::future_status::timeout) {
      const std::string failure = outbox_.failure().value_or("");
      options_.on_stuck(failure.empty() ? link_status : Status(kWorkerError, failure));
    }
  });

  Status stepped;
  std::unique_ptr<Stepper> stepper;
  try {
    stepped = Step(stepper);
  } catch (const std::exception& error) {
    stepped = absl::UnknownError(error.what());
  }
  const std::string failure = stepped.ok() ? "" : Printable(MessageOf(stepped), "\n");
  outbox_.Close(stepped.ok() || !failure.empty() ? failure : "an error with no message");
  // Only now, so that an env that hangs or crashes as it closes does not hide why it failed.
  stepper.reset();
  stepping_ended.set_value();
  link.join();
  return stepped.ok() ? link_status : Error(kWorkerError, "{}", failure);
}

Status Worker::Step(std::unique_ptr<Stepper>& stepper) {
  // The env is made only now, since its seeds depend on the index.
  const std::optional<v1::Welcome> welcome = outbox_.AwaitWelcome();
  if (!welcome) return OkStatus();
  FOREBAY_ASSIGN(stepper, Stepper::Create({options_.env, options_.policy, options_.num_envs,
                                           options_.seed.value_or(FreshSeed()), welcome->index(),
                                           welcome->incarnation(), welcome->gpu()}));
  FOREBAY_ASSIGN(v1::Ready ready, ReadyFrom(*stepper));
  outbox_.SayReady(std::move(ready));

  std::optional<StepFrames> ring;
  while (const std::optional<StepOutbox::Job> job = outbox_.AwaitJob()) {
    if (job->abandon_episodes) stepper->AbandonEpisodes();
    if (job->weights != nullptr) FOREBAY_TRY(stepper->Load(*job->weights));
    if (job->evaluation) {
      const int64_t id = job->evaluation->id();
      FOREBAY_ASSIGN(
          std::optional<v1::EvaluationReport> report,
          Evaluate(*stepper, *job->evaluation, [&] { return outbox_.ContinueEvaluation(id); }));
      if (report) outbox_.FinishEvaluation(*std::move(report));
    } else {
      FOREBAY_ASSIGN(StepNote note, stepper->Advance(job->at_random));
      if (!ring) {
        FOREBAY_ASSIGN(ring, outbox_.MakeRing(stepper->frames().value()));
      }
      FOREBAY_TRY(stepper->Record(*ring, job->row));
      outbox_.FinishStep(std::move(note));
    }
  }
  return OkStatus();
}

}  // namespace forebay
