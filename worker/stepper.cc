#include "worker/stepper.h"

#include <algorithm>

#include "core/data/columns.h"

namespace forebay {
namespace {

constexpr const char* kObservedMask = "observation/action_mask";

bool IsObservedMask(const std::string& name) {
  return (name + "/").starts_with(std::string(kObservedMask) + "/");
}

// Each use of randomness has a branch of its own under the root seed.
enum SeedUse : uint64_t { kEnvSeed, kPolicySeed, kRandomActionSeed, kSharedSeed };

uint64_t SeedFor(const StepperOptions& options, SeedUse use) {
  return MixSeed(options.root_seed, {use, static_cast<uint64_t>(options.worker_index),
                                     static_cast<uint64_t>(options.incarnation)});
}

}  // namespace

EnvContext EnvContextOf(const StepperOptions& options) {
  return {options.worker_index, options.num_envs.value_or(1), SeedFor(options, kEnvSeed)};
}

Stepper::Stepper(const StepperOptions& options)
    : num_envs_(options.num_envs), random_(SeedFor(options, kRandomActionSeed)) {}

StatusOr<std::unique_ptr<Stepper>> Stepper::Create(const StepperOptions& options) {
  std::unique_ptr<Stepper> stepper(new Stepper(options));
  if (stepper->envs() < 1) return Invalid("num_envs is {}; it must be at least 1", stepper->envs());
  FOREBAY_ASSIGN(stepper->env_, options.env(EnvContextOf(options)));
  if (const std::optional<int> own = stepper->spec().envs) {
    if (options.num_envs.value_or(*own) != *own) {
      return Invalid("num_envs is {}, but the env is a vector env of {}; leave num_envs out",
                     *options.num_envs, *own);
    }
    stepper->num_envs_ = own;
  }
  if (options.policy) {
    FOREBAY_ASSIGN(
        stepper->policy_,
        options.policy({stepper->spec(), stepper->envs(), SeedFor(options, kPolicySeed),
                        MixSeed(options.root_seed, {kSharedSeed}), options.worker_index}));
  }
  FOREBAY_TRY(stepper->Prepare(options.gpu));
  return stepper;
}

Status Stepper::AllocateTransition(const std::string& gpu) {
  const bool may_stay =
      spec().gpu && spec().gpu->Uuid() == gpu && (policy_ == nullptr || policy_->bypasses_host());
  std::vector<Column> on_host, on_gpu;
  for (const Column& observation : spec().observations) {
    // Random actions are drawn on the host, and keep to the mask.
    const bool stays = may_stay && !IsObservedMask(observation.name) && observation.bytes() > 0;
    std::vector<Column>& columns = stays ? on_gpu : on_host;
    columns.push_back(observation);
    columns.push_back({"next/" + observation.name, observation.dtype, observation.shape});
  }
  for (const ActionSpace& action : spec().actions) on_host.push_back(action.column);
  if (!spec().learns_reward) on_host.push_back(*column::Fixed(column::kReward));
  for (const char* name : {column::kTerminated, column::kTruncated})
    on_host.push_back(*column::Fixed(name));
  FOREBAY_ASSIGN(SchemaPtr schema, Schema::Create(std::move(on_host)));
  FOREBAY_ASSIGN(transition_.on_host, Batch::Allocate(std::move(schema), {envs()}));
  if (on_gpu.empty()) return OkStatus();
  FOREBAY_ASSIGN(schema, Schema::Create(std::move(on_gpu)));
  FOREBAY_ASSIGN(transition_.on_gpu,
                 Batch::Allocate(std::move(schema), {envs()}, {spec().gpu.value()}));
  return OkStatus();
}

Status Stepper::Prepare(const std::string& gpu) {
  FOREBAY_TRY(AllocateTransition(gpu));
  const Batch& on_host = transition_.on_host;
  for (const Column& observation : spec().observations) {
    if (!on_host.Has(observation.name)) continue;
    observations_.push_back(on_host.data<std::byte>(observation.name));
    next_observations_.push_back(on_host.data<std::byte>("next/" + observation.name));
    observes_mask_ |= IsObservedMask(observation.name);
  }
  for (const ActionSpace& action : spec().actions) {
    actions_.push_back(on_host.data<std::byte>(action.column.name));
  }
  if (spec().learns_reward) unused_rewards_.resize(envs());
  result_ = {next_observations_,
             spec().learns_reward ? unused_rewards_.data() : on_host.data<float>(column::kReward),
             on_host.data<bool>(column::kTerminated), on_host.data<bool>(column::kTruncated)};
  for (auto* flags : {&ended_, &starting_, &resetting_}) *flags = std::make_unique<bool[]>(envs());
  if (spec().writes_frames) FOREBAY_TRY(env_->Attach(transition_));
  return GatherFrames();
}

Status Stepper::GatherFrames() {
  StepFrames frames = transition_;
  for (const std::optional<Batch>& more :
       {env_->Rewards(), env_->Infos(), policy_ == nullptr ? Batch() : policy_->Extras()}) {
    if (!more) return OkStatus();
    if (more->schema().size() == 0) continue;
    FOREBAY_ASSIGN(frames.on_host, frames.on_host.With(*more));
  }
  frames_ = std::move(frames);
  return OkStatus();
}

Status Stepper::Load(const PolicyWeights& weights) {
  if (weights.version == policy_version_) return OkStatus();
  Status loaded = env_->SetParams(weights.params);
  if (loaded.ok() && policy_ != nullptr) loaded = policy_->Load(weights);
  FOREBAY_TRY(Within(fmt::format("weights version {}", weights.version), loaded));
  policy_version_ = weights.version;
  return OkStatus();
}

// Brings the observations up to date, and marks the envs that begin an episode with them.
Status Stepper::BeginStep(StepNote& note) {
  const int64_t count = envs();
  bool* const starting = starting_.get();
  note.after_reset = std::exchange(abandoned_, false);
  if (note.after_reset) {
    std::fill_n(starting, count, true);
    std::fill_n(resetting_.get(), count, false);
    env_->AbandonEpisodes();
    return env_->Reset(starting, observations_);
  }
  for (size_t i = 0; i < observations_.size() && !spec().writes_frames; ++i) {
    std::copy_n(next_observations_[i], count * spec().observations[i].bytes(), observations_[i]);
  }
  if (spec().resets_on_next_step) {
    for (int64_t env = 0; env < count; ++env) {
      starting[env] = std::exchange(resetting_[env], ended_[env]);
      if (resetting_[env]) note.resetting.push_back(env);
    }
    return OkStatus();
  }
  std::copy_n(ended_.get(), count, starting);
  if (std::find(starting, starting + count, true) == starting + count) return OkStatus();
  return env_->Reset(starting, observations_);
}

Status Stepper::ActAndStep(bool at_random) {
  const bool bypasses_host = policy_ != nullptr && policy_->bypasses_host();
  if (spec().writes_frames && !bypasses_host) FOREBAY_TRY(env_->Download());
  if (policy_ != nullptr) FOREBAY_TRY(policy_->Act(observations_, starting_.get(), actions_));
  if (bypasses_host && at_random) FOREBAY_TRY(env_->Download());
  // Otherwise they reach the host only with the rest of the step.
  const bool has_actions = !bypasses_host || at_random;
  if (policy_ != nullptr && has_actions) FOREBAY_TRY(CheckActions());
  if (at_random) FOREBAY_TRY(ActAtRandom());
  FOREBAY_TRY(env_->Step(actions_, result_));
  return has_actions ? OkStatus() : CheckActions();
}

Status Stepper::CheckActions() const {
  for (size_t i = 0; i < actions_.size(); ++i) {
    FOREBAY_TRY(CheckFinite(spec().actions[i], envs(), actions_[i]));
  }
  return OkStatus();
}

Status Stepper::ActAtRandom() {
  if (policy_ != nullptr && !action_outputs_) {
    action_outputs_.emplace(policy_->Extras().value_or(Batch()));
    if (action_outputs_->has_log_prob()) log_probs_.resize(envs());
  }
  FOREBAY_TRY(DrawLegalActions());
  if (action_outputs_) action_outputs_->Replace(log_probs_);
  return OkStatus();
}

Status Stepper::DrawLegalActions() {
  std::fill(log_probs_.begin(), log_probs_.end(), 0);
  for (size_t i = 0; i < actions_.size(); ++i) {
    const ActionSpace& space = spec().actions[i];
    DrawActions(space, envs(), random_, actions_[i]);
    for (int64_t env = 0; env < std::ssize(log_probs_); ++env) {
      log_probs_[env] += LogProbOfDraw(space, actions_[i] + env * space.column.bytes());
    }
  }
  if (observes_mask_) return ApplyMask(transition_.on_host, kObservedMask);
  FOREBAY_ASSIGN(const std::optional<InfoMask> in_info, env_->Mask());
  if (!in_info) return OkStatus();
  const Status applied = ApplyMask(in_info->columns, "action_mask");
  return in_info->required ? Within("the env's info", applied) : OkStatus();
}

Status Stepper::ApplyMask(const Batch& masks, const std::string& root) {
  if (!mask_) {
    FOREBAY_ASSIGN(mask_, ActionMask::Create(masks, root, spec().actions));
  }
  return mask_->Apply(random_, actions_, log_probs_);
}

void Stepper::RepeatObservation(int64_t env) {
  for (size_t i = 0; i < observations_.size(); ++i) {
    const int64_t bytes = spec().observations[i].bytes();
    std::copy_n(observations_[i] + env * bytes, bytes, next_observations_[i] + env * bytes);
  }
}

StatusOr<StepNote> Stepper::Advance(bool at_random) {
  if (!spec().lacks_final_observations) return StepEnvs(at_random);
  FOREBAY_ASSIGN(StepNote note, StepEnvs(at_random));
  if (note.after_reset) {
    FOREBAY_TRY(delay_.Hold(*frames_, note));
    FOREBAY_ASSIGN(note, StepEnvs(at_random));
  }
  return delay_.Shift(*frames_, std::move(note));
}

StatusOr<StepNote> Stepper::StepEnvs(bool at_random) {
  at_random = at_random || policy_ == nullptr;
  StepNote note = {.policy_version = at_random ? -1 : policy_version_};
  ++steps_;
  Status stepped = BeginStep(note);
  if (stepped.ok()) stepped = ActAndStep(at_random);
  if (!stepped.ok()) return Within(fmt::format("step {}", steps_), stepped);

  const int64_t count = envs();
  for (int64_t env = 0; env < count; ++env) {
    ended_[env] = (result_.terminated[env] || result_.truncated[env]) && !resetting_[env];
    if (!ended_[env]) continue;
    if (spec().lacks_final_observations && !spec().writes_frames) RepeatObservation(env);
    if (const std::optional<double> score = env_->Score(env)) note.scores.emplace_back(env, *score);
  }
  if (!frames_) FOREBAY_TRY(GatherFrames());
  return note;
}

Status Stepper::Record(const StepFrames& target, int64_t step) const {
  const StepFrames& frames = spec().lacks_final_observations ? delay_.released() : frames_.value();
  return frames.CopyTo(target, step * envs());
}

}  // namespace forebay
