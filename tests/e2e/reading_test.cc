// Reads and updates through the C++ client. Linked once against the simulated CUDA runtime and once
// against the real one.

#include "core/data/batch_ops.h"
#include "tests/support/same_host.h"

namespace forebay {
namespace {

using Reading = SameHostTest;

TEST_P(Reading, GivesTheBytesThatWereWrittenAndUpdatedForEveryDType) {
  Random random(1);
  const Batch frames = WithEveryDType(NumberedRows(0, {50}), random);
  const auto is_stored = [&](const Column& c) { return frames.Has(c.name); };
  const Table table = AddThere("capacity: 40");
  const Ints keys = Must(table.Extend(frames));
  const TableScan scan = Must(table.Scan(16, {.device = device.Name()}));
  for (const auto& [first, count] : {std::pair(10, 16), {26, 16}, {42, 8}})
    EXPECT_EQ(OnHost(Must(scan.Next()).value().Select(is_stored)),
              Fingerprint(frames.Rows(first, count)));
  EXPECT_FALSE(Must(scan.Next()).has_value());

  const Ints scattered = {keys[49], keys[11], keys[30], keys[13], keys[20], keys[40], keys[15]};
  const Batch values = WithEveryDType(Batch(Batch().shared_schema(), {7}, {}), random);
  EXPECT_EQ(Must(table.Update(scattered, Must(values.To(device)))), 7);
  const Batch got =
      Must(table.Get(scattered, {.columns = values.schema().Names(), .device = device.Name()}));
  EXPECT_EQ(OnHost(got.Select(is_stored)), Fingerprint(values));
  EXPECT_EQ(OnHost(Must(table.Get(Ints{keys[12]})).Select(is_stored)),
            Fingerprint(frames.Rows(12, 1)));
}

TEST_P(Reading, PartsOfAMixAreInterleavedOnTheirDevice) {
  const std::vector<Batch> parts = {Must(NumberedRows(0, {2, 2}).To(device)),
                                    Must(NumberedRows(4, {1, 2}).To(device))};
  const Batch whole = Must(Must(Interleave(parts, std::vector<Ints>{{0, 2}, {1}})).To(Device()));
  EXPECT_THAT(Integers(whole, "id"), ElementsAre(0, 1, 4, 5, 2, 3));
  EXPECT_TRUE(AreNumberedRows(whole));
}

INSTANTIATE_TEST_SUITE_P(Transports, Reading, kEveryDevice, DeviceTestName);

}  // namespace
}  // namespace forebay
