#pragma once

#include <optional>
#include <string>

#include "forebay/v1/options.pb.h"

// Where the DeviceCasts among a table's or a collector's transforms leave a batch, if they move it.
namespace forebay {

using TransformList = google::protobuf::RepeatedPtrField<v1::Transform>;

inline std::optional<std::string> OutwardDevice(const TransformList& transforms) {
  std::optional<std::string> device;
  for (const v1::Transform& transform : transforms) {
    if (transform.has_device_cast()) device = transform.device_cast().device();
  }
  return device;
}

inline std::optional<std::string> InwardDevice(const TransformList& transforms) {
  for (const v1::Transform& transform : transforms) {
    if (transform.device_cast().has_orig_device()) return transform.device_cast().orig_device();
  }
  return std::nullopt;
}

}  // namespace forebay
