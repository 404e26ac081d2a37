#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/util/mutex.h"
#include "core/wire/image_codec.h"
#include "forebay/v1/worker.pb.h"
#include "worker/policy.h"
#include "worker/step_note.h"

namespace forebay {

// How the columns that are on a GPU reach the daemon. Only the link thread uses it.
class GpuRoute {
 public:
  virtual ~GpuRoute() = default;
  // False while the daemon has yet to say where the next message's are to go.
  virtual bool ready() const = 0;
  // Takes those of one message's chunks. False if they must go through the host after all.
  virtual bool Carry(std::span<const Batch> parts) = 0;
};

// Where a worker's two threads meet. The stepping thread writes steps into a ring, and the
// link thread takes them from it. So finished steps can be sent while the env is stuck in the next
// one, and a link that falls behind stops the stepping. Thread-safe.
class StepOutbox {
 public:
  // Called, with the lock held, when the link has something to do sooner than it was last told.
  // Null once the link has gone.
  void SetWakeLink(std::function<void()> wake);

  // Any thread: stepping ends, and the link says goodbye after the finished steps. `failure` is
  // empty for a worker that leaves on purpose. Only the first call counts.
  void Close(std::string failure);

  // The stepping thread.

  // Empty if the outbox was closed first.
  std::optional<v1::Welcome> AwaitWelcome();
  void SayReady(v1::Ready ready);
  // Of shape [steps, envs], for steps like `step`. Call it once, before the first FinishStep.
  StatusOr<StepFrames> MakeRing(const StepFrames& step);
  // Enough for the columns on the GPU of any message, given those of one step.
  static int64_t GpuBytesFor(const Batch& step);

  struct Job {
    // Null unless they are new.
    std::shared_ptr<const PolicyWeights> weights;
    // Set for an evaluation. Otherwise one step is to be written to this row of the ring.
    std::optional<v1::EvaluationOrder> evaluation;
    int64_t row = 0;
    bool at_random = false;
    // The episodes under way have lost steps.
    bool abandon_episodes = false;
  };
  // Blocks until there is credit and room, or an evaluation. Empty once closed.
  std::optional<Job> AwaitJob();
  void FinishStep(StepNote note);
  // Notes an evaluation's progress, and returns whether it is still wanted.
  bool ContinueEvaluation(int64_t id);
  void FinishEvaluation(v1::EvaluationReport report);

  // The link thread.

  // For a new session. The steps of an earlier one are dropped, the one in progress too.
  void OnWelcome(const v1::Welcome& welcome);
  // Takes back all orders, which the next connection gives anew.
  void OnConnectionLost();
  // Keeps `orders` alive if it brings tensors.
  Status OnOrders(const std::shared_ptr<const v1::Orders>& orders, Time now);
  // The next message if one is due. Otherwise sets when to ask again.
  std::optional<v1::WorkRequest> TakeMessage(Time now, Time& ask_again, GpuRoute* route = nullptr);
  // Empty until it is closed; then what Close was given.
  std::optional<std::string> failure();

 private:
  int64_t RingSteps() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return static_cast<int64_t>(notes_.size());
  }
  bool Urgent() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeLinkIfNeeded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the rows of each chunk that it adds, which are left for the caller to encode.
  std::vector<StepFrames> DescribeProgress(v1::Progress& progress)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Status Encode(const std::vector<StepFrames>& parts, GpuRoute* route, v1::Progress& progress);

  // Only the link thread uses it.
  ImagePacker packer_;

  Mutex mutex_;
  std::function<void()> wake_link_ ABSL_GUARDED_BY(mutex_);
  // Whether the link sleeps with no deadline, and whether it was woken since it last looked.
  bool link_parked_ ABSL_GUARDED_BY(mutex_) = false;
  bool link_woken_ ABSL_GUARDED_BY(mutex_) = false;
  Time gathering_since_ ABSL_GUARDED_BY(mutex_);
  Duration gather_time_ ABSL_GUARDED_BY(mutex_) = std::chrono::milliseconds(1);

  std::optional<std::string> failure_ ABSL_GUARDED_BY(mutex_);
  bool said_goodbye_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<v1::Welcome> welcome_ ABSL_GUARDED_BY(mutex_);
  std::optional<v1::Ready> unsent_ready_ ABSL_GUARDED_BY(mutex_);

  int64_t step_limit_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t random_limit_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t stop_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t stop_answered_ ABSL_GUARDED_BY(mutex_) = 0;
  std::shared_ptr<const Batch> tensors_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const PolicyWeights> new_weights_ ABSL_GUARDED_BY(mutex_);
  v1::EvaluationOrder evaluation_ ABSL_GUARDED_BY(mutex_);
  int64_t evaluation_begun_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<v1::EvaluationReport> unsent_report_ ABSL_GUARDED_BY(mutex_);

  // Step n is in row n % RingSteps(). The rows of steps [sent_, finished_) belong to the link, and
  // the others to the stepping thread, so the frames themselves need no lock.
  StepFrames ring_ ABSL_GUARDED_BY(mutex_);
  // One for each row. Before there is a ring, it leaves room for the first step.
  std::vector<StepNote> notes_ ABSL_GUARDED_BY(mutex_) = std::vector<StepNote>(1);
  int64_t steps_per_message_ ABSL_GUARDED_BY(mutex_) = 1;
  int64_t finished_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t sent_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stepping_ ABSL_GUARDED_BY(mutex_) = false;
  // The step that the session counts as 0.
  int64_t session_start_ ABSL_GUARDED_BY(mutex_) = 0;
  bool step_unwanted_ ABSL_GUARDED_BY(mutex_) = false;
  bool episodes_broken_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace forebay
