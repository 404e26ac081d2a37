// Linked once against the simulated CUDA runtime and once against the real one.

#include <thread>

#include "core/data/batch_ops.h"
#include "core/data/observations.h"
#include "core/device/convert.h"
#include "core/device/stream.h"
#include "server/catalog.h"
#include "tests/support/devices.h"
#include "tests/support/stacked_envs.h"
#include "tests/support/table_rig.h"

namespace forebay {
namespace {

class OnDevice : public DeviceTest {
 protected:
  std::shared_ptr<server::Table> MakeTable(const std::string& name, Device on,
                                           const std::string& more = "") {
    return Must(
        catalog.CreateTable(name, Proto<v1::TableOptions>(fmt::format(
                                      "capacity: 100 seed: 7 device: '{}' {}", on.Name(), more))));
  }

  Batch GatherThere(const Batch& source, const SchemaPtr& schema, const Ints& plan, Device there) {
    const Batch from = Must(source.To(there));
    const Batch to = Must(Batch::Allocate(schema, {std::ssize(plan)}, {there}));
    const auto stream = Must(Stream::Create(there));
    Must(stream->Gather(GatherColumns(from, to), plan));
    Must(stream->Synchronize());
    return Must(to.To(Device()));
  }

  server::Scheduler scheduler;
  server::Catalog catalog{scheduler, {int64_t{1} << 30}};
};

TEST_P(OnDevice, ABatchGoesThereAndBack) {
  const Batch batch = NumberedRows(5, {4, 3});
  const Batch there = Must(batch.To(device));
  EXPECT_EQ(there.device(), device);
  EXPECT_NE(there.data(0), batch.data(0));
  EXPECT_EQ(Must(there.To(device)).data(0), there.data(0));
  EXPECT_EQ(Fingerprint(Must(there.To(Device()))), Fingerprint(batch));
}

TEST_P(OnDevice, ANonBlockingCastKeepsItsSourceUntilItIsDone) {
  std::vector<Batch> moving;
  moving.reserve(20);
  for (int i = 0; i < 20; ++i) moving.push_back(Must(NumberedRows(100 * i, {9}).To(device, true)));
  for (int i = 0; i < 20; ++i) {
    const Batch back = Must(moving[i].To(Device(), true));
    Must(back.Wait());
    EXPECT_EQ(Fingerprint(back), Fingerprint(NumberedRows(100 * i, {9})));
  }
}

TEST_P(OnDevice, KeysStayOnTheHost) {
  const Batch keys = Must(Batch::FromArrays({2}, {Array::Of(column::kKey, Ints{8, 9})}));
  const Batch there = Must(Must(NumberedRows(0, {2}).With(keys)).To(device));
  EXPECT_THAT(Must(there.Values<int64_t>(column::kKey)).back(), 9);
  EXPECT_EQ(there.Values<int64_t>("id").ok(), !device.is_cuda());
}

TEST_P(OnDevice, GathersRowsOfEveryWidthAndZeros) {
  for (const int64_t width : {1, 2, 3, 4, 8, 12, 16, 48, 4099}) {
    std::vector<uint8_t> bytes(5 * width);
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = i % 251 + 1;
    const Batch source =
        Must(Batch::FromArrays({5}, {Array::Of("a", bytes, {width}), Array::Of("b", Range(1, 5))}));
    const Ints plan = {4, kZeroRow, 0, 4, 2};
    Ints expected;
    for (const int64_t row : plan) {
      for (int64_t i = 0; i < width; ++i) expected.push_back(row < 0 ? 0 : bytes[row * width + i]);
    }
    const Batch gathered = GatherThere(source, source.shared_schema(), plan, device);
    EXPECT_EQ(Integers(gathered, "a"), expected) << width;
    EXPECT_THAT(Integers(gathered, "b"), ElementsAre(5, 0, 1, 5, 3));
  }
}

TEST_P(OnDevice, GathersMoreThanOneGridCovers) {
  std::vector<uint8_t> bytes(2 * 600'001);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = i % 251;
  const Batch source = Must(Batch::FromArrays({2}, {Array::Of("a", bytes, {600'001})}));
  const Batch gathered = GatherThere(source, source.shared_schema(), {0, 1}, device);
  EXPECT_TRUE(Fingerprint(gathered) == Fingerprint(source));
}

TEST_P(OnDevice, CastsBetweenAllDTypesAsTheHostDoes) {
  Random random(1);
  std::vector<Column> from, to;
  for (int a = 1; IsDType(a); ++a) {
    for (int b = 1; IsDType(b); ++b) {
      from.push_back({fmt::format("{} to {}", a, b), static_cast<DType>(a), {8}});
      to.push_back({from.back().name, static_cast<DType>(b), {8}});
    }
  }
  const Batch source = Must(Batch::Allocate(Must(Schema::Create(from)), {6}));
  for (size_t i = 0; i < source.schema().size(); ++i) {
    const Column& column = source.schema()[i];
    std::generate_n(source.data(i), 6 * column.bytes(), [&] {
      return static_cast<std::byte>(random.Below(column.dtype == DType::kBool ? 2 : 256));
    });
  }
  const SchemaPtr target = Must(Schema::Create(to));
  const Ints plan = {5, 1, kZeroRow, 0, 3, 2, 4};
  EXPECT_TRUE(Fingerprint(GatherThere(source, target, plan, device)) ==
              Fingerprint(GatherThere(source, target, plan, Device())));
}

TEST_P(OnDevice, ATableGivesTheHostTablesSamplesForOneSeed) {
  const auto here = MakeTable("here", Device());
  const auto there = MakeTable("there", device);
  Random random(3);
  for (int64_t round = 0, written = 0; round < 60; ++round) {
    // Bursts longer than the staging queue, and writes larger than the table.
    for (int64_t writes = 1 + random.Below(20); writes > 0; --writes) {
      const int64_t rows = 1 + random.Below(round % 10 == 9 ? 250 : 20);
      Must(here->Write({NumberedRows(written, {rows})}));
      Must(there->Write({NumberedRows(written, {rows})}));
      written += rows;
    }
    const Batch sample = server::SampleOf(*there, 64);
    ASSERT_TRUE(AreNumberedRows(sample));
    ASSERT_EQ(Integers(sample, "id"), NumbersOfKeys(Integers(sample, column::kKey)));
    ASSERT_EQ(Fingerprint(sample), Fingerprint(server::SampleOf(*here, 64)));
  }
}

TEST_P(OnDevice, EveryKindOfTableAndSampleGivesTheHostsBytes) {
  for (const std::string options :
       {"sampler: 'prioritized' remover: 'uniform'", "remover: 'min_heap'", "frame_stack: 4",
        "sampler: 'lifo' max_times_sampled: 2"}) {
    const auto here = MakeTable("here " + options, Device(), options);
    const auto there = MakeTable("there " + options, device, options);
    StackedEnvs envs(StackedEnvs::Kind::kPadsWithZeros, 2, 4, 3);
    for (int round = 0; round < 12; ++round) {
      const Batch frames = envs.Step(round == 6 ? 130 : 20);
      server::Extend(*here, frames);
      server::Extend(*there, frames);
      for (const char* draw :
           {"", "n_step: 3 gamma: 0.9", "slice_len: 2 pad: true", "slice_len: 2 burn_in: 1",
            "slice_len: 2 n_step: 2 gamma: 1", "episodes: true"}) {
        const StatusOr<Batch> expected = server::TrySample(*here, 8, draw);
        const StatusOr<Batch> sample = server::TrySample(*there, 8, draw);
        ASSERT_EQ(sample.status().code(), expected.status().code());
        ASSERT_TRUE(sample.ok() ? Fingerprint(*sample) == Fingerprint(*expected)
                                : round > 0 || options.starts_with("sampler: 'lifo'"))
            << options << "; " << draw;
      }
    }
  }
}

TEST_P(OnDevice, CastSamplesDrawnTogetherAreTheHostsDrawnSingly) {
  const std::string options = R"(frame_stack: 4 sampler: 'prioritized'
      transforms {dtype_cast {column: 'observation' dtype: 'float16' scale: 0.001}}
      transforms {dtype_cast {column: 'observation' dtype: 'int16' scale: -7}}
      transforms {dtype_cast {column: 'next/reward' dtype: 'bfloat16' scale: 0.3}}
      transforms {dtype_cast {column: 'sample/weight' dtype: 'float64'}})";
  const auto here = MakeTable("here", Device(), options);
  const auto there = MakeTable("there", device, options);
  const Batch frames = StackedEnvs(StackedEnvs::Kind::kPadsWithNoise, 2, 4, 9).Step(30);
  server::Extend(*here, frames);
  server::Extend(*there, frames);
  for (const char* draw : {"", "n_step: 3 gamma: 0.9", "slice_len: 3 pad: true"}) {
    const auto sampler = server::OpenSampler(*there, 7, draw);
    ASSERT_TRUE(Must(sampler->Admitted()));
    const std::vector<server::Sample> samples = Must(sampler->Draw(std::vector(5, 0.4)));
    ASSERT_EQ(samples.size(), 5);
    for (const server::Sample& sample : samples) {
      EXPECT_TRUE(Fingerprint(sample.batch) == Fingerprint(server::SampleOf(*here, 7, draw)))
          << draw;
    }
  }
}

// With frame_stack 3, the last axis of a [4, 3] observation holds the images.
TEST_P(OnDevice, ChannelLastStacksDrawnTogetherAreAPlainTablesDrawnSingly) {
  for (const std::string cast :
       {"", "transforms {dtype_cast {column: 'observation' dtype: 'float32' scale: 0.5}}"}) {
    const auto plain = MakeTable("plain " + cast, Device(), cast);
    const auto packed =
        MakeTable("packed " + cast, device, "frame_stack: 3 frame_capacity: 900 " + cast);
    StackedEnvs envs(StackedEnvs::Kind::kPadsWithNoise, 2, 4, 9);
    for (int write = 0; write < 3; ++write) {
      const Batch frames = envs.Step(10);
      server::Extend(*plain, frames);
      server::Extend(*packed, frames);
    }
    for (const char* draw : {"", "n_step: 3 gamma: 0.9", "slice_len: 3 pad: true"}) {
      const auto sampler = server::OpenSampler(*packed, 7, draw);
      ASSERT_TRUE(Must(sampler->Admitted()));
      for (const server::Sample& sample : Must(sampler->Draw(std::vector(5, 0.4)))) {
        EXPECT_TRUE(Fingerprint(server::Without(sample.batch, {column::kKey})) ==
                    Fingerprint(server::Without(server::SampleOf(*plain, 7, draw), {column::kKey})))
            << cast << draw;
      }
    }
  }
}

// The host looks these up in a table, once there are enough of them.
TEST_P(OnDevice, EveryNarrowValueIsScaledAsItWouldBeAlone) {
  std::vector<uint16_t> values(3 << 16);
  std::iota(values.begin(), values.end(), 0);
  const auto bytes = std::as_bytes(std::span(values));
  for (const DType from : {DType::kUint8, DType::kInt8, DType::kFloat16, DType::kInt16}) {
    for (const DType to : {DType::kInt8, DType::kBfloat16, DType::kFloat32, DType::kInt64}) {
      const int64_t count = SizeOf(from) == 1 ? 1024 : std::ssize(values);
      const Batch source =
          Must(Batch::FromArrays({1}, {{{"a", from, {count}}, bytes.first(count * SizeOf(from))}}));
      const Batch on_device = Must(source.To(device));
      const Batch cast =
          Must(Batch::Allocate(Must(Schema::Create({{"a", to, {count}}})), {1}, {device}));
      std::vector<GatherColumn> columns = GatherColumns(on_device, cast);
      columns[0].chain = {1, {{to, 0.37}}};
      const auto stream = Must(Stream::Create(device));
      Must(stream->Gather(columns, Ints{0}));
      Must(stream->Synchronize());
      std::vector<std::byte> expected(cast.bytes());
      for (int64_t i = 0; i < count; ++i) {
        CastValue(columns[0], source.data(0) + i * SizeOf(from), &expected[i * SizeOf(to)]);
      }
      EXPECT_TRUE(std::equal(expected.begin(), expected.end(), Must(cast.To(Device())).data(0)))
          << NameOf(from) << " to " << NameOf(to);
    }
  }
}

// XXH3 takes another course at 4, 9, 17, 129 and 241 bytes, and at each 1024.
TEST_P(OnDevice, ObservationsOfEverySizeHashAsOnTheHost) {
  if (!device.is_cuda()) GTEST_SKIP() << "only a GPU has a hash of its own";
  Random random(4);
  const auto stream = Must(Stream::Create(device));
  const Buffer pinned = Must(AllocateBuffer(70 * sizeof(ObservationHashes), {.pinned = true}));
  auto* const hashes = reinterpret_cast<ObservationHashes*>(pinned.get());
  for (int64_t size = 1; size < 2200; size += size < 330 || size % 1024 < 70 ? 1 : 31) {
    // The second pair's hash has the first's as its seed.
    std::vector<Column> columns;
    for (const std::string name : {"observation/a", "observation/b"}) {
      for (const std::string prefix : {"", "next/"})
        columns.push_back({prefix + name, DType::kUint8, {size}});
    }
    const int64_t rows = size % 100 == 1 ? 70 : 3;
    const Batch frames = Must(Batch::Allocate(Must(Schema::Create(columns)), {rows}));
    for (size_t i = 0; i < columns.size(); ++i) {
      std::generate_n(frames.data(i), frames.bytes(i),
                      [&] { return static_cast<std::byte>(random.Bits()); });
    }
    const Batch there = Must(frames.To(device));
    Must(HashObservationsOn(*stream, there, hashes));
    Must(stream->Synchronize());
    const std::vector<ObservationHashes> expected = HashObservations(frames, Range(0, rows));
    for (int64_t row = 0; row < rows; ++row) {
      ASSERT_EQ(hashes[row].current, expected.at(row).current) << size;
      ASSERT_EQ(hashes[row].next, expected[row].next) << size;
    }
  }
}

TEST_P(OnDevice, ASlicesKeyAndWeightKeepTheirOneAxis) {
  const auto table = MakeTable("slices", device, "sampler: 'prioritized'");
  server::Extend(*table, NumberedSteps(0, 9), "env");
  const Batch sample = server::SampleOf(*table, 3, "slice_len: 4");
  const Batch there = Must(sample.To(device));
  EXPECT_EQ(Must(there.Values<int64_t>(column::kKey)).size(), 3);
  EXPECT_THAT(Reals(Must(there.To(Device())), column::kWeight), ElementsAre(1, 1, 1));
  EXPECT_TRUE(Fingerprint(Must(there.To(Device()))) == Fingerprint(sample));
}

TEST_P(OnDevice, AWarmTableAndWarmCastsAllocateNothing) {
  const auto table = MakeTable("replay", device);
  const auto round = [&] {
    for (int i = 0; i < 6; ++i) Must(table->Write({NumberedRows(0, {16})}));
    Must(server::SampleOf(*table, 32).To(device));
  };
  for (int i = 0; i < 10; ++i) round();
  const int64_t warm = Allocations();
  EXPECT_GE(warm, device.is_cuda() ? 3 : 0);
  for (int i = 0; i < 100; ++i) round();
  EXPECT_EQ(Allocations(), warm);
}

TEST_P(OnDevice, ThreadsCastSideBySide) {
  const Batch shared = Must(NumberedRows(7, {50}).To(device, true));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 25; ++i) {
        const Batch own = NumberedRows(t * 1000 + i, {50});
        EXPECT_EQ(Fingerprint(Must(Must(own.To(device)).To(Device()))), Fingerprint(own));
        EXPECT_EQ(Integers(Must(shared.To(Device())), "id"), Range(7, 50));
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, OnDevice, kEveryDevice, DeviceTestName);

TEST(Device, RefusesWhatIsMisspeltOrNotThere) {
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cpu:1x", "cuda:99999999999", "CPU"}) {
    EXPECT_TRUE(IsInvalid(Device::Parse(name), "is not cpu, cpu:N, cuda or cuda:N")) << name;
  }
  EXPECT_EQ(Must(Device::Parse("cpu:0")), Must(Device::Parse("cpu")));
  EXPECT_TRUE(Fails(Device::Parse("cuda:99"), StatusCode::kFailedPrecondition,
                    Gpus().ok() ? "the last GPU here is" : MessageOf(Gpus().status())));
}

TEST(Device, PinningNeedsNoGpu) {
  const Batch pinned = Must(NumberedRows(0, {3}).PinMemory());
  EXPECT_EQ(pinned.is_pinned(), Gpus().ok());
  EXPECT_TRUE(AreNumberedRows(pinned));
}

}  // namespace
}  // namespace forebay
