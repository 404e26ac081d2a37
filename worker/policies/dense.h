#pragma once

#include <cstdint>

namespace forebay {

enum class Activation { kNone, kTanh, kRelu };

struct DenseLayerView {
  // [inputs, outputs], row-major.
  const float* weight;
  const float* bias;
  int64_t inputs;
  int64_t outputs;
  Activation activation;
};

// `input` is [rows, inputs] and `output` is [rows, outputs]. dense.cc is compiled once for each.
void DenseBaseline(const DenseLayerView& layer, const float* input, int64_t rows, float* output);
void DenseAvx2(const DenseLayerView& layer, const float* input, int64_t rows, float* output);

}  // namespace forebay
