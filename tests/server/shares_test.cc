// Callers that wait get even shares. The model is plain: whoever always wants more gets what each
// of the others gets, to within a turn.

#include "core/util/random.h"
#include "tests/support/collector_rig.h"
#include "tests/support/fake_call.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

int64_t Between(Random& random, int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random.Below(high - low + 1));
}

int64_t Spread(const Ints& shares) {
  const auto [least, most] = std::minmax_element(shares.begin(), shares.end());
  return *most - *least;
}

// Makes the same unary call again as soon as it is answered.
template <typename Response>
class EagerCaller {
 public:
  EagerCaller(Catalog& catalog, const char* method, std::shared_ptr<Message> request)
      : catalog_(catalog), method_(method), request_(std::move(request)) {}

  // Returns how many calls have been answered.
  int64_t Go() {
    while (!call_ || call_->finished()) {
      if (call_) Must(call_->status());
      answered_ += call_ ? 1 : 0;
      call_.emplace(catalog_, method_, *request_);
    }
    return answered_;
  }

 private:
  Catalog& catalog_;
  const char* const method_;
  const std::shared_ptr<Message> request_;
  std::optional<FakeCall<Response>> call_;
  int64_t answered_ = 0;
};

std::shared_ptr<Message> SampleCall(int64_t frames) {
  return std::make_shared<v1::SampleRequest>(
      Proto<v1::SampleRequest>(fmt::format("table: 't' batch_size: {}", frames)));
}

std::shared_ptr<Message> WriteCall(const Batch& frames) {
  auto request = std::make_shared<v1::ExtendRequest>();
  request->set_table("t");
  EncodeBatch(frames, *request->mutable_batch());
  return request;
}

// Spends all of the worker's credit, in chunks of at most `chunk` steps.
void RunAhead(Rig::FakeWorker& worker, int64_t chunk) {
  while (worker.credit() > 0) worker.Step(std::min(chunk, worker.credit()));
}

void Feed(Rig& rig, Table& table, int64_t frames) {
  Extend(table, NumberedRows(table.inserted(), {frames}));
  rig.scheduler.RunDue();
}

void Drain(Rig& rig, Table& table, int64_t frames) {
  SampleOf(table, frames);
  rig.scheduler.RunDue();
}

TEST(Shares, WorkersThatWaitStoreEquallyManyFramesWhateverTheirChunksAndEnvs) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Rig rig;
    Table& table = rig.AddTable(
        "t", seed % 2 == 0 ? "capacity: 20000 samples_per_insert: 1 tolerance: 200"
                           : "capacity: 200 sampler: 'fifo' remover: 'none' max_times_sampled: 1");
    rig.Start("mode: 'async' tables: 't'");
    Ints chunks(Between(random, 2, 5));
    for (int64_t& chunk : chunks) {
      chunk = Between(random, 1, 6);
      rig.AddWorker(static_cast<int>(Between(random, 1, 8)));
    }
    const auto stored = [&] {
      const v1::CollectorStatus status = rig.Describe();
      Ints frames;
      for (const v1::WorkerStatus& worker : status.workers()) frames.push_back(worker.frames());
      return frames;
    };
    while (table.inserted() < 1200 * std::ssize(chunks)) {
      for (size_t i = 0; i < chunks.size(); ++i) RunAhead(rig.workers[i], chunks[i]);
      Drain(rig, table, Between(random, 1, 24));
    }
    // The first worker fills an empty queue alone, and each has up to its credit waiting.
    EXPECT_LE(Spread(stored()), seed % 2 == 0 ? 100 : 300) << ::testing::PrintToString(stored());
  }
}

