#include "server/config/config_file.h"
#include "server/config/option_changes.h"
#include "server/config/options.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

std::string CastText(const std::string& column, const std::string& dtype,
                     const std::string& more = "") {
  return fmt::format(" transforms {{dtype_cast {{column: '{}' dtype: '{}' {}}}}}", column, dtype,
                     more);
}

constexpr char kQueueOf256[] = "capacity: 256 sampler: 'fifo' max_times_sampled: 1";
constexpr char kFromPixels[] = "orig_dtype: 'uint8' scale: 0.00392156862745098";

template <typename T>
Batch Observations(const std::vector<T>& values) {
  return Must(Batch::FromArrays(
      {std::ssize(values)},
      {Array::Of(column::kObservation, values), Array::Of(column::kNextObservation, values)}));
}

DType DTypeIn(const Schema& schema, const std::string& name) {
  return schema[schema.Find(name).value()].dtype;
}

using DTypeCasts = TableTest;

TEST_F(DTypeCasts, PixelsGoInRawOrScaledAndComeOutAsTheyWouldDivided) {
  Table& table = Make(kQueueOf256 + CastText("observation", "float32", kFromPixels));
  std::vector<uint8_t> raw(256);
  std::iota(raw.begin(), raw.end(), 0);
  std::vector<float> scaled;
  scaled.reserve(raw.size());
  for (const uint8_t pixel : raw) scaled.push_back(static_cast<float>(pixel) / 255);
  for (const Batch& written :
       {Observations(raw), Observations(scaled), Observations(Range(0, 256))}) {
    Extend(table, written);
    EXPECT_EQ(DTypeIn(table.contents()->schema(), column::kNextObservation), DType::kUint8);
    EXPECT_EQ(Fingerprint(Without(SampleOf(table, 256), {column::kKey})),
              Fingerprint(Observations(scaled)));
  }
}

TEST_F(DTypeCasts, AValueThatDoesNotFitRefusesTheWrite) {
  const Table& pixels = Make(kQueueOf256 + CastText("observation", "float32", kFromPixels));
  for (const float value : {255.0F, -0.1F, NAN, INFINITY}) {
    EXPECT_TRUE(
        IsInvalid(pixels.CastIn(Observations(std::vector{0.5F, value})), "uint8 cannot hold"))
        << value;
  }
  EXPECT_TRUE(IsInvalid(pixels.CastIn(Observations(Ints{256})),
                        "uint8 cannot hold 256; nothing was written"));
  const Table& flags = Make(kQueueOf256 + CastText("observation", "float32", "orig_dtype: 'bool'"));
  EXPECT_TRUE(flags.CastIn(Observations(std::vector{0.0F, 1.0F})).ok());
  EXPECT_TRUE(IsInvalid(flags.CastIn(Observations(std::vector{0.5F})), "bool cannot hold 0.5"));
  const Table& halves =
      Make(kQueueOf256 + CastText("observation", "float32", "orig_dtype: 'float16'"));
  EXPECT_TRUE(
      IsInvalid(halves.CastIn(Observations(std::vector{1e5F})), "float16 cannot hold 100000"));
  EXPECT_TRUE(halves.CastIn(Observations(std::vector{65504.0F, INFINITY, NAN})).ok());
}

TEST_F(DTypeCasts, AValueThatCouldNotComeOutRefusesTheWrite) {
  const auto cast_in = [this](const std::string& casts, const auto& values) {
    return Make(kQueueOf256 + casts).CastIn(Observations(values));
  };
  const std::string to_int8 = CastText("observation", "int8");
  EXPECT_TRUE(cast_in(to_int8, Ints{-128, 0, 127}).ok());
  EXPECT_TRUE(IsInvalid(cast_in(to_int8, Ints{0, 128, -1}), "int8 cannot hold 128"));
  EXPECT_TRUE(IsInvalid(cast_in(to_int8, Ints{0, -129, 1}), "int8 cannot hold -129"));
  EXPECT_TRUE(cast_in(to_int8, std::vector{-128.9F, 127.9F}).ok());
  for (const float value : {128.0F, -129.0F, NAN, -INFINITY}) {
    EXPECT_TRUE(IsInvalid(cast_in(to_int8, std::vector{1.0F, value, 2.0F}), "int8 cannot hold"));
  }
  EXPECT_TRUE(IsInvalid(cast_in(CastText("observation", "int64"),
                                std::vector<uint64_t>{INT64_MAX, uint64_t{1} << 63}),
                        "int64 cannot hold"));
  EXPECT_TRUE(
      IsInvalid(cast_in(CastText("observation", "uint8", "scale: 2"), std::vector<uint8_t>{128}),
                "128 times the scale, which is 256"));
  const std::string to_half = CastText("observation", "float16");
  EXPECT_TRUE(cast_in(to_half, std::vector{65504.0F, INFINITY, NAN}).ok());
  EXPECT_TRUE(IsInvalid(cast_in(to_half, std::vector{INFINITY, 1e5F}), "cannot hold 100000"));
  EXPECT_TRUE(IsInvalid(cast_in(to_int8 + CastText("observation", "int64"), Ints{300}),
                        "int8 cannot hold 300"));
  EXPECT_TRUE(cast_in(CastText("observation", "bool"), Ints{0, 7}).ok());
}

