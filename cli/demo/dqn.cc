#include "cli/demo/dqn.h"

#include <Eigen/Core>
#include <array>

#include "core/data/columns.h"
#include "core/util/random.h"

namespace forebay::cli {
namespace {

constexpr int64_t kHidden = 64;
constexpr size_t kLayers = 3;
constexpr float kDiscount = 0.99F;
constexpr float kLearningRate = 1e-3F;
constexpr float kTargetRate = 0.02F;

// A frame is a column of every matrix of activations.
using Matrix = Eigen::MatrixXf;

// Each layer's weight, then its bias. A weight is [inputs, outputs] and column-major, so its
// memory is that of torch's [outputs, inputs].
using Parameters = std::array<Matrix, 2 * kLayers>;

// The input, then each layer's output.
using Activations = std::array<Matrix, kLayers + 1>;

void Forward(const Parameters& parameters, std::span<const float> observations,
             Activations& values) {
  const Eigen::Index inputs = parameters[0].rows();
  values[0] =
      Eigen::Map<const Matrix>(observations.data(), inputs, std::ssize(observations) / inputs);
  for (size_t layer = 0; layer < kLayers; ++layer) {
    Matrix& output = values[layer + 1];
    output.noalias() = parameters[2 * layer].transpose() * values[layer];
    output.colwise() += parameters[2 * layer + 1].col(0);
    if (layer + 1 < kLayers) output = output.cwiseMax(0.0F);
  }
}

class DoubleDqn final : public Dqn {
 public:
  DoubleDqn(int64_t observation_size, int64_t actions, uint64_t seed) {
    const std::array<int64_t, kLayers + 1> sizes = {observation_size, kHidden, kHidden, actions};
    Random random(seed);
    for (size_t i = 0; i < online_.size(); ++i) {
      const int64_t inputs = sizes[i / 2];
      const int64_t outputs = sizes[i / 2 + 1];
      online_[i] = i % 2 == 0 ? Matrix(inputs, outputs) : Matrix(outputs, 1);
      const double bound = 1 / std::sqrt(static_cast<double>(inputs));
      for (float& value : std::span(online_[i].data(), online_[i].size())) {
        value = static_cast<float>(random.Uniform(-bound, bound));
      }
      mean_[i] = square_[i] = Matrix::Zero(online_[i].rows(), online_[i].cols());
    }
    target_ = online_;
  }

  Status Learn(const Batch& sample) override {
    FOREBAY_ASSIGN(const auto observations, sample.Values<float>(column::kObservation));
    FOREBAY_ASSIGN(const auto next_observations, sample.Values<float>(column::kNextObservation));
    FOREBAY_ASSIGN(const auto actions, sample.Values<int64_t>(column::kAction));
    FOREBAY_ASSIGN(const auto rewards, sample.Values<float>(column::kReward));
    FOREBAY_ASSIGN(const auto terminated, sample.Values<bool>(column::kTerminated));
    Forward(online_, observations, now_);
    Forward(online_, next_observations, next_online_);
    Forward(target_, next_observations, next_target_);

    Matrix slope = Matrix::Zero(now_.back().rows(), sample.rows());
    for (int64_t frame = 0; frame < sample.rows(); ++frame) {
      Eigen::Index best = 0;
      next_online_.back().col(frame).maxCoeff(&best);
      // An episode that only ran out of time still had a future.
      const float future = terminated[frame] ? 0 : kDiscount * next_target_.back()(best, frame);
      const float error = now_.back()(actions[frame], frame) - (rewards[frame] + future);
      slope(actions[frame], frame) = error / static_cast<float>(sample.rows());
    }
    ++updates_;
    for (size_t layer = kLayers; layer-- > 0;) {
      const Matrix weight_slope = now_[layer] * slope.transpose();
      const Matrix bias_slope = slope.rowwise().sum();
      if (layer > 0) slope = (online_[2 * layer] * slope).cwiseProduct(now_[layer].cwiseSign());
      Update(2 * layer, weight_slope);
      Update(2 * layer + 1, bias_slope);
    }
    return OkStatus();
  }

  StatusOr<Batch> Weights() const override {
    std::vector<Array> arrays;
    for (size_t i = 0; i < online_.size(); ++i) {
      const Matrix& values = online_[i];
      const bool weight = i % 2 == 0;
      arrays.push_back(
          Array::Of(fmt::format("{}.{}", i / 2, weight ? "weight" : "bias"),
                    std::span(values.data(), values.size()),
                    weight ? Shape{values.cols(), values.rows()} : Shape{values.rows()}));
    }
    return Batch::FromArrays({}, arrays);
  }

 private:
  // Adam, and the target network's drift towards the result.
  void Update(size_t index, const Matrix& slope) {
    constexpr float kMeanDecay = 0.9F;
    constexpr float kSquareDecay = 0.999F;
    // Keeps a dead unit's averages from decaying into slow subnormal floats.
    constexpr float kFloor = 1e-20F;
    const auto steps = static_cast<float>(updates_);
    const float rate = kLearningRate * std::sqrt(1 - std::pow(kSquareDecay, steps)) /
                       (1 - std::pow(kMeanDecay, steps));
    auto mean = mean_[index].array();
    auto square = square_[index].array();
    mean = kMeanDecay * mean + (1 - kMeanDecay) * slope.array() + kFloor;
    square = kSquareDecay * square + (1 - kSquareDecay) * slope.array().square() + kFloor;
    online_[index].array() -= rate * mean / (square.sqrt() + 1e-8F);
    target_[index] += kTargetRate * (online_[index] - target_[index]);
  }

  Parameters online_, target_, mean_, square_;
  Activations now_, next_online_, next_target_;
  int64_t updates_ = 0;
};

}  // namespace

std::unique_ptr<Dqn> Dqn::Create(int64_t observation_size, int64_t actions, uint64_t seed) {
  return std::make_unique<DoubleDqn>(observation_size, actions, seed);
}

}  // namespace forebay::cli
