#include "tests/faults/audit.h"

#include <set>

#include "tests/support/restartable.h"

namespace forebay::faults {
namespace {

// Keys leap to a new block after each crash, so this says which daemons handed one out.
int64_t EraOf(int64_t key) { return key >> 36; }

// The id of every row whose write was acknowledged, by its key.
std::map<int64_t, int64_t> Acknowledged(const std::vector<Lines>& writers) {
  std::map<int64_t, int64_t> ids;
  for (const Lines& lines : writers) {
    for (const Ints& line : lines) {
      for (int64_t i = 0; i < line.at(1); ++i) {
        EXPECT_TRUE(ids.emplace(line.at(2) + i, line[0] + i).second)
            << "a key was given twice: " << line[2] + i;
      }
    }
  }
  return ids;
}

}  // namespace

void AuditWrites(const std::vector<Lines>& writers, const Table& table, int64_t crashes,
                 Tally& tally) {
  const Batch rows = AllFramesOf(table);
  EXPECT_TRUE(AreNumberedRows(rows));
  const Ints keys = Integers(rows, column::kKey);
  const Ints ids = Integers(rows, "id");
  std::map<int64_t, int64_t> stored;
  for (size_t i = 0; i < keys.size(); ++i) stored[keys[i]] = ids[i];
  const std::set<int64_t> distinct(ids.begin(), ids.end());
  ASSERT_EQ(std::ssize(stored), Must(table.Size()));
  EXPECT_EQ(distinct.size(), stored.size()) << "a row is stored twice";

  // A crash takes the end of its era, and nothing else.
  std::set<int64_t> eras_with_a_loss;
  for (const auto& [key, id] : Acknowledged(writers)) {
    ++tally["rows acknowledged"];
    const auto next = stored.lower_bound(key);
    if (next != stored.end() && next->first == key) {
      ASSERT_EQ(next->second, id);
      continue;
    }
    ASSERT_TRUE(next != stored.end() && EraOf(next->first) > EraOf(key))
        << "a row was lost: " << key;
    eras_with_a_loss.insert(EraOf(key));
    ++tally["rows lost to crashes"];
  }
  EXPECT_LE(std::ssize(eras_with_a_loss), crashes);
  for (const Lines& lines : writers) {
    for (const Ints& line : lines) {
      ASSERT_EQ(stored.contains(line[2]), stored.contains(line[2] + line[1] - 1))
          << "a write is torn";
    }
  }
  const Ints linked = Integers(AllFramesOf(table, "slice_len: 2"), "id");
  for (size_t i = 0; i < linked.size(); i += 2) ASSERT_EQ(linked[i] + 1, linked[i + 1]);
}

void AuditWorkerFrames(const Table& table, int64_t crashes, Tally& tally) {
  const Batch frames = AllFramesOf(table);
  const Ints keys = Integers(frames, column::kKey);
  const Ints origins = Integers(frames, "observation/id");
  const Ints next_origins = Integers(frames, "next/observation/id");
  const Ints counts = Integers(frames, "observation/count");
  const Ints ids = Integers(frames, column::kTrajId);
  ASSERT_EQ(Integers(frames, column::kStep), counts);
  std::map<int64_t, int64_t> row_by_key;
  for (int64_t row = 0; row < frames.rows(); ++row) row_by_key[keys[row]] = row;
  ASSERT_EQ(std::ssize(row_by_key), tally["frames from workers"] = Must(table.Size()));

  // Each env of each process has a seed of its own, and numbers its steps.
  std::map<int64_t, int64_t> next_step_by_seed;
  std::set<std::pair<int64_t, int64_t>> gaps;
  std::map<int64_t, std::pair<int64_t, int64_t>> episode_by_id;
  for (const auto& [key, row] : row_by_key) {
    const int64_t seed = origins[4 * row + 3];
    const int64_t step = origins[4 * row + 2];
    ASSERT_EQ(next_origins[4 * row + 3], seed);
    ASSERT_EQ(next_origins[4 * row + 2], step + 1);
    const int64_t expected = std::exchange(next_step_by_seed[seed], step + 1);
    ASSERT_GE(step, expected) << "a frame is doubled, or a seed repeated";
    if (step > expected) {
      ASSERT_TRUE(crashes > 0 && counts[row] == 0 && gaps.emplace(seed, EraOf(key)).second)
          << "frames were lost without a crash, before key " << key;
    }
    const std::pair episode(seed, step - counts[row]);
    ASSERT_EQ(episode_by_id.emplace(ids[row], episode).first->second, episode)
        << "an id was given twice";
  }
  const Ints linked =
      Integers(AllFramesOf(table, "slice_len: 2 columns: 'observation/id'"), "observation/id");
  for (size_t i = 0; i < linked.size(); i += 8) {
    ASSERT_TRUE(linked[i + 3] == linked[i + 7] && linked[i + 2] + 1 == linked[i + 6])
        << "a link spans a loss";
  }
}

// A crash takes a queue back to its checkpoint, and then its keys leap.
void AuditQueue(const std::vector<Lines>& writers, const std::vector<Lines>& takers,
                int64_t crashes, Tally& tally) {
  // A killed taker, and each before it, may have had a sample that it did not print. Those rows are
  // gone if it had confirmed them, and otherwise come later, out of their order.
  constexpr int64_t kMostUnprinted = 8;
  std::set<int64_t> unordered;
  std::map<int64_t, int64_t> ids = Acknowledged(writers);
  std::map<int64_t, int64_t> times;
  int64_t rewinds = 0;
  std::optional<int64_t> last;
  for (const Lines& lines : takers) {
    for (int64_t i = 1; i <= kMostUnprinted && !lines.empty(); ++i) {
      unordered.insert(lines[0].at(0) - i);
      if (last) unordered.insert(*last + i);
    }
    bool first = true;
    for (const Ints& line : lines) {
      for (const int i : {0, 2}) {
        const int64_t key = line.at(i);
        ASSERT_EQ(ids.emplace(key, line.at(i + 1)).first->second, line[i + 1])
            << "a key was given twice";
        ASSERT_LE(++times[key], 1 + crashes) << "a queue's row came again: " << key;
        ++tally["rows taken from the queue"];
        if (unordered.contains(key)) continue;
        if (last && key <= *last) ++rewinds;
        int64_t next = last.value_or(key) + 1;
        while (unordered.contains(next)) ++next;
        if (last && !first && key > next) {
          ASSERT_GT(EraOf(key), EraOf(*last)) << "a queue's row was lost: " << next;
        }
        last = key;
        first = false;
      }
    }
  }
  EXPECT_LE(rewinds, crashes);
}

void AuditRounds(const std::vector<Lines>& readers, int64_t crashes, Tally& tally) {
  std::set<int64_t> versions;
  std::map<int64_t, int64_t> seed_by_id;
  for (const Lines& lines : readers) {
    // The last step, and the trajectory id that it had.
    std::map<int64_t, std::pair<int64_t, int64_t>> last_by_seed;
    for (const Ints& line : lines) {
      ASSERT_TRUE(versions.insert(line.at(0)).second) << "a version was given twice: " << line[0];
      for (size_t i = 1; i < line.size(); i += 3) {
        const auto [seed, step, id] = std::tuple(line[i], line.at(i + 1), line.at(i + 2));
        ASSERT_EQ(seed_by_id.emplace(id, seed).first->second, seed) << "an id was given twice";
        const auto [last, is_new] = last_by_seed.try_emplace(seed);
        if (!is_new && step != last->second.first + 1) {
          ASSERT_GT(crashes, 0) << "step " << step << " came after " << last->second.first;
          ASSERT_TRUE(step <= last->second.first || id != last->second.second)
              << "an episode spans a loss";
        }
        last->second = {step, id};
        ++tally["frames in batches"];
      }
    }
  }
}

}  // namespace forebay::faults
