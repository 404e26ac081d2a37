#include "worker/envs/plugin.h"

#include <dlfcn.h>

#include "core/data/columns.h"
#include "core/util/text.h"
#include "worker/envs/forebay_env.h"

namespace forebay {
namespace {

static_assert(FOREBAY_FLOAT64 == static_cast<int>(DType::kFloat64));

Status Result(const char* function, const char* error) {
  return error == nullptr ? OkStatus()
                          : Error(StatusCode::kUnknown, "the env's {} failed: {}", function, error);
}

StatusOr<ActionSpace> ReadActions(const ForebayEnvSpec& given) {
  if ((given.action_choices > 0) == (given.action_size > 0)) {
    return Invalid("it must set exactly one of action_choices and action_size");
  }
  if (given.action_choices > 0) return ActionSpace::Discrete(given.action_choices);
  if (given.action_low == nullptr || given.action_high == nullptr) {
    return Invalid("action_size needs action_low and action_high");
  }
  ActionSpace box = ActionSpace::Box({given.action_low, given.action_low + given.action_size},
                                     {given.action_high, given.action_high + given.action_size});
  for (size_t i = 0; i < box.low.size(); ++i) {
    if (!(box.low[i] < box.high[i])) {
      return Invalid("action {} has the bounds {} and {}", i, box.low[i], box.high[i]);
    }
  }
  return box;
}

StatusOr<EnvSpec> ReadSpec(const ForebayEnvSpec& given) {
  if (given.num_observations < 1 || given.observations == nullptr)
    return Invalid("it has no observation");
  EnvSpec spec;
  for (const ForebayObservation& part : std::span(given.observations, given.num_observations)) {
    std::string name = column::kObservation;
    if (part.name != nullptr) name += std::string("/") + part.name;
    if (part.rank < 0 || (part.rank > 0 && part.shape == nullptr)) {
      return Invalid("{} has no shape of rank {}", Quote(name), part.rank);
    }
    spec.observations.push_back(
        {name, static_cast<DType>(part.dtype), Shape(part.shape, part.shape + part.rank)});
  }
  FOREBAY_TRY(Schema::Create(spec.observations).status());
  FOREBAY_ASSIGN(spec.actions.emplace_back(), ReadActions(given));
  return spec;
}

// C code may say "true" with any byte but 0.
void NormalizeFlags(void* flags, int64_t count) {
  for (uint8_t& flag : std::span(static_cast<uint8_t*>(flags), count)) flag = flag != 0 ? 1 : 0;
}

class PluginEnv final : public Env {
 public:
  static StatusOr<std::unique_ptr<Env>> Create(const ForebayEnvPlugin* plugin,
                                               const std::string& config,
                                               const EnvContext& context) {
    std::vector<uint64_t> seeds(context.envs);
    for (int64_t i = 0; i < context.envs; ++i) seeds[i] = context.SeedOf(i);
    const ForebayEnvArgs args = {static_cast<int32_t>(context.envs), context.worker_index,
                                 seeds.data(), config.c_str()};
    ForebayEnvSpec given = {};
    void* instance = nullptr;
    FOREBAY_TRY(Result("create", plugin->create(&args, &given, &instance)));
    auto env = std::make_unique<PluginEnv>(*plugin, instance, args.num_envs);
    StatusOr<EnvSpec> spec = ReadSpec(given);
    FOREBAY_TRY(Within("the plugin's spec is wrong", spec.status()));
    env->spec_ = *std::move(spec);
    return {std::move(env)};
  }

  PluginEnv(const ForebayEnvPlugin& plugin, void* instance, int64_t envs)
      : plugin_(plugin), instance_(instance), envs_(envs) {}
  ~PluginEnv() override { plugin_.destroy(instance_); }
  PluginEnv(const PluginEnv&) = delete;
  PluginEnv& operator=(const PluginEnv&) = delete;

  const EnvSpec& spec() const override { return spec_; }

  Status Reset(const bool* which, Arrays observations) override {
    pointers_.assign(observations.begin(), observations.end());
    FOREBAY_TRY(Result("reset", plugin_.reset(instance_, reinterpret_cast<const uint8_t*>(which),
                                              pointers_.data())));
    NormalizeObservations();
    return OkStatus();
  }

  Status Step(Arrays actions, const StepResult& result) override {
    pointers_.assign(result.observations.begin(), result.observations.end());
    FOREBAY_TRY(Result("step", plugin_.step(instance_, actions[0], pointers_.data(), result.rewards,
                                            reinterpret_cast<uint8_t*>(result.terminated),
                                            reinterpret_cast<uint8_t*>(result.truncated))));
    NormalizeFlags(result.terminated, envs_);
    NormalizeFlags(result.truncated, envs_);
    NormalizeObservations();
    return OkStatus();
  }

 private:
  void NormalizeObservations() {
    for (size_t i = 0; i < pointers_.size(); ++i) {
      const Column& part = spec_.observations[i];
      if (part.dtype == DType::kBool) NormalizeFlags(pointers_[i], envs_ * part.elements());
    }
  }

  const ForebayEnvPlugin& plugin_;
  void* const instance_;
  const int64_t envs_;
  EnvSpec spec_;
  std::vector<void*> pointers_;
};

}  // namespace

StatusOr<EnvFactory> LoadEnvPlugin(const std::string& path, const std::string& config) {
  // Without a slash, dlopen would search the system's folders and not this one.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return Invalid("cannot load the plugin: {}", Printable(dlerror()));
  const auto get =
      reinterpret_cast<decltype(&ForebayGetEnvPlugin)>(dlsym(library, "ForebayGetEnvPlugin"));
  const ForebayEnvPlugin* plugin = get == nullptr ? nullptr : get();
  if (plugin == nullptr) {
    return Invalid("{} is not an env plugin: it does not export ForebayGetEnvPlugin", Quote(path));
  }
  if (plugin->abi_version != FOREBAY_ENV_ABI_VERSION) {
    return Invalid("plugin {} has abi_version {}, and this build loads {}", Quote(path),
                   plugin->abi_version, FOREBAY_ENV_ABI_VERSION);
  }
  if (plugin->create == nullptr || plugin->reset == nullptr || plugin->step == nullptr ||
      plugin->destroy == nullptr) {
    return Invalid("plugin {} lacks one of create, reset, step and destroy", Quote(path));
  }
  return EnvFactory(std::bind_front(PluginEnv::Create, plugin, config));
}

}  // namespace forebay
