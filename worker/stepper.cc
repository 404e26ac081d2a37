#include "worker/stepper.h"

#include <algorithm>

#include "core/columns.h"

namespace forebay {
namespace {

// Each use of randomness has a branch of its own under the root seed.
enum SeedUse : uint64_t { kEnvSeed, kPolicySeed, kRandomActionSeed, kSharedSeed };

uint64_t SeedFor(const StepperOptions& options, SeedUse use, uint64_t env = 0) {
  return MixSeed(options.root_seed, {use, static_cast<uint64_t>(options.worker_index),
                                     static_cast<uint64_t>(options.incarnation), env});
}

// Along an unbounded side it draws as Gymnasium's Box does.
float DrawWithin(float low, float high, Random& random) {
  if (std::isfinite(low) && std::isfinite(high))
    return static_cast<float>(random.Uniform(low, high));
  if (!std::isfinite(low) && !std::isfinite(high)) return static_cast<float>(random.Normal());
  const auto distance = static_cast<float>(-std::log(1 - random.Uniform()));
  return std::isfinite(low) ? low + distance : high - distance;
}

}  // namespace

Stepper::Stepper(const StepperOptions& options)
    : envs_(options.envs), random_(SeedFor(options, kRandomActionSeed)), ended_(new bool[envs_]) {
  AbandonEpisodes();
}

StatusOr<std::unique_ptr<Stepper>> Stepper::Create(const StepperOptions& options) {
  if (options.envs < 1) return Invalid("num_envs is {}; it must be at least 1", options.envs);
  std::unique_ptr<Stepper> stepper(new Stepper(options));
  EnvContext context = {options.worker_index};
  for (int64_t env = 0; env < options.envs; ++env)
    context.seeds.push_back(SeedFor(options, kEnvSeed, env));
  FOREBAY_ASSIGN(stepper->env_, options.env(context));
  if (options.policy) {
    FOREBAY_ASSIGN(stepper->policy_, options.policy({stepper->env_->spec(), options.envs,
                                                     SeedFor(options, kPolicySeed),
                                                     MixSeed(options.root_seed, {kSharedSeed})}));
  }
  FOREBAY_TRY(stepper->Prepare());
  return stepper;
}

Status Stepper::Prepare() {
  const EnvSpec& spec = env_->spec();
  const std::vector<Column> extras = policy_ == nullptr ? std::vector<Column>() : policy_->extras();
  std::vector<Column> columns = extras;
  for (const Column& observation : spec.observations) {
    columns.push_back(observation);
    columns.push_back({"next/" + observation.name, observation.dtype, observation.shape});
  }
  columns.push_back(spec.actions.discrete()
                        ? Column{column::kAction, DType::kInt64, {}}
                        : Column{column::kAction, DType::kFloat32, {spec.actions.size()}});
  for (const char* name : {column::kReward, column::kTerminated, column::kTruncated}) {
    columns.push_back(*column::Fixed(name));
  }
  FOREBAY_ASSIGN(schema_, Schema::Create(std::move(columns)));
  FOREBAY_ASSIGN(current_, Batch::Allocate(*Schema::Create(spec.observations), {envs_}));

  for (const Column& observation : spec.observations) {
    observation_at_.push_back(*schema_->Find(observation.name));
    next_observation_at_.push_back(*schema_->Find("next/" + observation.name));
    current_arrays_.push_back(current_.data<std::byte>(observation.name));
  }
  for (const Column& extra : extras) extra_at_.push_back(*schema_->Find(extra.name));
  action_at_ = *schema_->Find(column::kAction);
  reward_at_ = *schema_->Find(column::kReward);
  terminated_at_ = *schema_->Find(column::kTerminated);
  truncated_at_ = *schema_->Find(column::kTruncated);
  next_arrays_.resize(observation_at_.size());
  extra_arrays_.resize(extra_at_.size());
  return OkStatus();
}

Status Stepper::Load(const PolicyWeights& weights) {
  if (policy_ == nullptr || weights.version == policy_version_) return OkStatus();
  FOREBAY_TRY(Within(fmt::format("weights version {}", weights.version), policy_->Load(weights)));
  policy_version_ = weights.version;
  return OkStatus();
}

void Stepper::AbandonEpisodes() {
  std::fill_n(ended_.get(), envs_, true);
  any_ended_ = abandoned_ = true;
}

StatusOr<Stepper::Step> Stepper::Advance(const Batch& frames, int64_t step, bool at_random) {
  const auto bytes = [this](size_t index) { return envs_ * (*schema_)[index].bytes(); };
  const auto row = [&](size_t index) { return frames.data(index) + step * bytes(index); };

  if (any_ended_) FOREBAY_TRY(env_->Reset(ended_.get(), current_arrays_));
  for (size_t i = 0; i < current_arrays_.size(); ++i) {
    std::copy_n(current_arrays_[i], bytes(observation_at_[i]), row(observation_at_[i]));
    next_arrays_[i] = row(next_observation_at_[i]);
  }
  for (size_t i = 0; i < extra_at_.size(); ++i) extra_arrays_[i] = row(extra_at_[i]);

  if (policy_ != nullptr)
    FOREBAY_TRY(policy_->Act(current_arrays_, row(action_at_), extra_arrays_));
  at_random = at_random || policy_ == nullptr;
  if (at_random) DrawRandomActions(row(action_at_));

  const StepResult result = {next_arrays_, reinterpret_cast<float*>(row(reward_at_)),
                             reinterpret_cast<bool*>(row(terminated_at_)),
                             reinterpret_cast<bool*>(row(truncated_at_))};
  FOREBAY_TRY(env_->Step(row(action_at_), result));

  for (size_t i = 0; i < current_arrays_.size(); ++i) {
    std::copy_n(next_arrays_[i], bytes(observation_at_[i]), current_arrays_[i]);
  }
  bool* const ended = ended_.get();
  std::transform(result.terminated, result.terminated + envs_, result.truncated, ended,
                 std::bit_or<bool>());
  any_ended_ = std::find(ended, ended + envs_, true) != ended + envs_;
  return Step{at_random ? -1 : policy_version_, std::exchange(abandoned_, false)};
}

void Stepper::DrawRandomActions(std::byte* actions) {
  const ActionSpace& space = env_->spec().actions;
  if (space.discrete()) {
    std::generate_n(reinterpret_cast<int64_t*>(actions), envs_,
                    [&] { return random_.Below(space.choices); });
    return;
  }
  auto* next = reinterpret_cast<float*>(actions);
  for (int64_t env = 0; env < envs_; ++env) {
    for (int64_t i = 0; i < space.size(); ++i)
      *next++ = DrawWithin(space.low[i], space.high[i], random_);
  }
}

}  // namespace forebay
