// An env plugin that counts, and misbehaves on request.
//
// "observation/count" is the step within the episode. "observation/id" is the worker's index, the
// env's index, the steps this process has taken, and the env's seed. Each step pays 1. Actions are
// 0 to 3.
//
// The config holds words such as "length=4". One that ends in "@N" holds only for worker N.
//   length=N    episodes end after N steps (4)
//   ending=N    1: terminated; 2: truncated; 3: both (1)
//   delay=N     each step takes N microseconds
//   fail=N, kill=N, hang=N   on its Nth step it returns an error, gets SIGKILL or never returns
//   refuse=1    it cannot be created
//   padding=N   adds "observation/padding", of N bytes

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "worker/envs/forebay_env.h"

namespace {

struct ScriptedEnv {
  std::map<std::string, int64_t> script = {{"length", 4}, {"ending", 1}};
  int64_t worker = 0;
  std::vector<uint64_t> seeds;
  std::vector<float> counts;
  int64_t steps = 0;
  int64_t padding = 0;
  std::vector<ForebayObservation> parts;

  void Read(const char* config) {
    std::istringstream words(config);
    for (std::string word; words >> word;) {
      const size_t at = word.find('@');
      if (at != std::string::npos && std::stoll(word.substr(at + 1)) != worker) continue;
      script[word.substr(0, word.find('='))] = std::stoll(word.substr(word.find('=') + 1));
    }
  }

  void Observe(size_t env, void* const* observations) const {
    static_cast<float*>(observations[0])[env] = counts[env];
    const std::array<int64_t, 4> id = {worker, static_cast<int64_t>(env), steps,
                                       static_cast<int64_t>(seeds[env])};
    std::memcpy(static_cast<int64_t*>(observations[1]) + 4 * env, id.data(), sizeof(id));
    if (padding > 0) std::memset(static_cast<char*>(observations[2]) + padding * env, 1, padding);
  }
};

const char* Create(const ForebayEnvArgs* args, ForebayEnvSpec* spec, void** instance) {
  static constexpr int64_t kIdShape = 4;
  ScriptedEnv script = {.worker = args->worker_index};
  script.Read(args->config);
  if (script.script["refuse"] != 0) return "no licence for the simulator";
  auto& env = *new ScriptedEnv(script);
  env.seeds.assign(args->seeds, args->seeds + args->num_envs);
  env.counts.resize(args->num_envs);
  env.padding = env.script["padding"];
  env.parts = {{"count", FOREBAY_FLOAT32, 0, nullptr}, {"id", FOREBAY_INT64, 1, &kIdShape}};
  if (env.padding > 0) env.parts.push_back({"padding", FOREBAY_UINT8, 1, &env.padding});
  spec->num_observations = static_cast<int32_t>(env.parts.size());
  spec->observations = env.parts.data();
  spec->action_choices = 4;
  *instance = &env;
  return nullptr;
}

const char* Reset(void* instance, const uint8_t* which, void* const* observations) {
  auto& env = *static_cast<ScriptedEnv*>(instance);
  for (size_t i = 0; i < env.counts.size(); ++i) {
    if (which[i] == 0) continue;
    env.counts[i] = 0;
    env.Observe(i, observations);
  }
  return nullptr;
}

const char* Step(void* instance, const void* /*actions*/, void* const* observations, float* rewards,
                 uint8_t* terminated, uint8_t* truncated) {
  auto& env = *static_cast<ScriptedEnv*>(instance);
  ++env.steps;
  if (env.steps == env.script["fail"]) return "the arm fell off\n\x1b[31m\xff";
  if (env.steps == env.script["kill"]) raise(SIGKILL);
  while (env.steps == env.script["hang"]) pause();
  if (env.script["delay"] > 0) usleep(env.script["delay"]);
  for (size_t i = 0; i < env.counts.size(); ++i) {
    const bool ends = ++env.counts[i] == static_cast<float>(env.script["length"]);
    rewards[i] = 1;
    // Not 1, as C code may well write.
    terminated[i] = ends && (env.script["ending"] & 1) != 0 ? 0xFF : 0;
    truncated[i] = ends ? env.script["ending"] & 2 : 0;
    env.Observe(i, observations);
  }
  return nullptr;
}

void Destroy(void* instance) { delete static_cast<ScriptedEnv*>(instance); }

}  // namespace

const ForebayEnvPlugin* ForebayGetEnvPlugin() {
  static const ForebayEnvPlugin kPlugin = {FOREBAY_ENV_ABI_VERSION, Create, Reset, Step, Destroy};
  return &kPlugin;
}
