#include "tests/support/table_rig.h"

#include <cmath>

#include "core/wire/codec.h"
#include "server/checkpoint/table_codec.h"
#include "server/replay/reading.h"
#include "server/replay/updating.h"

namespace forebay::server {

Batch Steps(int64_t traj_id, int64_t first_step, const std::vector<float>& rewards, Ending ending) {
  const int64_t count = std::ssize(rewards);
  const auto flag = [count](bool at_end) {
    std::vector<uint8_t> values(count);
    values.back() = at_end ? 1 : 0;
    return values;
  };
  const Batch loose = Must(Batch::FromArrays(
      {count},
      {Array::Of(column::kObservation, Range(100 * traj_id + first_step, count)),
       Array::Of(column::kNextObservation, Range(100 * traj_id + first_step + 1, count)),
       Array::Of(column::kTrajId, Ints(count, traj_id)),
       Array::Of(column::kStep, Range(first_step, count)), Array::Of(column::kReward, rewards),
       Array::Of(column::kTerminated, flag(ending == Ending::kTerminated)),
       Array::Of(column::kTruncated, flag(ending == Ending::kTruncated)),
       Array::Of(column::kDone, flag(ending != Ending::kNone))}));
  return Must(Ingest(loose)).frames;
}

Batch Episode(int64_t traj_id, int64_t length) {
  return Steps(traj_id, 0, std::vector<float>(length, 1), Ending::kTerminated);
}

Batch Without(const Batch& batch, const std::set<std::string>& columns) {
  return batch.Select([&](const Column& c) { return !columns.contains(c.name); });
}

Table& WithKeysFromZero(Table& table) {
  v1::SavedTable saved;
  TableCodec::Save(table, saved);
  if (!saved.keys().bounds().empty()) return table;
  *saved.mutable_keys() = Proto<v1::SavedKeyRanges>("bounds: [0, 0] limit: 1000000000");
  Must(TableCodec::Restore(saved, Device(), {Attachments()}, table));
  return table;
}

std::unique_ptr<Sampler> OpenSampler(Table& table, int64_t n, const std::string& options) {
  return Must(Sampler::Open({std::shared_ptr<void>(), &table}, n, Proto<v1::DrawOptions>(options)));
}

StatusOr<Batch> TrySample(Table& table, int64_t n, const std::string& options) {
  FOREBAY_ASSIGN(const auto sampler, Sampler::Open({std::shared_ptr<void>(), &table}, n,
                                                   Proto<v1::DrawOptions>(options)));
  FOREBAY_ASSIGN(bool admitted, sampler->Admitted());
  while (sampler->indexing()) {
    table.domain()->scheduler().RunDue();
    FOREBAY_ASSIGN(admitted, sampler->Admitted());
  }
  if (!admitted) return table.admission().SampleTimeout(sampler->query());
  FOREBAY_ASSIGN(const auto samples, sampler->Draw({&sampler->query().beta, 1}));
  return samples[0].batch;
}

int64_t Extend(Table& table, const Batch& batch, const std::string& writer,
               const std::vector<double>& priorities) {
  return Must(table.Write(Must(Ingest(Must(table.CastIn(batch)), writer, priorities))));
}

Ints ListedKeys(Table& table, const std::string& request) {
  v1::KeyRuns runs;
  Must(ListKeys(table, Proto<v1::ListKeysRequest>(request), runs));
  Ints keys;
  for (int i = 0; i < runs.bounds_size(); i += 2) {
    for (int64_t key = runs.bounds(i); key < runs.bounds(i + 1); ++key) keys.push_back(key);
  }
  return keys;
}

Batch GetFrames(Table& table, const Ints& keys, const std::string& request) {
  auto parsed = Proto<v1::GetFramesRequest>(request);
  parsed.mutable_keys()->Add(keys.begin(), keys.end());
  Borrower borrower(table.budget(), *table.domain(), [] {});
  return Must(ReadFrames(table, parsed, borrower, nullptr)).value().batches[0];
}

int64_t UpdateSteps(Table& table, const Ints& keys, const std::vector<float>& rewards,
                    const Ints& observations) {
  Ints next = observations;
  for (int64_t& observation : next) ++observation;
  const auto request = std::make_shared<v1::UpdateFramesRequest>();
  request->mutable_keys()->Add(keys.begin(), keys.end());
  EncodeBatch(
      Must(Batch::FromArrays({std::ssize(keys)}, {Array::Of(column::kReward, rewards),
                                                  Array::Of(column::kObservation, observations),
                                                  Array::Of(column::kNextObservation, next)})),
      *request->mutable_columns());
  return Must(table.Update(keys, Must(Must(CheckUpdate(table, request))())));
}

std::set<Ints> Distinct(const Batch& batch, const std::string& name) {
  const Ints values = Integers(batch, name);
  const int64_t width = std::ssize(values) / batch.shape()[0];
  std::set<Ints> rows;
  for (auto row = values.begin(); row != values.end(); row += width) rows.emplace(row, row + width);
  return rows;
}

::testing::AssertionResult AreDrawnInProportion(const Ints& draws,
                                                const std::vector<double>& shares) {
  std::vector<double> counts(shares.size());
  for (const int64_t draw : draws) ++counts.at(draw);
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  double chi_squared = 0;
  double freedom = -1;
  for (size_t i = 0; i < shares.size(); ++i) {
    const double expected = static_cast<double>(draws.size()) * shares[i] / total;
    if (expected == 0 && counts[i] > 0) return ::testing::AssertionFailure() << i << " was drawn";
    if (expected == 0) continue;
    chi_squared += (counts[i] - expected) * (counts[i] - expected) / expected;
    ++freedom;
  }
  // Wilson and Hilferty's approximation by a standard normal.
  const double spread = 2 / (9 * freedom);
  const double z = (std::cbrt(chi_squared / freedom) - 1 + spread) / std::sqrt(spread);
  if (std::abs(z) < 3.29) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "chi-squared is " << chi_squared << " with " << freedom << " degrees of freedom";
}

Table& TableTest::Make(const std::string& options) {
  auto parsed = Proto<v1::TableOptions>(options);
  if (!parsed.has_seed()) parsed.set_seed(1);
  return WithKeysFromZero(*Must(catalog.CreateTable(std::to_string(made_++), parsed)));
}

}  // namespace forebay::server
