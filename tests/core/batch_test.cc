#include "core/wire/codec.h"
#include "tests/support/testing.h"

namespace forebay {
namespace {

TEST(Batch, AlignsEveryColumnAndIgnoresTheirOrder) {
  const Batch batch = NumberedRows(0, {3, 5});
  EXPECT_EQ(batch.rows(), 15);
  for (size_t i = 0; i < 3; ++i) EXPECT_EQ(reinterpret_cast<uintptr_t>(batch.data(i)) % 64, 0);
  const Array a = Array::Of("a", std::span(batch.data<int64_t>("id"), 2));
  const Array b = Array::Of("b", std::span(batch.data<float>("wide"), 2));
  EXPECT_EQ(Fingerprint(Must(Batch::FromArrays({2}, {a, b}))),
            Fingerprint(Must(Batch::FromArrays({2}, {b, a}))));
}

TEST(Batch, AViewOutlivesItsBatch) {
  const Batch view = NumberedRows(100, {10}).Rows(4, 2);
  const Batch other = NumberedRows(0, {10});
  EXPECT_THAT(Integers(view, "id"), ElementsAre(104, 105));
}

TEST(Batch, SaysWhatIsWrongWithARead) {
  const Batch batch = NumberedRows(0, {2});
  EXPECT_TRUE(
      Fails(batch.Values<float>("wid"), StatusCode::kNotFound, "it has \"id\", \"odd\", \"wide\""));
  EXPECT_TRUE(IsInvalid(batch.Values<double>("wide"), "is float32, not float64"));
  EXPECT_TRUE(IsInvalid(Batch::FromArrays({3}, {Array::Of("a", Ints{1, 2})}), "has 16 bytes"));
}

TEST(Codec, RoundTripsEveryRank) {
  for (const Shape& shape : {Shape{}, Shape{0}, Shape{7}, Shape{2, 3, 4}}) {
    const Batch batch = NumberedRows((int64_t{1} << 53) + 1, shape);
    v1::Batch message;
    EncodeBatch(batch, message);
    EXPECT_EQ(Fingerprint(Must(DecodeBatch(message, nullptr))), Fingerprint(batch));
  }
}

TEST(Codec, NamesEachKindOfMalformedTensor) {
  const std::pair<const char*, const char*> cases[] = {
      {"shape: 2 columns {name: 'a' dtype: DTYPE_INT16 shape: 2 data: 'abc'}",
       "has 3 bytes, but int16[2] takes 4"},
      {"shape: 2 columns {name: 'a' dtype: DTYPE_UINT8 shape: 3 data: 'abc'}",
       "does not begin with the batch's [2]"},
      {"shape: 2 columns {name: 'a' dtype: DTYPE_UINT8 data: 'ab'}", "has the shape []"},
      {"columns {name: 'a' data: 'a'}", "unknown dtype 0"},
      {"columns {name: 'a' dtype: 99 data: 'a'}", "unknown dtype 99"},
      {"columns {dtype: DTYPE_UINT8 data: 'a'}", "needs a name"},
      {"columns {name: 'a' dtype: DTYPE_BOOL data: 'a'}", "byte above 1"},
      {"columns {name: 'a' dtype: DTYPE_UINT8 shape: [-1, -1] data: 'a'}", "negative axis"},
      {"columns {name: 'a' dtype: DTYPE_UINT8 shape: [4294967296, 4294967296]}", "too large"},
      {"shape: [4294967296, 4294967296, 0]", "too large"},
      {"columns {name: 'a' dtype: DTYPE_UINT8 data: 'a'} columns {name: 'a' dtype: DTYPE_UINT8 "
       "data: 'a'}",
       "given twice"}};
  for (const auto& [text, error] : cases) {
    EXPECT_TRUE(IsInvalid(DecodeBatch(Proto<v1::Batch>(text), nullptr), error)) << text;
  }
}

}  // namespace
}  // namespace forebay