TEST(Shares, ALateWorkerMakesUpForOnlyATenthOfTheTable) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 1000 samples_per_insert: 1 tolerance: 8");
  rig.Start("mode: 'async' tables: 't'");
  const auto run = [&](int64_t frames) {
    for (const int64_t end = table.inserted() + frames; table.inserted() < end;) {
      for (Rig::FakeWorker& worker : rig.workers) RunAhead(worker, 1);
      Drain(rig, table, 1);
    }
  };
  rig.AddWorker();
  run(600);
  rig.AddWorker();
  run(500);
  EXPECT_NEAR(static_cast<double>(rig.workers[1].sent()), 100 + 400 / 2.0, 10);
}

TEST(Shares, TwoCollectorsAndAWriterAllGetTheirTurns) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 20000 samples_per_insert: 1 tolerance: 64");
  std::vector<Collector*> collectors;
  for (const char* name : {"a", "b"}) {
    rig.collector = collectors.emplace_back(
        Must(rig.catalog.CreateCollector(name,
                                         Proto<v1::CollectorOptions>("mode: 'async' tables: 't'")))
            .get());
    rig.AddWorker();
  }
  const auto run_ahead = [&] {
    for (int i = 0; i < 2; ++i) {
      rig.collector = collectors[i];
      RunAhead(rig.workers[i], i == 0 ? 2 : 16);
    }
  };
  run_ahead();
  EagerCaller<v1::ExtendResponse> writer(rig.catalog, "Extend", WriteCall(SampleOf(table, 16)));
  while (table.inserted() < 3000) {
    run_ahead();
    writer.Go();
    Drain(rig, table, 8);
  }
  EXPECT_LE(Spread({collectors[0]->episode_tracker().frames(),
                    collectors[1]->episode_tracker().frames()}),
            16);
  EXPECT_NEAR(static_cast<double>(16 * writer.Go()), 1000, 100);
}

TEST(Shares, ADeletedCollectorKeepsNoWriterWaiting) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 100 samples_per_insert: 1 tolerance: 4");
  rig.Start("mode: 'async' tables: 't'");
  RunAhead(rig.AddWorker(), 1);
  const Batch frame = SampleOf(table, 1);
  rig.scheduler.RunDue();
  FakeCall<v1::ExtendResponse> write(rig.catalog, "Extend", *WriteCall(frame));
  ASSERT_FALSE(write.finished());
  const auto kept_by_a_call = Must(rig.catalog.FindCollector("train"));
  Must(rig.catalog.DeleteCollector("train"));
  Drain(rig, table, 4);
  EXPECT_TRUE(write.finished());
}

TEST(Shares, WritersAndSingleSamplesTakeTurns) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const bool writing = seed % 2 == 0;
    Rig rig;
    Table& table = rig.AddTable("t", "capacity: 1000 samples_per_insert: 1 tolerance: 0");
    Feed(rig, table, writing ? 2 : 1);
    if (!writing) Drain(rig, table, 1);
    std::deque<EagerCaller<v1::Empty>> callers;
    Ints turns(Between(random, 2, 6));
    while (callers.size() < turns.size()) {
      const int64_t frames = Between(random, 2, 5);
      callers.emplace_back(rig.catalog, writing ? "Extend" : "Sample",
                           writing ? WriteCall(NumberedRows(0, {frames})) : SampleCall(frames));
    }
    for (int round = 0; round < 200; ++round) {
      for (size_t i = 0; i < turns.size(); ++i) turns[i] = callers[i].Go();
      ASSERT_LE(Spread(turns), 1);
      (writing ? Drain : Feed)(rig, table, Between(random, 1, 2));
    }
    EXPECT_GE(turns[0], 8);
  }
}

TEST(Shares, StreamsGetEquallyManyFramesWhateverTheirBatchesAndDepths) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Rig rig;
    Table& table = rig.AddTable("t", "capacity: 10000 samples_per_insert: 2 tolerance: 0");
    Feed(rig, table, 1000);
    Drain(rig, table, 2000);
    std::deque<FakeStream> streams;
    Ints frames(Between(random, 2, 4));
    while (streams.size() < frames.size()) {
      streams.emplace_back(rig.catalog,
                           fmt::format("sample {{ table: 't' batch_size: {} }} prefetch: {}",
                                       Between(random, 4, 16), Between(random, 1, 30)));
    }
    for (int round = 0; round < 300; ++round) {
      Feed(rig, table, Between(random, 1, 2));
      for (size_t i = 0; i < frames.size(); ++i) {
        while (const auto taken = streams[i].Take()) frames[i] += taken->batch.rows();
      }
      ASSERT_LE(Spread(frames), 16);
    }
    EXPECT_GT(frames[0], 150);
  }
}

