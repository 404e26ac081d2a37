// Random speeds, deaths, stalls and late chunks, against a model of what each env sent.

#include <map>
#include <set>

#include "tests/support/collector_rig.h"

namespace forebay::server {
namespace {

// Follows delivered frames, and fails on any that is missing, repeated, out of order or
// mislabelled.
class Model {
 public:
  void Check(const Batch& batch) {
    const Ints tag = Integers(batch, "tag");
    const Ints mask = Integers(batch, column::kMask);
    const Ints id = Integers(batch, column::kTrajId);
    const Ints step = Integers(batch, column::kStep);
    const Ints done = Integers(batch, column::kDone);
    const Ints cut = Integers(batch, column::kCut);
    for (int64_t row = 0; row < batch.rows(); ++row) {
      const int64_t* frame = &tag[3 * row];
      if (mask[row] == 0) {
        ASSERT_EQ(std::tuple(id[row], cut[row], frame[0], frame[2]), std::tuple(-1, 0, 0, 0));
        continue;
      }
      EnvState& env = envs_[{frame[0], frame[1]}];
      ASSERT_EQ(frame[2], env.delivered++);
      const int64_t length = 3 + frame[1];
      ASSERT_EQ(step[row], frame[2] % length);
      ASSERT_EQ(done[row], step[row] == length - 1 ? 1 : 0);
      if (step[row] == 0) {
        ASSERT_TRUE(ids_.insert(id[row]).second);
        env.traj_id = id[row];
      }
      ASSERT_EQ(id[row], env.traj_id);
      const bool continues = (row + 1) % batch.shape().back() != 0 && mask[row + 1] == 1 &&
                             frame[3] == frame[0] && frame[4] == frame[1] &&
                             frame[5] == frame[2] + 1;
      ASSERT_EQ(cut[row], done[row] == 0 && !continues ? 1 : 0);
      ++frames_;
    }
    ASSERT_EQ(*ids_.rbegin() + 1, std::ssize(ids_));
    ASSERT_EQ(*ids_.begin(), 0);
  }

  int64_t Delivered(int64_t serial, int64_t env) { return envs_[{serial, env}].delivered; }
  int64_t frames() const { return frames_; }

 private:
  struct EnvState {
    int64_t delivered = 0;
    int64_t traj_id = 0;
  };

  std::map<std::pair<int64_t, int64_t>, EnvState> envs_;
  std::set<int64_t> ids_;
  int64_t frames_ = 0;
};

class Scenario {
 public:
  explicit Scenario(uint64_t seed) : random_(MixSeed(seed, {})), positions_(1 + random_.Below(4)) {
    if (random_.Below(3) > 0) envs_ = 1 + random_.Below(3);
    options_ = fmt::format(
        "num_workers: {} frames_per_batch: {} stall_timeout: 0.2 init_random_frames: 20 ",
        positions_, 1 + random_.Below(60));
    const int64_t kind = random_.Below(5);
    if (kind == 0) {
      options_ += "mode: 'async'";
    } else {
      options_ += fmt::format("tables: 't' cat_results: '{}' ",
                              std::array{"stack", "0", "-1"}[random_.Below(3)]);
      if (kind == 1) options_ += "quota: 'elastic' max_share: 2";
      if (kind > 2) options_ += fmt::format("preemptive_threshold: {}", random_.Uniform(0.05, 1));
    }
    table_ = &rig_.AddTable("t", "capacity: 100000");
    rig_.Start(options_);
  }

