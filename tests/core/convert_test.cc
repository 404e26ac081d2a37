#include "core/device/convert.h"

#include "tests/support/testing.h"

namespace forebay {
namespace {

template <typename To, typename From>
To Cast(From value, DType to = DTypeOf<To>(), DType from = DTypeOf<From>()) {
  To result = {};
  convert::Convert(reinterpret_cast<std::byte*>(&value), from,
                   reinterpret_cast<std::byte*>(&result), to);
  return result;
}

TEST(Convert, RoundsShortFloatsToNearestEven) {
  const std::pair<double, uint16_t> halves[] = {
      {1, 0x3C00},           {-2, 0xC000},    {-0.0, 0x8000},    {1 + 0x1p-11, 0x3C00},
      {1 + 0x3p-11, 0x3C02}, {65519, 0x7BFF}, {65520, 0x7C00},   {1e300, 0x7C00},
      {0x1p-24, 1},          {0x1p-25, 0},    {0x1p-14, 0x0400}, {-NAN, 0x7E00}};
  for (const auto& [value, bits] : halves)
    EXPECT_EQ(Cast<uint16_t>(value, DType::kFloat16), bits) << value;
  EXPECT_EQ(Cast<uint16_t>(1 + 0x1p-8, DType::kBfloat16), 0x3F80);
  EXPECT_EQ(Cast<uint16_t>(1 + 0x3p-8, DType::kBfloat16), 0x3F82);
}

TEST(Convert, EveryShortFloatSurvivesARoundTrip) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
      const auto value = Cast<float>(static_cast<uint16_t>(bits), DType::kFloat32, dtype);
      if (std::isnan(value)) continue;
      ASSERT_EQ(Cast<uint16_t>(value, dtype), bits);
      ASSERT_TRUE(dtype == DType::kFloat16 || std::bit_cast<uint32_t>(value) == bits << 16);
    }
  }
}

TEST(Convert, FloatsSaturateAndIntegersKeepEveryBit) {
  EXPECT_EQ(Cast<uint8_t>(300.0), 255);
  EXPECT_EQ(Cast<uint8_t>(-3.0), 0);
  EXPECT_EQ(Cast<int8_t>(-300.0), -128);
  EXPECT_EQ(Cast<int32_t>(-2.9F), -2);
  EXPECT_EQ(Cast<int32_t>(NAN), 0);
  EXPECT_EQ(Cast<int64_t>(1e30), INT64_MAX);
  EXPECT_EQ(Cast<int64_t>(int8_t{-5}), -5);
  EXPECT_EQ(Cast<uint64_t>((int64_t{1} << 53) + 1), (uint64_t{1} << 53) + 1);
  EXPECT_EQ(Cast<double>(UINT64_MAX), 0x1p64);
  EXPECT_TRUE(Cast<bool>(256));
}

}  // namespace
}  // namespace forebay
