#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

// Marks a function that GPU kernels call too.
#ifdef __CUDACC__
#define FOREBAY_HOST_DEVICE __host__ __device__
#else
#define FOREBAY_HOST_DEVICE
#endif

namespace forebay {

// The numbers are those of the wire API and of env plugins.
enum class DType : int32_t {
  kBool = 1,
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
};

constexpr bool IsDType(int32_t number) {
  return number >= static_cast<int32_t>(DType::kBool) &&
         number <= static_cast<int32_t>(DType::kFloat64);
}

FOREBAY_HOST_DEVICE constexpr bool IsFloat(DType dtype) { return dtype >= DType::kFloat16; }

FOREBAY_HOST_DEVICE constexpr int64_t SizeOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kInt8:
    case DType::kUint8:
      return 1;
    case DType::kInt16:
    case DType::kUint16:
    case DType::kFloat16:
    case DType::kBfloat16:
      return 2;
    case DType::kInt32:
    case DType::kUint32:
    case DType::kFloat32:
      return 4;
    default:
      return 8;
  }
}

constexpr const char* NameOf(DType dtype) {
  constexpr const char* kNames[] = {"bool",     "int8",    "uint8",  "int16",  "uint16",
                                    "int32",    "uint32",  "int64",  "uint64", "float16",
                                    "bfloat16", "float32", "float64"};
  return kNames[static_cast<int32_t>(dtype) - 1];
}

constexpr std::optional<DType> DTypeNamed(std::string_view name) {
  for (auto number = static_cast<int32_t>(DType::kBool); IsDType(number); ++number) {
    if (name == NameOf(static_cast<DType>(number))) return static_cast<DType>(number);
  }
  return std::nullopt;
}

template <typename T>
constexpr DType DTypeOf() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  constexpr bool kSigned = std::is_signed_v<T>;
  if (std::is_same_v<T, bool>) return DType::kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  if (sizeof(T) == 1) return kSigned ? DType::kInt8 : DType::kUint8;
  if (sizeof(T) == 2) return kSigned ? DType::kInt16 : DType::kUint16;
  if (sizeof(T) == 4) return kSigned ? DType::kInt32 : DType::kUint32;
  return kSigned ? DType::kInt64 : DType::kUint64;
}

}  // namespace forebay