TEST_F(DTypeCasts, AReturnThatDoesNotFitFailsItsSample) {
  Table& table = Make("capacity: 9 sampler: 'fifo'" + CastText("reward", "int8"));
  Extend(table, Steps(1, 0, {100, 100}, Ending::kTerminated));
  EXPECT_TRUE(IsInvalid(TrySample(table, 1, "n_step: 2 gamma: 1"), "int8 cannot hold 200"));
  EXPECT_THAT(Reals(SampleOf(table, 1), column::kReward), ElementsAre(100));
}

TEST_F(DTypeCasts, ATablesOwnSampleIsTakenBackThroughEveryCast) {
  Table& table = Make(kQueueOf256 + CastText("observation", "float32", "scale: 0.5") +
                      CastText("observation", "float64", "scale: 3"));
  Extend(table, Observations(std::vector<uint8_t>{7}));
  Extend(table, Must(table.CastsForCaller()(SampleOf(table, 1))));
  EXPECT_THAT(Reals(SampleOf(table, 1), column::kNextObservation), ElementsAre(10.5));
}

TEST_F(DTypeCasts, AListComposesAndIsUndoneInReverse) {
  Table& table =
      Make(kQueueOf256 + CastText("observation", "int32", "orig_dtype: 'float32' scale: 10") +
           CastText("observation", "float64", "orig_dtype: 'int32' scale: 0.5"));
  // As it comes out, in any float; and as the whole number that it is between the two.
  Extend(table, Observations(std::vector{6.4}));
  Extend(table, Observations(std::vector{6.5F}));
  Extend(table, Observations(std::vector<int32_t>{13}));
  EXPECT_EQ(DTypeIn(table.contents()->schema(), column::kObservation), DType::kFloat32);
  EXPECT_THAT(Reals(SampleOf(table, 3), column::kObservation), ElementsAre(6.5, 6.5, 6.5));
}

TEST_F(DTypeCasts, AFloatIsDividedWhateverItsWidth) {
  Table& table =
      Make(kQueueOf256 + CastText("observation", "float16", "orig_dtype: 'float32' scale: 0.5"));
  Extend(table, Observations(std::vector{4.0F}));
  Extend(table, Observations(std::vector{4.0}));
  Extend(table, Observations(Ints{4}));
  EXPECT_THAT(Reals(SampleOf(table, 3), column::kObservation), ElementsAre(4, 4, 4));
}

TEST_F(DTypeCasts, AScaleAloneIsUndoneOnlyWithOrigDType) {
  Table& both_ways =
      Make(kQueueOf256 + CastText("observation", "float32", "orig_dtype: 'float32' scale: 4"));
  Table& out_only = Make(kQueueOf256 + CastText("observation", "float32", "scale: 4"));
  for (Table* table : {&both_ways, &out_only}) Extend(*table, Observations(std::vector{3.0F}));
  EXPECT_THAT(Reals(SampleOf(both_ways, 1), column::kObservation), ElementsAre(3));
  EXPECT_THAT(Reals(SampleOf(out_only, 1), column::kObservation), ElementsAre(12));
}

