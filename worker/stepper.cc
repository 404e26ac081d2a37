#include "worker/stepper.h"

#include <algorithm>

#include "core/data/columns.h"

namespace forebay {
namespace {

constexpr const char* kObservedMask = "observation/action_mask";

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
  FOREBAY_TRY(stepper->Prepare());
  return stepper;
}

Status Stepper::Prepare() {
  std::vector<Column> columns;
  for (const Column& observation : spec().observations) {
    columns.push_back(observation);
    columns.push_back({"next/" + observation.name, observation.dtype, observation.shape});
  }
  for (const ActionSpace& action : spec().actions) columns.push_back(action.column);
  for (const char* name : {column::kReward, column::kTerminated, column::kTruncated}) {
    columns.push_back(*column::Fixed(name));
  }
  FOREBAY_ASSIGN(SchemaPtr schema, Schema::Create(std::move(columns)));
  FOREBAY_ASSIGN(transition_, Batch::Allocate(std::move(schema), {envs()}));

  for (const Column& observation : spec().observations) {
    observations_.push_back(transition_.data<std::byte>(observation.name));
    next_observations_.push_back(transition_.data<std::byte>("next/" + observation.name));
    observes_mask_ |= (observation.name + "/").starts_with(std::string(kObservedMask) + "/");
  }
  for (const ActionSpace& action : spec().actions) {
    actions_.push_back(transition_.data<std::byte>(action.column.name));
  }
  result_ = {next_observations_, transition_.data<float>(column::kReward),
             transition_.data<bool>(column::kTerminated),
             transition_.data<bool>(column::kTruncated)};
  for (auto* flags : {&ended_, &starting_, &resetting_}) *flags = std::make_unique<bool[]>(envs());
  return GatherFrames();
}

Status Stepper::GatherFrames() {
  Batch frames = transition_;
  for (const std::optional<Batch>& more :
       {env_->Infos(), policy_ == nullptr ? Batch() : policy_->Extras()}) {
    if (!more) return OkStatus();
    if (more->schema().size() == 0) continue;
    FOREBAY_ASSIGN(frames, frames.With(*more));
  }
  frames_ = std::move(frames);
  return OkStatus();
}

Status Stepper::Load(const PolicyWeights& weights) {
  if (policy_ == nullptr || weights.version == policy_version_) return OkStatus();
  FOREBAY_TRY(Within(fmt::format("weights version {}", weights.version), policy_->Load(weights)));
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
  for (size_t i = 0; i < observations_.size(); ++i) {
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

Status Stepper::Act() {
  FOREBAY_TRY(policy_->Act(observations_, starting_.get(), actions_));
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
  if (observes_mask_) return ApplyMask(transition_, kObservedMask);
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
  FOREBAY_TRY(BeginStep(note));
  if (policy_ != nullptr) FOREBAY_TRY(Act());
  if (at_random) FOREBAY_TRY(ActAtRandom());
  FOREBAY_TRY(env_->Step(actions_, result_));

  const int64_t count = envs();
  for (int64_t env = 0; env < count; ++env) {
    ended_[env] = (result_.terminated[env] || result_.truncated[env]) && !resetting_[env];
    if (!ended_[env]) continue;
    if (spec().lacks_final_observations) RepeatObservation(env);
    if (const std::optional<double> score = env_->Score(env)) note.scores.emplace_back(env, *score);
  }
  if (!frames_) FOREBAY_TRY(GatherFrames());
  return note;
}

void Stepper::Record(const Batch& target, int64_t step) const {
  const Batch& frames = spec().lacks_final_observations ? delay_.released() : *frames_;
  for (size_t i = 0; i < target.schema().size(); ++i) {
    const int64_t bytes = frames.rows() * target.schema()[i].bytes();
    std::copy_n(frames.data(i), bytes, target.data(i) + step * bytes);
  }
}

}  // namespace forebay
