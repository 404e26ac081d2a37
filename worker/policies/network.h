#pragma once

#include <vector>

#include "core/batch.h"
#include "core/util/random.h"
#include "worker/policies/dense.h"

namespace forebay {

// A multi-layer perceptron, for inference. Not thread-safe.
class Network {
 public:
  // `sizes` runs from the inputs to the outputs. Weights are drawn as torch.nn.Linear draws them.
  static Network Initial(const std::vector<int64_t>& sizes, Activation activation, Random& random);

  // Reads pairs such as "0.weight" [outputs, inputs] and "0.bias" [outputs], of any dtype. Layers
  // follow the order of their names, with numbers compared as numbers.
  static StatusOr<Network> FromTensors(const Batch& tensors, Activation activation);

  int64_t inputs() const { return layers_.front().inputs; }
  int64_t outputs() const { return static_cast<int64_t>(layers_.back().bias.size()); }

  // Takes [rows, inputs]. The result, [rows, outputs], is valid until the next call.
  std::span<const float> Forward(const float* input, int64_t rows);

 private:
  struct Layer {
    int64_t inputs;
    // As in DenseLayerView.
    std::vector<float> weight;
    std::vector<float> bias;
    std::vector<float> output;
  };

  explicit Network(Activation activation) : activation_(activation) {}
  static StatusOr<Layer> ReadLayer(const Batch& tensors, const std::string& prefix);

  Activation activation_;
  std::vector<Layer> layers_;
};

// A tensor's values as floats. Refuses NaN and infinity.
StatusOr<std::vector<float>> FiniteFloats(const Batch& tensors, size_t index);

}  // namespace forebay
