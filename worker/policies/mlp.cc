#include "worker/policies/mlp.h"

#include <algorithm>
#include <set>

#include "core/data/columns.h"
#include "core/device/gather.h"
#include "core/util/log.h"
#include "core/util/text.h"
#include "worker/policies/heads.h"
#include "worker/policies/network.h"

namespace forebay {
namespace {

// Wrappers such as torch.compile and DDP put their own names in front.
bool IsLogStd(const Column& tensor) {
  return tensor.name == "log_std" || tensor.name.ends_with(".log_std") ||
         tensor.name.ends_with("/log_std");
}

bool IsDiscrete(Head head) { return head == Head::kGreedy || head == Head::kCategorical; }

template <typename Values>
bool AllFinite(const Values& values) {
  return std::all_of(values.begin(), values.end(), [](auto value) { return std::isfinite(value); });
}

// How many choices, or how many numbers.
int64_t WidthOf(const ActionSpace& space) {
  return space.discrete() ? static_cast<int64_t>(space.high[0] - space.low[0]) + 1
                          : space.column.elements();
}

// Copies the action of each env to `actions`, in the env's own dtype.
template <typename T>
void CastActions(const std::vector<T>& drawn, const Column& column, std::byte* actions) {
  constexpr int64_t kOnlyRow = 0;
  const GatherColumn cast = {reinterpret_cast<const std::byte*>(drawn.data()), actions,
                             DTypeOf<T>(), column.dtype, std::ssize(drawn)};
  GatherOnHost(&cast, 1, &kOnlyRow, 1);
}

class MlpPolicy final : public Policy {
 public:
  MlpPolicy(const MlpOptions& options, Head head, const PolicyContext& context, Batch log_probs)
      : env_(context.env),
        space_(env_.actions[0]),
        envs_(context.envs),
        head_(head),
        activation_(options.activation),
        random_(context.seed),
        network_(InitialNetwork(options, context)),
        log_std_(IsDiscrete(head) ? 0 : WidthOf(space_)),
        log_probs_(std::move(log_probs)),
        choices_(envs_),
        reals_(IsDiscrete(head) ? 0 : envs_ * WidthOf(space_)) {}

  std::optional<Batch> Extras() const override { return log_probs_; }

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

  Status Explore(bool on) override {
    explores_ = on;
    return OkStatus();
  }

  Status Act(Arrays observations, const bool* /*starting*/, Arrays actions) override {
    const std::span<const float> outputs = network_.Forward(Flatten(observations), envs_);
    if (!AllFinite(outputs))
      return Invalid("the MLP's output is NaN or infinite; check the observations");
    const int64_t size = WidthOf(space_);
    const int64_t width = network_.outputs();
    auto* const log_probs = reinterpret_cast<float*>(log_probs_.data(0));
    for (int64_t env = 0; env < envs_; ++env) {
      const std::span<const float> own = outputs.subspan(env * width, size);
      if (!explores_ && IsDiscrete(head_)) {
        log_probs[env] = DrawGreedy(own, 0, random_, choices_[env]);
      } else if (!explores_) {
        log_probs[env] = 0;
        TakeMeans(own, head_ == Head::kTanhGaussian ? &space_ : nullptr,
                  reals_.data() + env * size);
      } else if (head_ == Head::kGreedy) {
        log_probs[env] = DrawGreedy(own, epsilon_, random_, choices_[env]);
      } else if (head_ == Head::kCategorical) {
        log_probs[env] = DrawCategorical(own, random_, choices_[env]);
      } else {
        log_probs[env] = DrawGaussian(own, log_std_.empty() ? own.data() + size : log_std_.data(),
                                      head_ == Head::kTanhGaussian ? &space_ : nullptr, random_,
                                      reals_.data() + env * size);
      }
    }
    if (IsDiscrete(head_)) {
      for (int64_t& choice : choices_) choice += static_cast<int64_t>(space_.low[0]);
      CastActions(choices_, space_.column, actions[0]);
    } else {
      CastActions(reals_, space_.column, actions[0]);
    }
    return OkStatus();
  }

 private:
  static Network InitialNetwork(const MlpOptions& options, const PolicyContext& context) {
    std::vector<int64_t> sizes = {0};
    for (const Column& part : context.env.observations) sizes[0] += part.elements();
    sizes.insert(sizes.end(), options.hidden.begin(), options.hidden.end());
    sizes.push_back(WidthOf(context.env.actions[0]));
    Random random(context.shared_seed);
    return Network::Initial(sizes, options.activation, random);
  }

  Status LoadTensors(const Batch& tensors) {
    const int64_t size = WidthOf(space_);
    const bool gaussian = !IsDiscrete(head_);
    std::vector<float> log_std;
    const Batch log_stds = tensors.Select([&](const Column& c) { return gaussian && IsLogStd(c); });
    if (log_stds.schema().size() > 1) {
      return Invalid("the MLP takes one \"log_std\", but there are {}",
                     Abridge(QuoteAll(log_stds.schema().Names()), 1000));
    }
    if (log_stds.schema().size() == 1) {
      FOREBAY_ASSIGN(log_std, FiniteFloats(log_stds, 0));
      if (std::ssize(log_std) != size) {
        return Invalid("tensor \"log_std\" has {} values, and the env's action {}", log_std.size(),
                       size);
      }
    }
    // The Python package describes a pytree in a tensor of that name.
    const Batch layers = tensors.Select(
        [&](const Column& c) { return !log_stds.Has(c.name) && c.name != "__tree__"; });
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
  const ActionSpace space_;
  const int64_t envs_;
  const Head head_;
  const Activation activation_;
  Random random_;
  Network network_;
  // Empty when the network gives them.
  std::vector<float> log_std_;
  const Batch log_probs_;
  std::vector<int64_t> choices_;
  std::vector<float> reals_;
  double epsilon_ = 0;
  bool explores_ = true;
  std::shared_ptr<const Batch> loaded_;
  std::vector<float> flat_;
  // The published numbers that it has warned of.
  std::set<std::string> ignored_;
};

}  // namespace

PolicyFactory MlpPolicyFactory(MlpOptions options) {
  return [options = std::move(options)](
             const PolicyContext& context) -> StatusOr<std::unique_ptr<Policy>> {
    const ActionSpace& actions = context.env.actions[0];
    constexpr double kMaxChoices = 1 << 20;
    const bool few_choices = actions.discrete() && actions.high[0] - actions.low[0] < kMaxChoices;
    if (context.env.actions.size() > 1 || !(few_choices || IsFloat(actions.column.dtype))) {
      return Invalid(
          "the built-in MLP takes one discrete action or one box of floats; this env's actions "
          "need a policy of your own");
    }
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
    FOREBAY_ASSIGN(Batch log_probs,
                   Batch::Allocate(*Schema::Create({{column::kLogProb}}), {context.envs}));
    return {std::make_unique<MlpPolicy>(options, head, context, std::move(log_probs))};
  };
}

}  // namespace forebay
