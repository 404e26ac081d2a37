#include "worker/policies/network.h"

#include <algorithm>

#include "core/data/batch_ops.h"
#include "core/util/text.h"

namespace forebay {
namespace {

constexpr std::string_view kWeight = "weight";
constexpr std::string_view kBias = "bias";

auto* PickDense() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return DenseAvx2;
#endif
  return DenseBaseline;
}

// Pads each run of digits, so that "2." sorts before "10.".
std::string SortKey(const std::string& name) {
  std::string key;
  for (size_t at = 0; at < name.size();) {
    const size_t digits = std::min(name.find_first_not_of("0123456789", at), name.size()) - at;
    key += digits == 0 ? name.substr(at, 1) : fmt::format("{:0>20}", name.substr(at, digits));
    at += std::max<size_t>(digits, 1);
  }
  return key;
}

}  // namespace

StatusOr<std::vector<float>> FiniteFloats(const Batch& tensors, size_t index) {
  const Column& column = tensors.schema()[index];
  FOREBAY_ASSIGN(const Batch cast,
                 CastColumn(tensors, index, {column.name, DType::kFloat32, column.shape}));
  const auto* values = cast.data<float>(column.name);
  if (!std::all_of(values, values + column.elements(), [](float v) { return std::isfinite(v); })) {
    return Invalid("tensor {} holds NaN or infinity", Quote(column.name));
  }
  return std::vector<float>(values, values + column.elements());
}

Network Network::Initial(const std::vector<int64_t>& sizes, Activation activation, Random& random) {
  Network network(activation);
  for (size_t i = 1; i < sizes.size(); ++i) {
    Layer layer = {sizes[i - 1], std::vector<float>(sizes[i - 1] * sizes[i]),
                   std::vector<float>(sizes[i])};
    const double bound = 1 / std::sqrt(static_cast<double>(layer.inputs));
    for (std::vector<float>* values : {&layer.weight, &layer.bias}) {
      for (float& value : *values) value = static_cast<float>(random.Uniform(-bound, bound));
    }
    network.layers_.push_back(std::move(layer));
  }
  return network;
}

StatusOr<Network::Layer> Network::ReadLayer(const Batch& tensors, const std::string& prefix) {
  const Schema& schema = tensors.schema();
  const size_t weight_at = *schema.Find(prefix + std::string(kWeight));
  const Column& weight = schema[weight_at];
  if (weight.shape.size() != 2 || weight.elements() == 0) {
    return Invalid("tensor {} has the shape {}; it must be [outputs,inputs]", Quote(weight.name),
                   ShapeText(weight.shape));
  }
  const int64_t outputs = weight.shape[0];
  Layer layer = {weight.shape[1], std::vector<float>(weight.elements()),
                 std::vector<float>(outputs)};
  FOREBAY_ASSIGN(const std::vector<float> by_output, FiniteFloats(tensors, weight_at));
  for (int64_t out = 0; out < outputs; ++out) {
    for (int64_t in = 0; in < layer.inputs; ++in)
      layer.weight[in * outputs + out] = by_output[out * layer.inputs + in];
  }
  if (const std::optional<size_t> bias_at = schema.Find(prefix + std::string(kBias))) {
    const Column& bias = schema[*bias_at];
    if (bias.shape != Shape{outputs}) {
      return Invalid("tensor {} has the shape {}; it must be [{}]", Quote(bias.name),
                     ShapeText(bias.shape), outputs);
    }
    FOREBAY_ASSIGN(layer.bias, FiniteFloats(tensors, *bias_at));
  }
  return layer;
}

StatusOr<Network> Network::FromTensors(const Batch& tensors, Activation activation) {
  std::vector<std::string> prefixes;
  for (const Column& tensor : tensors.schema().columns()) {
    const std::string& name = tensor.name;
    if (name.ends_with(kWeight)) {
      prefixes.push_back(name.substr(0, name.size() - kWeight.size()));
    } else if (!name.ends_with(kBias) ||
               !tensors.Has(name.substr(0, name.size() - kBias.size()).append(kWeight))) {
      return Invalid("tensor {} is neither a layer's weight nor its bias", Quote(name));
    }
  }
  if (prefixes.empty()) return Invalid("there is no tensor whose name ends in \"weight\"");
  std::sort(prefixes.begin(), prefixes.end(),
            [](const std::string& a, const std::string& b) { return SortKey(a) < SortKey(b); });

  Network network(activation);
  for (const std::string& prefix : prefixes) {
    FOREBAY_ASSIGN(Layer layer, ReadLayer(tensors, prefix));
    if (!network.layers_.empty() && layer.inputs != network.outputs()) {
      return Invalid("tensor {} takes {} inputs, but the layer before it in name order gives {}",
                     Quote(prefix + std::string(kWeight)), layer.inputs, network.outputs());
    }
    network.layers_.push_back(std::move(layer));
  }
  return network;
}

std::span<const float> Network::Forward(const float* input, int64_t rows) {
  static auto* const kDense = PickDense();
  for (Layer& layer : layers_) {
    const auto outputs = static_cast<int64_t>(layer.bias.size());
    layer.output.resize(rows * outputs);
    kDense({layer.weight.data(), layer.bias.data(), layer.inputs, outputs,
            &layer == &layers_.back() ? Activation::kNone : activation_},
           input, rows, layer.output.data());
    input = layer.output.data();
  }
  return layers_.back().output;
}

}  // namespace forebay
