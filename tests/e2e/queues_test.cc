// A queue's rows leave only once they have arrived, through real clients and connections.

#include <future>

#include "tests/support/cuda_sim/cuda_sim.h"
#include "tests/support/restartable.h"

namespace forebay {
namespace {

Table FilledQueue(const Client& client, const std::string& more = "") {
  Table queue = Must(client.CreateTable(
      "queue", Proto<TableOptions>("capacity: 100 sampler: 'fifo' remover: 'none' "
                                   "max_times_sampled: 1 " +
                                   more)));
  Must(queue.Extend(NumberedRows(0, {40})));
  return queue;
}

Ints IdsOf(const Batch& batch) { return Integers(Must(batch.To(Device())), "id"); }

TEST(Queues, ASampleThatComesTooLateIsATimeoutAndItsRowsStay) {
  Restartable daemon;
  const Table queue = FilledQueue(daemon.Connect({.transport = TransportChoice::kGrpc}));
  const Table direct = Must(daemon.Direct().GetTable("queue"));
  daemon.proxy().Break(Proxy::Fault::kStallAnswers);
  EXPECT_TRUE(Fails(queue.Sample(30, {.wait = {0.1}}), StatusCode::kDeadlineExceeded,
                    "its frames are still in the table"));
  WaitUntil([&] { return Must(direct.GetStatus()).refunded() == 30; });
  EXPECT_EQ(IdsOf(Must(direct.Sample(40, {.wait = kPatient}))), Range(0, 40));
}

TEST(Queues, ASampleThatIsInterruptedAsItIsConfirmedComesFirstInTheNextCall) {
  Restartable daemon;
  const Table queue = FilledQueue(daemon.Connect());
  const auto interrupt = [&] {
    const int64_t size = Must(queue.Size());
    const Wait until_confirmed = {.interrupted = [&] { return Must(queue.Size()) < size; }};
    EXPECT_TRUE(absl::IsCancelled(queue.Sample(2, {.wait = until_confirmed}).status()));
  };
  interrupt();
  EXPECT_EQ(IdsOf(Must(queue.Sample(2, {.wait = kPatient}))), Range(0, 2));
  interrupt();
  EXPECT_EQ(IdsOf(Must(queue.Sample(3, {.wait = kPatient}))), Range(4, 3));
  EXPECT_EQ(IdsOf(Must(Must(queue.Samples(2, {.prefetch = 2})).Next(kPatient)).value()),
            Range(2, 2));
  interrupt();
  Must(queue.Clear());
  Must(queue.Extend(NumberedRows(100, {2})));
  EXPECT_EQ(IdsOf(Must(queue.Sample(2, {.wait = kPatient}))), Range(100, 2));
}

TEST(Queues, ATrainerWhoseGpuIsFullLosesNoRow) {
  for (const char* device : {"device: 'cpu'", "device: 'cuda'"}) {
    const Cluster cluster(FOREBAY_SIM_PROGRAM);
    // Larger than any block that the pool may have kept.
    const Table wide = cluster.AddTable(
        fmt::format("capacity: 2 sampler: 'fifo' max_times_sampled: 1 {}", device), "wide");
    Must(wide.Add(
        Must(Batch::FromArrays({}, {Array::Of("a", std::vector<uint8_t>(5 << 20), {5 << 20})}))));
    cuda_sim::Inject("cudaMalloc 2");
    const Status single = wide.Sample(1, {.device = "cuda"}).status();
    const Status streamed =
        Must(wide.Samples(1, {.device = "cuda", .prefetch = 2})).Next(kPatient).status();
    cuda_sim::Inject("");
    EXPECT_TRUE(Fails(single, StatusCode::kResourceExhausted, "of cuda:0 memory"));
    EXPECT_TRUE(Fails(streamed, StatusCode::kResourceExhausted, "of cuda:0 memory"));
    EXPECT_EQ(Must(wide.Size()), 1);
    EXPECT_EQ(Must(wide.Sample(1, {.wait = kPatient})).rows(), 1);
    EXPECT_EQ(Must(wide.Size()), 0);
  }
}

TEST(Queues, AConnectionThatDropsUnderCudaIpcLosesNoRow) {
  Restartable daemon("", FOREBAY_SIM_PROGRAM);
  const Client client = daemon.Connect();
  const Table queue = FilledQueue(client, "device: 'cuda'");
  const Table direct = Must(daemon.Direct().GetTable("queue"));
  const SampleOptions options = {.device = "cuda", .wait = kPatient};
  EXPECT_EQ(IdsOf(Must(queue.Sample(10, options))), Range(0, 10));
  daemon.proxy().Break(Proxy::Fault::kStallAnswers);
  auto sample =
      std::async(std::launch::async, [&] { return IdsOf(Must(queue.Sample(10, options))); });
  WaitUntil([&] { return Must(direct.GetStatus()).sampled() == 20; });
  daemon.proxy().Break(Proxy::Fault::kCut);
  EXPECT_EQ(sample.get(), Range(10, 10));
  EXPECT_EQ(client.transport().transport, Transport::kCudaIpc);
  EXPECT_EQ(Must(direct.Size()), 20);
}

TEST(Queues, PrefetchedRowsOutlastACutACheckpointARestartADeletionAndAClose) {
  Restartable daemon;
  const Client client = daemon.Connect();
  const Table queue = FilledQueue(client);
  SampleStream samples = Must(queue.Samples(2, {.prefetch = 5}));
  int64_t next = 0;
  Ints keys;
  const auto take = [&] {
    const Batch batch = Must(samples.Next(kPatient)).value();
    EXPECT_EQ(IdsOf(batch), Range(std::exchange(next, next + 2), 2));
    keys = Integers(batch, column::kKey);
  };
  take();
  daemon.proxy().Break(Proxy::Fault::kCut);
  take();
  Must(client.Checkpoint());
  take();
  EXPECT_EQ(Must(queue.Delete(Ints{keys[1] + 1})), 1);
  ++next;
  take();
  daemon.Restart(SIGTERM);
  take();
  samples.Close();
  EXPECT_EQ(IdsOf(Must(queue.Sample(40 - next, {.wait = kPatient}))), Range(next, 40 - next));
}

TEST(Queues, ACollectorFillsAGpuQueueThoughNoMemoryCanBePinned) {
  Gpus().IgnoreError();
  setenv("CUDA_SIM_FAULT", "cudaHostAlloc 2", 1);
  Cluster cluster(FOREBAY_SIM_PROGRAM);
  unsetenv("CUDA_SIM_FAULT");
  const Table table = cluster.AddTable(
      "capacity: 300 device: 'cuda' sampler: 'fifo' "
      "max_times_sampled: 1");
  cluster.AddCollector("mode: 'async' tables: 'replay' total_frames: 300");
  cluster.Work(1, ScriptedEnv("length=1000"));
  const Batch frames = Must(table.Sample(300, {.wait = kPatient}));
  EXPECT_EQ(Integers(frames, column::kStep), Range(0, 300));
  const Ints origins = Integers(frames, "observation/id");
  for (int64_t row = 0; row < 300; ++row) ASSERT_EQ(origins[4 * row + 2], row);
}

}  // namespace
}  // namespace forebay
