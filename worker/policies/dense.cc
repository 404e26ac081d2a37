#include "worker/policies/dense.h"

#include <Eigen/Core>

namespace forebay {

void FOREBAY_DENSE(const DenseLayerView& layer, const float* input, int64_t rows, float* output) {
  // Eigen is column-major, so each matrix here is the transpose of the array under it.
  const Eigen::Map<const Eigen::MatrixXf> weight(layer.weight, layer.outputs, layer.inputs);
  const Eigen::Map<const Eigen::MatrixXf> in(input, layer.inputs, rows);
  Eigen::Map<Eigen::MatrixXf> out(output, layer.outputs, rows);
  out.colwise() = Eigen::Map<const Eigen::VectorXf>(layer.bias, layer.outputs);
  out.noalias() += weight * in;
  Eigen::Map<Eigen::ArrayXf> values(output, out.size());
  if (layer.activation == Activation::kTanh) values = values.tanh();
  if (layer.activation == Activation::kRelu) values = values.max(0.0F);
}

}  // namespace forebay
