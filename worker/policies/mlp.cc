#include "worker/policies/mlp.h"

#include <algorithm>
#include <set>

#include "core/columns.h"
#include "core/device/gather.h"
#include "core/log.h"
#include "core/text.h"
#include "worker/policies/heads.h"
#include "worker/policies/network.h"

namespace forebay {
namespace {

constexpr char kLogStd[] = "log_std";

bool IsDiscrete(Head head) { return head == Head::kGreedy || head == Head::kCategorical; }

bool AllFinite(std::span<const float> values) {
  return std::all_of(values.begin(), values.end(),
                     [](float value) { return std::isfinite(value); });
}

class MlpPolicy final : public Policy {
 public:
  MlpPolicy(const MlpOptions& options, Head head, const PolicyContext& context)
      : env_(context.env),
        envs_(context.envs),
        head_(head),
        activation_(options.activation),
        random_(context.seed),
        network_(InitialNetwork(options, context)),
        log_std_(IsDiscrete(head) ? 0 : env_.actions.size()) {}

  std::vector<Column> extras() const override { return {{column::kLogProb, DType::kFloat32, {}}}; }

  Status Load(const PolicyWeights& weights) override {
    if (const auto epsilon = weights.params.find("epsilon"); epsilon != weights.params.end()) {
      if (!(epsilon->second >= 0 && epsilon->second <= 1)) {
        return Invalid("epsilon is {}; it must be from 0 to 1", epsilon->second);
      }
      epsilon_ = epsilon->second;
    }
    for (const auto& [name, value] : weights.params) {
      if ((name != "epsilon" || head_ != Head::kGreedy) && ignored_.insert(name).second) {
        LogWarning(fmt::format(
            "the MLP policy ignores the number {}: only the greedy head reads one, \"epsilon\"",
            Quote(name)));
      }
    }
    if (weights.tensors == loaded_) return OkStatus();
    FOREBAY_TRY(LoadTensors(*weights.tensors));
    loaded_ = weights.tensors;
    return OkStatus();
  }

  Status Act(Arrays observations, std::byte* actions, Arrays extras) override {
    const std::span<const float> outputs = network_.Forward(Flatten(observations), envs_);
    if (!AllFinite(outputs))
      return Invalid("the MLP's output is NaN or infinite; check the observations");
    const int64_t size = env_.actions.size();
    const int64_t width = network_.outputs();
    auto* const log_probs = reinterpret_cast<float*>(extras[0]);
    auto* const choices = reinterpret_cast<int64_t*>(actions);
    for (int64_t env = 0; env < envs_; ++env) {
      const std::span<const float> own = outputs.subspan(env * width, size);
      if (head_ == Head::kGreedy) {
        log_probs[env] = DrawGreedy(own, epsilon_, random_, choices[env]);
      } else if (head_ == Head::kCategorical) {
        log_probs[env] = DrawCategorical(own, random_, choices[env]);
      } else {
        log_probs[env] = DrawGaussian(own, log_std_.empty() ? own.data() + size : log_std_.data(),
                                      head_ == Head::kTanhGaussian ? &env_.actions : nullptr,
                                      random_, reinterpret_cast<float*>(actions) + env * size);
      }
    }
    return OkStatus();
  }

 private:
  static Network InitialNetwork(const MlpOptions& options, const PolicyContext& context) {
    std::vector<int64_t> sizes = {0};
    for (const Column& part : context.env.observations) sizes[0] += part.elements();
    sizes.insert(sizes.end(), options.hidden.begin(), options.hidden.end());
    sizes.push_back(context.env.actions.size());
    Random random(context.shared_seed);
    return Network::Initial(sizes, options.activation, random);
  }

  Status LoadTensors(const Batch& tensors) {
    const int64_t size = env_.actions.size();
    const bool gaussian = !IsDiscrete(head_);
    std::vector<float> log_std;
    if (const std::optional<size_t> index = tensors.schema().Find(kLogStd); index && gaussian) {
      FOREBAY_ASSIGN(log_std, FiniteFloats(tensors, *index));
      if (std::ssize(log_std) != size) {
        return Invalid("tensor \"log_std\" has {} values, and the env's action {}", log_std.size(),
                       size);
      }
    }
    const Batch layers =
        tensors.Select([&](const Column& c) { return !gaussian || c.name != kLogStd; });
    FOREBAY_ASSIGN(Network network, Network::FromTensors(layers, activation_));
    const int64_t outputs = gaussian && log_std.empty() ? 2 * size : size;
    if (network.inputs() != network_.inputs() || network.outputs() != outputs) {
      return Invalid("the MLP has {} inputs and {} outputs, but this env and head need {} and {}{}",
                     network.inputs(), network.outputs(), network_.inputs(), outputs,
                     outputs == size ? "" : " (half as many outputs with a tensor \"log_std\")");
    }
    network_ = std::move(network);
    log_std_ = std::move(log_std);
    return OkStatus();
  }

  const float* Flatten(Arrays observations) {
    const std::vector<Column>& parts = env_.observations;
    if (parts.size() == 1 && parts[0].dtype == DType::kFloat32) {
      return reinterpret_cast<const float*>(observations[0]);
    }
    flat_.resize(envs_ * network_.inputs());
    float* next = flat_.data();
    for (int64_t env = 0; env < envs_; ++env) {
      for (size_t i = 0; i < parts.size(); ++i) {
        const GatherColumn cast = {observations[i], reinterpret_cast<std::byte*>(next),
                                   parts[i].dtype, DType::kFloat32, parts[i].elements()};
        GatherOnHost(&cast, 1, &env, 1);
        next += cast.elements;
      }
    }
    return flat_.data();
  }

  const EnvSpec env_;
  const int64_t envs_;
  const Head head_;
  const Activation activation_;
  Random random_;
  Network network_;
  // Empty when the network gives them.
  std::vector<float> log_std_;
  double epsilon_ = 0;
  std::shared_ptr<const Batch> loaded_;
  std::vector<float> flat_;
  // The published numbers that it has warned of.
  std::set<std::string> ignored_;
};

}  // namespace

PolicyFactory MlpPolicyFactory(MlpOptions options) {
  return [options = std::move(options)](
             const PolicyContext& context) -> StatusOr<std::unique_ptr<Policy>> {
    const ActionSpace& actions = context.env.actions;
    const Head head = options.head.value_or(actions.discrete() ? Head::kGreedy : Head::kGaussian);
    if (IsDiscrete(head) != actions.discrete()) {
      return Invalid("the env's actions are {}",
                     actions.discrete()
                         ? "discrete, so the head must be greedy or categorical"
                         : "continuous, so the head must be gaussian or tanh-gaussian");
    }
    if (head == Head::kTanhGaussian && !(AllFinite(actions.low) && AllFinite(actions.high))) {
      return Invalid("the tanh-gaussian head needs finite action bounds");
    }
    return {std::make_unique<MlpPolicy>(options, head, context)};
  };
}

}  // namespace forebay