TEST_F(DTypeCasts, WhatSamplingMakesIsCastTooAndPaddingStaysZero) {
  Table& table = Make("capacity: 9 sampler: 'fifo'" + CastText("reward", "float64", "scale: 0.5") +
                      CastText("next/done", "float32") + CastText("sample/mask", "int8") +
                      CastText("observation", "float16", "scale: -1"));
  Extend(table, Steps(1, 0, {2, 4}, Ending::kTerminated));
  const Batch sample = SampleOf(table, 1, "slice_len: 3 pad: true n_step: 2 gamma: 0.5");
  EXPECT_THAT(Must(sample.Values<double>(column::kReward)).size(), 3);
  EXPECT_THAT(Reals(sample, column::kReward), ElementsAre(2, 2, 0));
  EXPECT_THAT(Reals(sample, column::kNextObservation), ElementsAre(-102, -102, 0));
  EXPECT_EQ(DTypeIn(sample.schema(), column::kDone), DType::kFloat32);
  EXPECT_EQ(DTypeIn(sample.schema(), column::kSampleMask), DType::kInt8);
  EXPECT_THAT(Reals(sample, column::kSampleMask), ElementsAre(1, 1, 0));
}

TEST_F(DTypeCasts, AMisspeltColumnRefusesTheFirstWrite) {
  Table& table = Make(kQueueOf256 + CastText("obs", "float32"));
  EXPECT_TRUE(
      IsInvalid(table.Write({Observations(Ints{1})}),
                "a DTypeCast is for the column \"obs\", but the frames have \"next/observation\""));
}

TEST(Transforms, AreChecked) {
  const std::string once = CastText("a", "int8");
  for (const auto& [transforms, error] : std::vector<std::pair<std::string, std::string>>{
           {CastText("a", "float"), "the DTypeCast of \"a\": dtype is \"float\""},
           {CastText("a", "int8", "orig_dtype: ''"), "orig_dtype is \"\""},
           {CastText("a", "int8", "scale: 0"), "scale is 0"},
           {CastText("a", "int8", "scale: nan"), "scale is nan"},
           {CastText("sample/key", "int32"), "keys are always int64"},
           {CastText("reward", "float32", "orig_dtype: 'float16'"), "always stored as float32"},
           {fmt::format("{0}{0}{0}{0}{1}", once, CastText("next/a", "int8")), "at most 4 casts"},
           {"transforms {device_cast {device: 'gpu'}}", "DeviceCast: device \"gpu\""},
           {"transforms {}", "must have device_cast or dtype_cast"}}) {
    EXPECT_TRUE(IsInvalid(Resolve(Proto<v1::TableOptions>("capacity: 1 " + transforms)), error));
    EXPECT_TRUE(IsInvalid(
        Resolve(Proto<v1::CollectorOptions>("num_workers: 1 frames_per_batch: 1 " + transforms)),
        error));
  }
  EXPECT_TRUE(IsInvalid(Resolve(Proto<v1::CollectorOptions>("mode: 'async' tables: 't'" + once)),
                        "give it to the table"));
  EXPECT_TRUE(IsInvalid(Resolve(Proto<v1::CollectorOptions>(
                            "num_workers: 1 frames_per_batch: 1" +
                            CastText("reward", "float32", "orig_dtype: 'float32' scale: 2"))),
                        "leave orig_dtype out"));
}

TEST(Transforms, ComeFromAConfigFile) {
  const auto parse = [](const std::string& list) {
    return ParseConfig("[tables.t]\ntransforms = " + list, "f");
  };
  const v1::ServerOptions options = Must(parse(
      R"([{dtype_cast = {column = "a", dtype = "int8", scale = 2}}, {device_cast = {device = "cuda"}}])"));
  EXPECT_TRUE(
      ExpectSameOptions(options.tables().at("t"),
                        Proto<v1::TableOptions>(CastText("a", "int8", "scale: 2") +
                                                "transforms {device_cast {device: 'cuda'}}"))
          .ok());
  EXPECT_TRUE(Fails(ExpectSameOptions(options.tables().at("t"), v1::TableOptions()),
                    StatusCode::kAlreadyExists, R"(transforms [dtype_cast { column: "a")"));
  EXPECT_TRUE(IsInvalid(parse("3"), "line 2: transforms must be a list"));
  EXPECT_TRUE(IsInvalid(parse("[3]"), "line 2: transforms must be made of tables"));
  EXPECT_TRUE(IsInvalid(parse("[{dtype_cast = {colum = 1}}]"), "unknown key \"colum\""));
  EXPECT_TRUE(
      IsInvalid(parse("[{dtype_cast = {}, device_cast = {}}]"), "needs a table of its own"));
}

}  // namespace
}  // namespace forebay::server
