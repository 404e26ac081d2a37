#include "worker/envs/registry.h"

#include "core/data/columns.h"
#include "core/util/text.h"
#include "worker/envs/classic_control.h"
#include "worker/envs/plugin.h"

namespace forebay {
namespace {

// Many of one task, under its time limit.
template <typename Task>
class NativeEnv final : public Env {
 public:
  static StatusOr<std::unique_ptr<Env>> Create(const EnvContext& context) {
    auto env = std::make_unique<NativeEnv>();
    for (int64_t i = 0; i < context.envs; ++i)
      env->instances_.push_back({Random(context.SeedOf(i))});
    return {std::move(env)};
  }

  const EnvSpec& spec() const override { return spec_; }

  Status Reset(const bool* which, Arrays observations) override {
    for (size_t i = 0; i < instances_.size(); ++i) {
      if (!which[i]) continue;
      instances_[i].task.Reset(instances_[i].random);
      instances_[i].steps = 0;
      Observe(i, observations);
    }
    return OkStatus();
  }

  Status Step(Arrays actions, const StepResult& result) override {
    for (size_t i = 0; i < instances_.size(); ++i) {
      Instance& instance = instances_[i];
      const Transition transition =
          instance.task.Step(reinterpret_cast<const typename Task::Action*>(actions[0])[i]);
      result.rewards[i] = static_cast<float>(transition.reward);
      result.terminated[i] = transition.terminated;
      result.truncated[i] = ++instance.steps >= Task::kTimeLimit;
      Observe(i, result.observations);
    }
    return OkStatus();
  }

 private:
  struct Instance {
    Random random;
    Task task;
    int steps = 0;
  };

  void Observe(size_t index, Arrays observations) const {
    float* next = reinterpret_cast<float*>(observations[0]) + index * Task::kObservationSize;
    for (const double value : instances_[index].task.Observe()) *next++ = static_cast<float>(value);
  }

  const EnvSpec spec_ = {{{column::kObservation, DType::kFloat32, {Task::kObservationSize}}},
                         {Task::Actions()}};
  std::vector<Instance> instances_;
};

}  // namespace

StatusOr<EnvFactory> FindEnv(const std::string& name, const std::string& config) {
  constexpr std::string_view kPlugin = "plugin:";
  constexpr std::string_view kNative = "native:";
  if (name.starts_with(kPlugin)) return LoadEnvPlugin(name.substr(kPlugin.size()), config);
  const std::string task = name.substr(name.starts_with(kNative) ? kNative.size() : 0);
  EnvFactory factory;
  if (task == "CartPole-v1") factory = NativeEnv<CartPole>::Create;
  if (task == "Pendulum-v1") factory = NativeEnv<Pendulum>::Create;
  if (!factory) {
    return Invalid("there is no env {}; use CartPole-v1, Pendulum-v1 or plugin:PATH", Quote(name));
  }
  if (!config.empty()) return Invalid("env {} takes no config; that is for plugins", Quote(name));
  return factory;
}

}  // namespace forebay
