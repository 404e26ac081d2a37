// A queue's row is delivered once or is still there, whatever becomes of the samples on their way.

#include <map>

#include "core/util/random.h"
#include "tests/support/checkpoints.h"
#include "tests/support/collector_rig.h"
#include "tests/support/fake_call.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

class HeldQueue {
 public:
  explicit HeldQueue(const std::string& options) { rig.AddTable("q", "seed: 1 " + options); }

  Table& table() { return *Must(rig.catalog.FindTable("q")); }

  // Empty if it would wait.
  std::optional<FakeStream::Taken> Draw(const std::string& sender, int64_t n,
                                        const std::string& options = "") {
    const auto request = Proto<v1::SampleRequest>(
        fmt::format("table: 'q' batch_size: {} timeout: 0 hold_seconds: 10 options {{ {} }} "
                    "id {{ sender: '{}' number: {} }}",
                    n, options, sender, ++number_));
    FakeCall<v1::Batch> call(rig.catalog, "Sample", request);
    if (absl::IsDeadlineExceeded(call.status())) return std::nullopt;
    Must(call.status());
    const auto answer = std::make_shared<v1::Batch>(call.answers().at(0));
    return FakeStream::Taken{Must(DecodeBatch(*answer, answer)), request.id()};
  }

  bool Confirm(const v1::RequestId& hold, bool give_back = false) {
    v1::ConfirmSampleRequest request;
    request.set_table("q");
    *request.mutable_hold() = hold;
    request.set_give_back(give_back);
    return AnswerTo<v1::ConfirmSampleResponse>(rig.catalog, "ConfirmSample", request).held();
  }

  Rig rig;

 private:
  int64_t number_ = 0;
};

// The model is a map from each stored row to the deliveries that it has left.
class QueueTrial {
 public:
  QueueTrial(uint64_t seed, const std::string& sampler, int times)
      : random_(seed),
        times_(times),
        queue_(fmt::format("capacity: 40 remover: 'none' sampler: '{}' max_times_sampled: {}",
                           sampler, times)) {}

  void Run() {
    for (int step = 0; step < 250; ++step) {
      Step();
      ASSERT_EQ(queue_.table().size(), std::ssize(left_)) << step;
    }
    stream_.reset();
    queue_.rig.Pass(11);
    while (const auto taken = queue_.Draw("last", 1)) Arrive(*taken);
    EXPECT_THAT(left_, ::testing::IsEmpty());
    EXPECT_EQ(queue_.table().size(), 0);
    EXPECT_GT(delivered_, 30);
  }

 private:
  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_.Below(limit)); }

  void Step() {
    const int64_t what = Below(100);
    if (what < 22) return Write();
    if (what < 50) return Ask();
    if (what < 76) return Settle();
    if (what < 86) return UseStream();
    if (what < 89) return stream_.reset();
    if (what < 92) return queue_.rig.Pass(6);
    if (what < 95) return Delete();
    if (what < 98) return Prioritize();
    stream_.reset();
    RestoreInto(queue_.rig.catalog, CheckpointOf(queue_.rig.catalog));
  }

  void Write() {
    if (!queue_.table().admission().AdmitsWrite()) return;
    const int64_t count = 1 + Below(8);
    const int64_t first_key = Extend(queue_.table(), NumberedRows(std::ssize(keys_), {count}));
    for (int64_t i = 0; i < count; ++i) {
      left_[std::ssize(keys_)] = times_;
      keys_.push_back(first_key + i);
    }
    queue_.rig.scheduler.RunDue();
  }

  void Ask() {
    if (auto taken = queue_.Draw(std::to_string(Below(4)), 1 + Below(5)))
      on_their_way_.push_back(*std::move(taken));
  }

  // A sample arrives, fails in the client, or is never heard of again.
  void Settle() {
    if (on_their_way_.empty()) return;
    std::swap(on_their_way_[Below(std::ssize(on_their_way_))], on_their_way_.back());
    const int64_t fate = Below(6);
    if (fate == 0) queue_.Confirm(on_their_way_.back().hold, /*give_back=*/true);
    if (fate > 1) Arrive(on_their_way_.back());
    on_their_way_.pop_back();
  }

  void UseStream() {
    if (!stream_) {
      stream_.emplace(queue_.rig.catalog,
                      fmt::format("sample {{ table: 'q' batch_size: 2 hold_seconds: 10 "
                                  "id {{ sender: 'stream{}' }} }} prefetch: 3",
                                  ++streams_));
    }
    const auto taken = stream_->Take();
    if (taken && !Arrive(*taken)) stream_->Discard();
  }

  void Delete() {
    if (keys_.empty()) return;
    const int64_t id = std::ssize(keys_) - 1 - Below(std::min<int64_t>(std::ssize(keys_), 30));
    EXPECT_EQ(queue_.table().Delete({&keys_[id], 1}), left_.erase(id));
    queue_.rig.scheduler.RunDue();
  }

  void Prioritize() {
    if (keys_.empty() || !queue_.table().kinds().uses_priorities()) return;
    std::vector<double> priorities(keys_.size());
    for (double& priority : priorities) priority = random_.Uniform();
    EXPECT_EQ(Must(queue_.table().UpdatePriorities(keys_, priorities)), std::ssize(left_));
  }

  bool Arrive(const FakeStream::Taken& taken) {
    if (!queue_.Confirm(taken.hold)) return false;
    EXPECT_TRUE(AreNumberedRows(Without(taken.batch, {column::kProbability, column::kWeight})));
    for (const int64_t id : Integers(taken.batch, "id")) {
      if (--left_.at(id) == 0) left_.erase(id);
      ++delivered_;
    }
    return true;
  }

  Random random_;
  const int times_;
  HeldQueue queue_;
  std::optional<FakeStream> stream_;
  int streams_ = 0;
  std::vector<FakeStream::Taken> on_their_way_;
  // By id.
  Ints keys_;
  std::map<int64_t, int> left_;
  int64_t delivered_ = 0;
};

