// Kills, stops and restarts every kind of process, and cuts and stalls their connections, while
// numbered frames flow. A seed fixes the faults, though not the moments at which they fall.
// FOREBAY_FAULTS and FOREBAY_FAULT_SEED set their number and that seed.

#include <atomic>
#include <iterator>
#include <set>
#include <sstream>

#include "core/util/random.h"
#include "tests/faults/audit.h"
#include "tests/support/restartable.h"

namespace forebay::faults {
namespace {

constexpr char kDaemonOptions[] = "checkpoint_interval: 0.7 checkpoint_buffer: 65536 io_threads: 2";

int64_t Setting(const char* variable, int64_t otherwise) {
  const char* const text = std::getenv(variable);
  return text == nullptr ? otherwise : std::stoll(text);
}

// One trainer process after another in the same role, and all that they printed.
class Role {
 public:
  Role(std::string address, std::string name)
      : address_(std::move(address)), name_(std::move(name)) {
    Start();
  }
  ~Role() { Kill(); }

  void Start() {
    static int serial = 0;
    process_ =
        Must(Subprocess::Start({FOREBAY_FAULT_TRAINER, address_, name_, std::to_string(++serial)},
                               Subprocess::Capture::kStdout));
    reader_ = std::thread([this, &lines = printed_.emplace_back()] {
      while (const std::optional<std::string> line = process_->ReadLine()) {
        std::istringstream words(*line);
        lines.emplace_back(std::istream_iterator<int64_t>(words), std::istream_iterator<int64_t>());
        ++answers_;
      }
    });
  }

  void Kill() {
    if (!reader_.joinable()) return;
    process_->Signal(SIGKILL);
    EXPECT_EQ(process_->Wait()->signal, SIGKILL) << name_;
    reader_.join();
  }

  Subprocess& process() { return *process_; }
  int64_t answers() const { return answers_; }
  // Once it is killed.
  const std::vector<Lines>& printed() const { return printed_; }

 private:
  const std::string address_;
  const std::string name_;
  std::unique_ptr<Subprocess> process_;
  std::vector<Lines> printed_;
  std::atomic<int64_t> answers_ = 0;
  std::thread reader_;
};

class FaultRun {
 public:
  FaultRun(uint64_t seed, bool with_crashes) : random_(seed), with_crashes_(with_crashes) {
    const Client client = daemon_.Direct();
    for (const char* name : {"written", "frames"}) {
      Must(client.CreateTable(
          name, Proto<TableOptions>("capacity: 5000000 sampler: 'without_replacement'")));
    }
    Must(client.CreateTable(
        "queue",
        Proto<TableOptions>("capacity: 30 sampler: 'fifo' remover: 'none' max_times_sampled: 1")));
    Must(client.CreateCollector("free", Proto<CollectorOptions>("mode: 'async' tables: 'frames'")));
    const Collector rounds = Must(client.CreateCollector(
        "rounds",
        Proto<CollectorOptions>("num_workers: 2 frames_per_batch: 24 preemptive_threshold: 0.7")));
    Must(rounds.PublishParams({}));
    Must(client.Checkpoint());
    for (const char* collector : {"free", "rounds"}) {
      supervisors_.push_back(daemon_.Work(
          collector, 2,
          ScriptedEnv("length=37 delay=4000", {"--num-envs", "2", "--seed", "1", "--max-restarts",
                                               "1000000", "--connect-timeout", "600"})));
    }
    for (const char* name : {"write", "feed", "take", "stream", "read"})
      roles_.try_emplace(name, daemon_.proxy().address(), name);
    Recover();
  }

  // A few faults at once, for a while.
  void Round() {
    for (int64_t left = 1 + random_.Below(3); left > 0; --left) {
      ++tally_[Inject()];
      ++faults_;
      // How long a fault lasts is part of it. A worker that is away for a second is told of.
      std::this_thread::sleep_for(
          std::chrono::milliseconds(random_.Below(25) == 0 ? 1200 : random_.Below(80)));
    }
    Recover();
  }

  void Audit() {
    for (auto& [name, role] : roles_) role.Kill();
    for (const auto& supervisor : supervisors_) {
      supervisor->Signal(SIGTERM);
      EXPECT_TRUE(supervisor->Wait()->ok());
    }
    const Client client = daemon_.Direct();
    AuditWrites(roles_.at("write").printed(), Must(client.GetTable("written")), crashes_, tally_);
    AuditWorkerFrames(Must(client.GetTable("frames")), crashes_, tally_);
    AuditQueue(roles_.at("feed").printed(), roles_.at("take").printed(), crashes_, tally_);
    AuditRounds(roles_.at("read").printed(), crashes_, tally_);
    for (const auto& [what, count] : tally_) fmt::print("tally: {:>8} {}\n", count, what);
  }

  int64_t faults() const { return faults_; }

