#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/util/clock.h"
#include "core/wire/image_codec.h"
#include "forebay/v1/worker.pb.h"
#include "server/collector/step_queue.h"
#include "server/collector/weights.h"

namespace forebay::server {

// What the daemon wants of a worker now: see v1::Orders. It is a state and not a queue of
// commands, so a worker that does not read costs no memory, and gets only the newest weights.
struct Orders {
  int64_t step_limit = 0;
  int64_t random_limit = 0;
  int64_t stop = 0;
  WeightsPtr weights;
  // 0 when none is wanted.
  int64_t evaluation_id = 0;
  int64_t evaluation_episodes = 0;
  bool evaluation_explores = true;
};

// The way to a connected worker. Neither method may call back into the collector.
class WorkerLink {
 public:
  virtual ~WorkerLink() = default;
  virtual void OrdersChanged() = 0;
  // Ends the connection. The link must forget its Worker.
  virtual void Dismiss(const Status& reason) = 0;
};

// One process's run of consecutively numbered steps. It can outlast a connection.
struct Session {
  // kExpected: a supervisor has announced the process, and it has not connected.
  // kAway: it was there when the checkpoint was taken, and has not come back.
  enum class Phase { kExpected, kAway, kStarting, kReady, kDead, kRefused, kLeft };

  v1::Hello hello;
  Phase phase = Phase::kStarting;
  // Null once it has gone.
  WorkerLink* link = nullptr;
  // Known only to its worker. Empty once the session cannot go on.
  std::string name;
  EnvLayout layout;
  ImageUnpacker images;
  Orders orders;
  int64_t steps_received = 0;
  // The highest step_limit it was ever given. A step begun before a stop may still arrive.
  int64_t steps_allowed = 0;
  int64_t stop_answered = 0;
  // As of its last message. It owes that step, even with no credit left.
  bool step_in_progress = false;
  // The result of the evaluation it was last given.
  std::vector<v1::Episode> evaluated;
  bool has_evaluated = false;

  bool absence_noted = false;
  bool stalled = false;
  // Time for which it has owed frames since it last sent any. Waiting for the trainer is not owing.
  Duration owed_before{};
  std::optional<Time> owing_since;
  // When its process was first ready.
  std::optional<Time> ready_since;
  // As in ReportWorkerExitResponse. Set when its connection ends.
  bool worked_well = false;
  // Set while its supervisor may yet say how it died.
  std::optional<Time> report_deadline;
  // Set while it, or a replacement, is expected.
  std::optional<Time> return_deadline;
  // What the trainer was told of its end.
  std::string failure;
};

// Over the delivered frames that were not acted at random.
struct PolicyLag {
  int64_t frames = 0;
  // Versions behind the newest.
  int64_t sum = 0;

  void Add(int64_t more_frames, int64_t versions) {
    frames += more_frames;
    sum += more_frames * versions;
  }
};

// A position among a collector's workers. It outlasts the processes that hold it, and so do the
// frames they sent.
struct Worker {
  int index = 0;
  // How many sessions came before this one.
  int restarts = 0;
  // The same, but a crash makes it leap, so that no two sessions ever have the same.
  int incarnation = 0;
  Session session;
  StepQueue queue;
  int64_t frames_received = 0;
  int64_t bytes_received = 0;
  // Checkpoints have only the collector's total.
  PolicyLag lag;

  bool connected() const { return session.link != nullptr; }
  // Its position is kept for it, or for its replacement.
  bool awaited() const { return session.report_deadline || session.return_deadline; }
  // Has made its envs.
  bool ready() const { return session.phase == Session::Phase::kReady; }
  // Only runs evaluations.
  bool evaluates() const { return session.hello.for_evaluation(); }
  // Can be given credit.
  bool collects() const { return ready() && !evaluates(); }
  // Is worth waiting for.
  bool live() const { return collects() && !session.stalled; }
  // Its connection has just broken, or its daemon stopped, and it may go on where it was.
  bool resuming() const {
    if (session.name.empty()) return false;
    if (session.phase == Session::Phase::kStarting)
      return session.steps_allowed > 0 && !session.stalled;
    return session.phase == Session::Phase::kAway || session.report_deadline;
  }
  // Steps it may take and has not sent.
  int64_t credit() const {
    return std::max<int64_t>(0, session.orders.step_limit - session.steps_received);
  }
};

}  // namespace forebay::server
