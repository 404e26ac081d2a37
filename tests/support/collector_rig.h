#pragma once

#include <deque>

#include "server/catalog.h"
#include "tests/support/testing.h"

namespace forebay::server {

// The daemon's logic with a fake clock and no sockets.
class Rig {
 public:
  // A worker that does only what the test says. Its frames have the column "tag": its serial number
  // in the rig, the env and the step. Env e's episodes last 3 + e steps, and each step pays 1.
  class FakeWorker final : public WorkerLink {
   public:
    FakeWorker(Rig& rig, std::optional<int> num_envs, const v1::Hello& hello);

    int index() const { return index_; }
    int64_t sent() const { return sent_; }
    const Orders& orders() const { return orders_; }
    int64_t credit() const { return std::max<int64_t>(0, orders_.step_limit - sent_); }
    bool connected() const { return worker_ != nullptr; }
    const Status& dismissal() const { return dismissal_; }

    v1::Ready ReadyMessage() const;
    void SendReady(const v1::Ready& ready);
    // The next steps, as its orders would have them.
    v1::Progress Steps(int64_t steps);
    void Send(const v1::Progress& progress);
    void Step(int64_t steps) { Send(Steps(steps)); }
    // With `steps` more.
    void AnswerStop(int64_t steps = 0);
    void SayGoodbye(const std::string& failure = "");
    void LoseConnection();
    // Connects again, to the rig's collector as it is now, and says that it is ready. Returns
    // whether its session goes on. Steps that were made and not sent are then made again.
    StatusOr<bool> Rejoin();
    int incarnation() const { return incarnation_; }

    void OrdersChanged() override { orders_ = worker_->session.orders; }
    void Dismiss(const Status& reason) override;

   private:
    Batch Frames(int64_t steps) const;

    Rig& rig_;
    const int64_t serial_;
    const std::optional<int> num_envs_;
    v1::Hello hello_;
    int incarnation_ = 0;
    Worker* worker_ = nullptr;
    int index_ = 0;
    Orders orders_;
    int64_t sent_ = 0;
    Status dismissal_;
  };

  // Options are in protobuf's text format.
  Table& AddTable(const std::string& name, const std::string& options);
  void Start(const std::string& options);

  // Joins and says it is ready.
  FakeWorker& AddWorker(std::optional<int> num_envs = std::nullopt, const std::string& hello = "");
  FakeWorker& Join(std::optional<int> num_envs = std::nullopt, const std::string& hello = "");
  void AddWorkers(int count, std::optional<int> num_envs = std::nullopt);

  // Replaces the catalog's contents with a checkpoint of them, as a new daemon would have them.
  // `after` runs between the checkpoint and the end of the old daemon, which is then a crash.
  void Restart(const std::function<void()>& after = nullptr);

  StatusOr<std::optional<Batch>> TryNext();
  std::optional<Batch> Next() { return Must(TryNext()); }
  void Pass(double seconds);
  v1::CollectorStatus Describe() const;
  std::vector<std::string> States() const;
  std::string LastWarning() const;

  Scheduler scheduler;
  // Before the catalog, which dismisses them when it goes.
  std::deque<FakeWorker> workers;
  Catalog catalog{scheduler, {int64_t{1} << 30}};
  Collector* collector = nullptr;
};

}  // namespace forebay::server
