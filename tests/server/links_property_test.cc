// However several envs' steps are split into writes, shapes, handles and threads, each return,
// slice and episode is right or refused.

#include <deque>

#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

enum class Style { kNothingSaid, kVectorSteps, kWriterPerEnv, kIdsAndSteps };

struct Loop {
  Style style;
  // A grid world of three cells, in place of observations that are all different.
  bool repeats = false;
  // Some steps are never written.
  bool gaps = false;
  bool has_next_observation = true;
};

// Envs, their true steps, and a caller that writes those in random ways.
class SplitWrites {
 public:
  SplitWrites(Table& table, Loop loop, uint64_t seed)
      : table_(table), loop_(loop), random_(seed), envs_(2 + random_.Below(3)) {
    for (Env& env : envs_) env.observation = AnyObservation();
  }

  void Write() {
    const int64_t count = std::ssize(envs_);
    if (loop_.style == Style::kVectorSteps) return WriteVectorStep();
    // A caller's first write is at its envs' first steps, as in any real loop.
    Ints some = Range(0, count);
    if (loop_.style == Style::kWriterPerEnv) {
      some = {random_.Below(count)};
    } else if (!steps_.empty()) {
      std::erase_if(some, [this](int64_t) { return random_.Below(3) == 0; });
    }
    const int64_t lanes = std::ssize(some);
    const int64_t length = steps_.empty() ? 1 : 1 + random_.Below(3);
    const bool time_first = random_.Below(2) == 0;
    Ints rows;
    for (int64_t i = 0; i < lanes * length; ++i)
      rows.push_back(NextWritten(some[time_first ? i % lanes : i / length]));
    if (rows.empty()) return;
    Shape shape = time_first ? Shape{length, lanes} : Shape{lanes, length};
    if (loop_.style == Style::kWriterPerEnv || random_.Below(3) == 0) shape = {lanes * length};
    const std::string handle = std::to_string(random_.Below(3));
    const bool named = loop_.style == Style::kWriterPerEnv;
    Store(BatchOf(rows).Reshaped(shape), named ? std::to_string(some[0]) : "",
          {.handle = handle, .session = named ? "" : handle.c_str()});
  }

  // Each returns false if the sample is refused.
  bool CheckReturns() {
    const StatusOr<Batch> sample = TrySample(table_, 200, "n_step: 3 gamma: 1");
    if (IsRefusal(sample)) return false;
    const Ints firsts = Integers(Must(sample), "number");
    const Ints lasts = Integers(*sample, "next/number");
    const Ints lengths = Integers(*sample, column::kSteps);
    const Ints sums = Integers(*sample, column::kReward);
    for (size_t i = 0; i < firsts.size(); ++i) {
      const Ints run = WrittenRun(firsts[i], 3);
      EXPECT_EQ(lengths[i], std::ssize(run)) << firsts[i];
      EXPECT_EQ(lasts[i], run.back());
      EXPECT_EQ(sums[i], std::accumulate(run.begin(), run.end(), int64_t{0}));
    }
    return true;
  }

  bool CheckSlices() {
    const StatusOr<Batch> sample = TrySample(table_, 100, "slice_len: 3");
    if (IsRefusal(sample)) return false;
    for (const Ints& slice : Distinct(Must(sample), "number"))
      EXPECT_EQ(slice, WrittenRun(slice[0], 3));
    return true;
  }

  bool CheckEpisodes() {
    const StatusOr<Batch> sample = TrySample(table_, 1000, "episodes: true columns: 'number'");
    if (IsRefusal(sample)) return false;
    std::set<Ints> drawn;
    for (Ints episode : Distinct(Must(sample), "number")) {
      std::erase(episode, 0);
      drawn.insert(episode);
    }
    std::set<Ints> whole;
    for (const auto& [number, step] : steps_) {
      const Ints run = WrittenRun(number, INT64_MAX);
      if (step.written && step.step == 0 && steps_.at(run.back()).done) whole.insert(run);
    }
    // After a gap only a step column shows where episodes begin, so others may be left out.
    if (loop_.gaps && loop_.style != Style::kIdsAndSteps) {
      EXPECT_THAT(drawn, ::testing::IsSubsetOf(whole));
    } else {
      EXPECT_EQ(drawn, whole);
    }
    return true;
  }

 private:
  struct Step {
    int64_t observation, next_observation, id, step;
    bool done;
    bool written = true;
    // The number of the env's next step in the episode, or 0.
    int64_t next = 0;
  };
  struct Env {
    int64_t observation = 0, episode = 0, step = 0, last = 0;
  };

  static bool IsRefusal(const StatusOr<Batch>& sample) {
    return sample.status().code() == StatusCode::kFailedPrecondition;
  }

  int64_t AnyObservation() { return loop_.repeats ? random_.Below(3) : ++observations_; }