TEST(QueueProperties, ARowIsDeliveredOnceOrIsStillThere) {
  uint64_t seed = 0;
  for (const char* sampler :
       {"fifo", "lifo", "uniform", "without_replacement", "prioritized", "max_heap"}) {
    for (const int times : {1, 1, 3}) {
      SCOPED_TRACE(fmt::format("{} {} {}", sampler, times, ++seed));
      QueueTrial(seed, sampler, times).Run();
    }
  }
}

TEST(Holds, RowsGoBackToTheirPlacesInAQueueAndInAStack) {
  for (const bool fifo : {true, false}) {
    HeldQueue queue(
        fmt::format("capacity: 20 max_times_sampled: 1 sampler: '{}'", fifo ? "fifo" : "lifo"));
    Extend(queue.table(), NumberedRows(0, {7}));
    std::vector<v1::RequestId> holds;
    for (const char* sender : {"a", "b", "c"}) holds.push_back(queue.Draw(sender, 2).value().hold);
    Extend(queue.table(), NumberedRows(7, {2}));
    for (const int i : {0, 2, 1}) EXPECT_TRUE(queue.Confirm(holds[i], /*give_back=*/true));
    Ints ids = Integers(SampleOf(queue.table(), 9), "id");
    if (!fifo) std::reverse(ids.begin(), ids.end());
    EXPECT_EQ(ids, Range(0, 9));
  }
}

TEST(Holds, AWaitingSamplerGetsTheRowsOfAClientThatIsNotHeardOf) {
  HeldQueue queue("capacity: 20 max_times_sampled: 1 sampler: 'fifo'");
  Extend(queue.table(), NumberedRows(0, {3}));
  const v1::RequestId hold = queue.Draw("gone", 3).value().hold;
  const FakeCall<v1::Batch> waiting(queue.rig.catalog, "Sample",
                                    Proto<v1::SampleRequest>("table: 'q' batch_size: 3"));
  queue.rig.Pass(9);
  EXPECT_FALSE(waiting.finished());
  queue.rig.Pass(2);
  EXPECT_TRUE(waiting.finished());
  EXPECT_FALSE(queue.Confirm(hold));
}

TEST(Holds, SlicesAndReturnsStopBeforeAHeldRow) {
  HeldQueue queue("capacity: 20 max_times_sampled: 1 sampler: 'lifo'");
  Extend(queue.table(), Episode(0, 4));
  ASSERT_TRUE(queue.Draw("a", 1));
  EXPECT_THAT(Integers(queue.Draw("b", 1, "n_step: 3 gamma: 1").value().batch, column::kSteps),
              ElementsAre(1));
  EXPECT_THAT(
      Integers(queue.Draw("c", 1, "slice_len: 2 pad: true").value().batch, column::kSampleMask),
      ElementsAre(1, 0));
}

TEST(Holds, ARowThatIsEvictedWhileHeldDoesNotComeBack) {
  HeldQueue queue("capacity: 4 max_times_sampled: 1 sampler: 'fifo'");
  Extend(queue.table(), NumberedRows(0, {4}));
  const v1::RequestId hold = queue.Draw("a", 3).value().hold;
  Extend(queue.table(), NumberedRows(4, {2}));
  queue.Confirm(hold, /*give_back=*/true);
  EXPECT_EQ(Integers(SampleOf(queue.table(), 4), "id"), Range(2, 4));
}

TEST(Holds, NeedASenderAndRefuseADelayedCopyOfARequest) {
  HeldQueue queue("capacity: 4 max_times_sampled: 1 sampler: 'fifo'");
  Extend(queue.table(), NumberedRows(0, {4}));
  const auto ask = [&](const std::string& more) {
    return FakeCall<v1::Batch>(queue.rig.catalog, "Sample",
                               Proto<v1::SampleRequest>("table: 'q' batch_size: 1 " + more))
        .status();
  };
  EXPECT_TRUE(IsInvalid(ask("hold_seconds: 1"), "needs an id"));
  EXPECT_TRUE(IsInvalid(ask("hold_seconds: -1 id { sender: 'a' }"), "hold_seconds is -1"));
  Must(ask("hold_seconds: 1 id { sender: 'a' number: 2 }"));
  EXPECT_TRUE(Fails(ask("hold_seconds: 1 id { sender: 'a' number: 1 }"),
                    StatusCode::kFailedPrecondition, "a new number"));
}

}  // namespace
}  // namespace forebay::server