 private:
  std::string Inject() {
    Role& role = std::next(roles_.begin(), random_.Below(std::ssize(roles_)))->second;
    const uint64_t choice = random_.Bits();
    const std::optional<uint64_t> which =
        random_.Below(2) == 0 ? std::optional(choice) : std::nullopt;
    Proxy& proxy = daemon_.proxy();
    switch (random_.Below(12)) {
      case 0:
        role.Kill();
        role.Start();
        return "trainers killed";
      case 1:
        role.process().Signal(SIGSTOP);
        return "trainers stopped";
      case 2:
        kill(TakeWorker(choice), SIGKILL);
        return "workers killed";
      case 3:
        kill(stopped_workers_.emplace_back(TakeWorker(choice)), SIGSTOP);
        return "workers stopped";
      case 4:
        daemon_.process().Signal(SIGSTOP);
        return "daemons stopped";
      case 5:
      case 6:
        return Restart(with_crashes_ && choice % 3 != 0 ? SIGKILL : SIGTERM);
      case 7:
        proxy.Break(Proxy::Fault::kStall, which);
        return "stalls";
      case 8:
        proxy.Break(Proxy::Fault::kCutClientSide, which);
        return "cuts that the daemon did not see";
      case 9:
        proxy.Break(Proxy::Fault::kCut, which);
        return "cuts";
      default:
        proxy.Break(Proxy::Fault::kStallAnswers);
        for (const Time end = Clock::now() + std::chrono::milliseconds(50);
             proxy.held_answers() < 500 && Clock::now() < end;) {
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
        proxy.Break(Proxy::Fault::kCut);
        return "cuts with answers held back";
    }
  }

  // No round signals one twice, so its pid is still its own.
  pid_t TakeWorker(uint64_t choice) {
    return workers_
        .extract(std::next(workers_.begin(), static_cast<int64_t>(choice % workers_.size())))
        .value();
  }

  std::string Restart(int signal) {
    const ExitStatus exit = daemon_.End(signal);
    EXPECT_TRUE(exit.ok() || signal == SIGKILL) << exit.Text();
    Must(daemon_.Start(kDaemonOptions));
    const v1::ServerStatus status = Must(daemon_.Direct().GetStatus());
    for (const v1::TableStatus& table : status.tables()) {
      EXPECT_GE(table.inserted(), on_disk_[table.name()])
          << "a finished checkpoint had more of " << table.name();
    }
    crashes_ += signal == SIGKILL ? 1 : 0;
    return signal == SIGKILL ? "daemons killed" : "daemons restarted";
  }

  // Ends the faults, and waits until every process has got something done.
  void Recover() {
    daemon_.process().Signal(SIGCONT);
    for (const pid_t pid : std::exchange(stopped_workers_, {})) kill(pid, SIGCONT);
    daemon_.proxy().Heal();
    std::map<std::string, int64_t> answers;
    for (auto& [name, role] : roles_) {
      role.process().Signal(SIGCONT);
      answers[name] = role.answers();
    }
    for (auto& [name, role] : roles_) {
      SCOPED_TRACE(name);
      // More than its pipe can have had waiting.
      WaitUntil([&, &role = role, &name = name] { return role.answers() > answers[name] + 2; });
    }
    const Client client = daemon_.Direct();
    const v1::ServerStatus before = Must(client.GetStatus());
    WaitUntil([&] { return NoteWorkers(before, Must(client.GetStatus())); });
    if (random_.Below(4) != 0) return;
    Must(client.Checkpoint(kPatient));
    for (const v1::TableStatus& table : before.tables()) on_disk_[table.name()] = table.inserted();
  }

  // Whether all four have sent frames between the two.
  bool NoteWorkers(const v1::ServerStatus& before, const v1::ServerStatus& now) {
    workers_.clear();
    for (int c = 0; c < now.collectors_size(); ++c) {
      for (const v1::WorkerStatus& worker : now.collectors(c).workers()) {
        const auto& known = before.collectors(c).workers();
        const int64_t frames = worker.index() < known.size() ? known[worker.index()].frames() : 0;
        if (worker.frames() > frames && IsRunning(worker.pid()))
          workers_.insert(static_cast<pid_t>(worker.pid()));
      }
    }
    return workers_.size() == 4;
  }

  Random random_;
  const bool with_crashes_;
  Restartable daemon_{kDaemonOptions};
  std::vector<std::unique_ptr<Subprocess>> supervisors_;
  std::map<std::string, Role> roles_;
  std::set<pid_t> workers_;
  std::vector<pid_t> stopped_workers_;
  // By table, how many frames a finished checkpoint is known to have.
  std::map<std::string, int64_t> on_disk_;
  int64_t faults_ = 0;
  int64_t crashes_ = 0;
  Tally tally_;
};

void RunFaults(bool with_crashes) {
  FaultRun run(MixSeed(Setting("FOREBAY_FAULT_SEED", 1), {with_crashes}), with_crashes);
  while (run.faults() < Setting("FOREBAY_FAULTS", 30) && !::testing::Test::HasFailure())
    run.Round();
  run.Audit();
}

TEST(Faults, WithoutACrashNothingIsLostDoubledOrTorn) { RunFaults(false); }
TEST(Faults, ACrashLosesOnlyWhatCameAfterTheLastCheckpoint) { RunFaults(true); }

}  // namespace
}  // namespace forebay::faults