  // Steps an env, and returns the step's number. Numbers count from 1, and are the rewards too.
  int64_t TakeStep(int64_t index) {
    Env& env = envs_[index];
    const int64_t number = std::ssize(steps_) + 1;
    Step& step = steps_[number] = {env.observation, AnyObservation(), 10 * env.episode + index,
                                   env.step, random_.Below(6) == 0};
    // Only a step column could show that an episode's first step is missing.
    step.written = !loop_.gaps || step.step == 0 || random_.Below(12) > 0;
    if (env.last != 0) steps_[env.last].next = number;
    env = step.done ? Env{AnyObservation(), env.episode + 1}
                    : Env{step.next_observation, env.episode, env.step + 1, number};
    return number;
  }

  int64_t NextWritten(int64_t env) {
    for (;;) {
      if (const int64_t number = TakeStep(env); steps_[number].written) return number;
    }
  }

  void WriteVectorStep() {
    Ints rows;
    std::array<bool, 8> mask{};
    for (int64_t env = 0; env < std::ssize(envs_); ++env) {
      rows.push_back(TakeStep(env));
      mask[env] = steps_[rows.back()].written;
    }
    Store(BatchOf(rows), "", {.one_step = true, .mask = std::span(mask).first(envs_.size())});
  }

  void Store(const Batch& batch, const std::string& writer, const WriteContext& context) {
    Must(table_.Write(Must(Ingest(batch, writer, {}, context))));
  }

  Batch BatchOf(const Ints& numbers) const {
    std::deque<Ints> values;
    std::vector<Array> arrays;
    const auto add = [&](const char* name, auto Step::*field) {
      Ints& column = values.emplace_back();
      for (const int64_t number : numbers) column.push_back(steps_.at(number).*field);
      arrays.push_back(Array::Of(name, column));
    };
    add(column::kObservation, &Step::observation);
    add(column::kDone, &Step::done);
    if (loop_.has_next_observation) add(column::kNextObservation, &Step::next_observation);
    if (loop_.style == Style::kIdsAndSteps) {
      add(column::kTrajId, &Step::id);
      add(column::kStep, &Step::step);
    }
    for (const char* name : {"number", "next/number", column::kReward})
      arrays.push_back(Array::Of(name, numbers));
    return Must(Batch::FromArrays({std::ssize(numbers)}, arrays));
  }

  Ints WrittenRun(int64_t first, int64_t limit) const {
    Ints run = {first};
    for (int64_t next = steps_.at(first).next;
         next != 0 && steps_.at(next).written && std::ssize(run) < limit;
         next = steps_.at(next).next) {
      run.push_back(next);
    }
    return run;
  }

  Table& table_;
  const Loop loop_;
  Random random_;
  std::vector<Env> envs_;
  std::map<int64_t, Step> steps_;
  int64_t observations_ = 0;
};

class LinkProperty : public TableTest {
 protected:
  // Returns how many of the seeds had their samples served.
  int Served(Loop loop) {
    int served = 0;
    for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      SplitWrites writes(Make("capacity: 1000"), loop, seed);
      for (int write = 1; write <= 40; ++write) {
        writes.Write();
        if (write % 10 == 0) writes.CheckReturns();
      }
      const bool returns = writes.CheckReturns();
      EXPECT_EQ(writes.CheckSlices(), returns);
      // With nothing said, a gap looks like an env that joins.
      const bool episodes = writes.CheckEpisodes();
      if (!loop.gaps || loop.style != Style::kNothingSaid) {
        EXPECT_EQ(episodes, returns);
      }
      served += returns ? 1 : 0;
    }
    return served;
  }

  static constexpr int kSeeds = 20;
};

TEST_F(LinkProperty, ObservationsAloneGiveEveryLinkWhileTheyDiffer) {
  EXPECT_EQ(Served({Style::kNothingSaid}), kSeeds);
  EXPECT_EQ(Served({.style = Style::kNothingSaid, .gaps = true}), kSeeds);
}

TEST_F(LinkProperty, WithNothingSaidAGridWorldOrNoNextObservationIsRefused) {
  EXPECT_EQ(Served({.style = Style::kNothingSaid, .repeats = true}), 0);
  EXPECT_EQ(Served({.style = Style::kNothingSaid, .has_next_observation = false}), 0);
}

TEST_F(LinkProperty, DeclaredLinksHoldWhateverTheObservations) {
  for (const Style style : {Style::kVectorSteps, Style::kWriterPerEnv, Style::kIdsAndSteps}) {
    SCOPED_TRACE(static_cast<int>(style));
    EXPECT_EQ(Served({.style = style, .gaps = true}), kSeeds);
    // A gap that nothing marks cannot be seen among equal observations.
    const bool gaps = style != Style::kWriterPerEnv;
    EXPECT_EQ(Served({.style = style, .repeats = true, .gaps = gaps}), kSeeds);
  }
  EXPECT_EQ(Served({.style = Style::kVectorSteps, .gaps = true, .has_next_observation = false}),
            kSeeds);
  EXPECT_EQ(Served({.style = Style::kWriterPerEnv, .has_next_observation = false}), kSeeds);
}

}  // namespace
}  // namespace forebay::server