TEST(Shares, WhatOneStreamHasDrawnAheadIsNotTakenFromAnother) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 1000 samples_per_insert: 1 tolerance: 0");
  Feed(rig, table, 200);
  const std::string opening = "sample { table: 't' batch_size: 10 } prefetch: 64";
  FakeStream first(rig.catalog, opening);
  ASSERT_EQ(first.ahead(), 20);
  FakeStream second(rig.catalog, opening);
  int64_t steps = 0;
  while (first.Take() && second.Take()) ++steps;
  EXPECT_EQ(steps, 10);
}

TEST(Shares, ACallerThatWaitsGoesBeforeAStreamThatStillHasBatches) {
  Rig rig;
  Table& queue = rig.AddTable("t", "capacity: 100 sampler: 'fifo' max_times_sampled: 1");
  Feed(rig, queue, 1);
  FakeStream stream(rig.catalog, "sample { table: 't' batch_size: 1 } prefetch: 8");
  const FakeCall<v1::Batch> waiting(rig.catalog, "Sample", *SampleCall(1));
  Feed(rig, queue, 1);
  EXPECT_TRUE(waiting.finished());
  EXPECT_EQ(stream.ahead(), 1);
}

TEST(Shares, SmallSamplesStarveNoLargeOneAndWaitForItOnlyWhileFramesCome) {
  Rig rig;
  Table& queue = rig.AddTable("t", "capacity: 100 sampler: 'fifo' max_times_sampled: 1");
  EagerCaller<v1::Batch> large(rig.catalog, "Sample", SampleCall(10));
  EagerCaller<v1::Batch> small(rig.catalog, "Sample", SampleCall(1));
  for (int frame = 0; frame < 215; ++frame) {
    large.Go();
    small.Go();
    Feed(rig, queue, 1);
  }
  EXPECT_EQ(large.Go(), 10);
  EXPECT_EQ(small.Go(), 110);
  rig.Pass(2);
  EXPECT_EQ(small.Go(), 115);
}

TEST(Shares, ASamplerThatWaitsForAnEpisodeHoldsNobodyUp) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 100 samples_per_insert: 1 tolerance: 10");
  Extend(table, Steps(0, 0, {1, 1}));
  const auto episodes = OpenSampler(table, 1, "episodes: true");
  EXPECT_FALSE(Must(episodes->Admitted()));
  EXPECT_EQ(SampleOf(table, 1).rows(), 1);
}

TEST(Shares, ReadersOfACollectorTakeTurns) {
  for (const char* mode : {"mode: 'async'", "num_workers: 1"}) {
    for (size_t count = 2; count <= 4; ++count) {
      Rig rig;
      rig.Start(fmt::format("{} frames_per_batch: 4", mode));
      Rig::FakeWorker& worker = rig.AddWorker();
      std::deque<EagerCaller<v1::NextBatchResponse>> readers;
      while (readers.size() < count) {
        readers.emplace_back(rig.catalog, "NextBatch",
                             std::make_shared<v1::NextBatchRequest>(
                                 Proto<v1::NextBatchRequest>("collector: 'train'")));
      }
      Ints batches(count);
      for (int step = 0; step <= 96; ++step) {
        for (size_t i = 0; i < count; ++i) batches[i] = readers[i].Go();
        worker.Step(1);
      }
      EXPECT_THAT(batches, Each(24 / count)) << mode;
    }
  }
}

}  // namespace
}  // namespace forebay::server