  void Run(v1::CollectorStatus& totals) {
    SCOPED_TRACE(options_);
    for (int event = 0; event < 600 && !::testing::Test::HasFailure(); ++event) Happen();
    // Every worker is replaced by a silent one, whose stalling lets the rounds drain the queues.
    for (size_t i = 0; i < peers_.size(); ++i) {
      if (rig_.workers[i].connected()) rig_.workers[i].LoseConnection();
    }
    for (int64_t i = 0; i < positions_; ++i) Replace();
    for (int quiet = 0; quiet < 3; quiet = Ask() ? 0 : quiet + 1) rig_.Pass(1);

    for (size_t i = 0; i < peers_.size(); ++i) {
      for (int env = 0; env < envs_.value_or(1); ++env)
        ASSERT_EQ(model_.Delivered(i, env), peers_[i].received);
    }
    const v1::CollectorStatus status = rig_.Describe();
    ASSERT_EQ(status.frames(), model_.frames());
    ASSERT_EQ(table_->size(), status.options().tables().empty() ? 0 : model_.frames());
    totals.set_frames(totals.frames() + status.frames());
    totals.set_late_frames(totals.late_frames() + status.late_frames());
    totals.set_preemptions(totals.preemptions() + status.preemptions());
  }

 private:
  // A fake worker's speed, and the network between it and the daemon.
  struct Peer {
    double speed;
    // It may have read no orders since these, and so step past a stop.
    int64_t known_limit = 0;
    std::deque<v1::Progress> in_flight;
    int64_t received = 0;
  };

  void Replace() {
    peers_.push_back({std::pow(random_.Uniform(0.1, 1), 2)});
    rig_.AddWorker(envs_);
  }

  bool Ask() {
    const StatusOr<std::optional<Batch>> batch = rig_.TryNext();
    EXPECT_TRUE(batch.ok() || batch.status().code() == kWorkerError);
    if (batch.ok() && *batch) model_.Check(**batch);
    return batch.ok() && *batch;
  }

  void Happen() {
    std::vector<size_t> connected;
    for (size_t i = 0; i < peers_.size(); ++i) {
      if (rig_.workers[i].connected()) connected.push_back(i);
    }
    const double draw = random_.Uniform();
    if (std::ssize(connected) < positions_ && draw < 0.1) return Replace();
    if (draw < 0.2) return rig_.Pass(random_.Uniform(0, 0.03));
    if (draw < 0.22) return static_cast<void>(Must(rig_.collector->Publish(nullptr, {})));
    if (draw < 0.35 || connected.empty()) return static_cast<void>(Ask());
    const size_t chosen = connected[random_.Below(std::ssize(connected))];
    if (draw < 0.36) return rig_.workers[chosen].LoseConnection();
    Work(rig_.workers[chosen], peers_[chosen]);
  }

  void Work(Rig::FakeWorker& worker, Peer& peer) {
    if (random_.Uniform() < peer.speed) {
      const int64_t steps =
          std::clamp<int64_t>(peer.known_limit - worker.sent(), 0, 1 + random_.Below(6));
      peer.in_flight.push_back(worker.Steps(steps));
      if (random_.Below(3) > 0) {
        peer.known_limit = worker.orders().step_limit;
        peer.in_flight.back().set_stop_answered(worker.orders().stop);
      }
    }
    while (!peer.in_flight.empty() && random_.Below(3) > 0) {
      for (const v1::Chunk& chunk : peer.in_flight.front().chunks())
        peer.received += chunk.policy_versions_size();
      worker.Send(peer.in_flight.front());
      ASSERT_TRUE(worker.connected()) << worker.dismissal();
      peer.in_flight.pop_front();
    }
  }

  Random random_;
  const int64_t positions_;
  std::optional<int> envs_;
  std::string options_;
  Rig rig_;
  Table* table_;
  // In the order of the rig's workers.
  std::vector<Peer> peers_;
  Model model_;
};

TEST(CollectorProperty, EveryFrameReceivedIsDeliveredExactlyOnceAndInOrder) {
  v1::CollectorStatus totals;
  for (uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Scenario(seed).Run(totals);
  }
  // The scenarios reached the hard paths.
  EXPECT_GT(totals.frames(), 20'000);
  EXPECT_GT(totals.late_frames(), 500);
  EXPECT_GT(totals.preemptions(), 500);
}

}  // namespace
}  // namespace forebay::server
