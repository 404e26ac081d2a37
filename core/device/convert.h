#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/device/gather.h"

// Casts between dtypes. The host and the GPU kernel share this code, and it leaves nothing to the
// hardware, so both give the same bytes: floats round to nearest even, every NaN becomes the
// positive quiet one, floats going to integers truncate and saturate (NaN gives 0), and integers
// wrap. A scaled value is worked out as a float64, and goes to the nearest integer.
namespace forebay {
namespace convert {

template <typename T>
FOREBAY_HOST_DEVICE T Load(const std::byte* from) {
  T value;
  memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
FOREBAY_HOST_DEVICE void Store(std::byte* to, T value) {
  memcpy(to, &value, sizeof(T));
}

// A 16-bit float with `fraction_bits` bits after the point: 10 for float16, 7 for bfloat16.
FOREBAY_HOST_DEVICE inline double FromShortFloat(uint16_t bits, int fraction_bits) {
  const int top_exponent = (1 << (15 - fraction_bits)) - 1;
  const int exponent = (bits & 0x7FFF) >> fraction_bits;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  double magnitude = fraction == 0 ? INFINITY : NAN;
  if (exponent < top_exponent) {
    const int significand = exponent == 0 ? fraction * 2 : fraction + (1 << fraction_bits);
    magnitude =
        ldexp(static_cast<double>(significand), exponent - top_exponent / 2 - fraction_bits);
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

FOREBAY_HOST_DEVICE inline uint16_t ToShortFloat(double value, int fraction_bits) {
  const int top_exponent = (1 << (15 - fraction_bits)) - 1;
  const int bias = top_exponent / 2;
  const int infinity = top_exponent << fraction_bits;
  if (value != value) return infinity | (1 << (fraction_bits - 1));
  const int sign = copysign(1.0, value) < 0 ? 0x8000 : 0;
  const double magnitude = fabs(value);
  if (magnitude >= ldexp(1.0, bias + 1)) return sign | infinity;
  const int exponent = magnitude < ldexp(1.0, 1 - bias) ? 1 - bias : ilogb(magnitude);
  // The significand's leading bit, and any carry from rounding, add to the exponent field.
  const int significand = static_cast<int>(rint(ldexp(magnitude, fraction_bits - exponent)));
  return sign | (((exponent + bias - 1) << fraction_bits) + significand);
}

FOREBAY_HOST_DEVICE inline bool IsSigned(DType dtype) {
  return dtype == DType::kInt8 || dtype == DType::kInt16 || dtype == DType::kInt32 ||
         dtype == DType::kInt64;
}

// In two's complement, extended to 64 bits.
FOREBAY_HOST_DEVICE inline uint64_t LoadInteger(const std::byte* from, DType dtype) {
  uint64_t bits = 0;
  memcpy(&bits, from, SizeOf(dtype));
  const uint64_t sign = IsSigned(dtype) ? uint64_t{1} << (8 * SizeOf(dtype) - 1) : 0;
  return (bits ^ sign) - sign;
}

FOREBAY_HOST_DEVICE inline double LoadFloat(const std::byte* from, DType dtype) {
  if (dtype == DType::kFloat64) return Load<double>(from);
  if (dtype == DType::kFloat32) return Load<float>(from);
  return FromShortFloat(Load<uint16_t>(from), dtype == DType::kFloat16 ? 10 : 7);
}

FOREBAY_HOST_DEVICE inline double LoadReal(const std::byte* from, DType dtype) {
  if (IsFloat(dtype)) return LoadFloat(from, dtype);
  const uint64_t integer = LoadInteger(from, dtype);
  return IsSigned(dtype) ? static_cast<double>(static_cast<int64_t>(integer))
                         : static_cast<double>(integer);
}

FOREBAY_HOST_DEVICE inline void StoreFloat(std::byte* to, DType dtype, double value) {
  const bool nan = value != value;
  if (dtype == DType::kFloat64) {
    nan ? Store<uint64_t>(to, 0x7FF8000000000000) : Store(to, value);
  } else if (dtype == DType::kFloat32) {
    nan ? Store<uint32_t>(to, 0x7FC00000) : Store(to, static_cast<float>(value));
  } else {
    Store(to, ToShortFloat(value, dtype == DType::kFloat16 ? 10 : 7));
  }
}

FOREBAY_HOST_DEVICE inline uint64_t Saturate(double value, DType dtype) {
  if (dtype == DType::kBool) return value != 0 ? 1 : 0;
  if (value != value) return 0;
  const int value_bits = static_cast<int>(8 * SizeOf(dtype)) - (IsSigned(dtype) ? 1 : 0);
  const uint64_t largest = ~uint64_t{0} >> (64 - value_bits);
  const double bound = 2 * static_cast<double>(uint64_t{1} << (value_bits - 1));
  if (value >= bound) return largest;
  if (value >= 0) return static_cast<uint64_t>(value);
  if (!IsSigned(dtype)) return 0;
  return value <= -bound ? ~largest : static_cast<int64_t>(value);
}

FOREBAY_HOST_DEVICE inline void Convert(const std::byte* from, DType from_dtype, std::byte* to,
                                        DType to_dtype) {
  if (IsFloat(to_dtype)) return StoreFloat(to, to_dtype, LoadReal(from, from_dtype));
  uint64_t integer = 0;
  if (IsFloat(from_dtype)) {
    integer = Saturate(LoadFloat(from, from_dtype), to_dtype);
  } else {
    integer = LoadInteger(from, from_dtype);
    if (to_dtype == DType::kBool) integer = integer != 0 ? 1 : 0;
  }
  memcpy(to, &integer, SizeOf(to_dtype));
}

FOREBAY_HOST_DEVICE inline void StoreScaled(std::byte* to, DType dtype, double value) {
  if (IsFloat(dtype)) return StoreFloat(to, dtype, value);
  const uint64_t integer = Saturate(rint(value), dtype);
  memcpy(to, &integer, SizeOf(dtype));
}

}  // namespace convert

// One value of a column that casts.
FOREBAY_HOST_DEVICE inline void CastValue(const GatherColumn& column, const std::byte* from,
                                          std::byte* to) {
  DType dtype = column.source_dtype;
  if (column.chain.count == 0) return convert::Convert(from, dtype, to, column.target_dtype);
  // Each step has read its value before it writes.
  std::byte between[8];
  for (int i = 0; i < column.chain.count; ++i) {
    const CastStep step = column.chain.steps[i];
    std::byte* const result = i + 1 == column.chain.count ? to : between;
    if (step.scale == 1) {
      convert::Convert(from, dtype, result, step.dtype);
    } else {
      convert::StoreScaled(result, step.dtype, convert::LoadReal(from, dtype) * step.scale);
    }
    from = result;
    dtype = step.dtype;
  }
}

}  // namespace forebay
