#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

#include "core/data/schema.h"

// The names of the columns that Forebay gives a meaning to.
namespace forebay::column {

inline constexpr char kObservation[] = "observation";
inline constexpr char kNextObservation[] = "next/observation";
inline constexpr char kAction[] = "action";
inline constexpr char kLogProb[] = "action_log_prob";
inline constexpr char kReward[] = "next/reward";
inline constexpr char kTerminated[] = "next/terminated";
inline constexpr char kTruncated[] = "next/truncated";
inline constexpr char kDone[] = "next/done";
inline constexpr char kTrajId[] = "collector/traj_ids";
inline constexpr char kStep[] = "collector/step";
inline constexpr char kWorker[] = "collector/worker";
inline constexpr char kPolicyVersion[] = "collector/policy_version";
inline constexpr char kMask[] = "collector/mask";
inline constexpr char kCut[] = "collector/cut";
inline constexpr char kKey[] = "sample/key";
inline constexpr char kSampleMask[] = "sample/mask";
inline constexpr char kProbability[] = "sample/probability";
inline constexpr char kWeight[] = "sample/weight";
inline constexpr char kStepKey[] = "sample/step_key";
inline constexpr char kFirst[] = "sample/first";
inline constexpr char kPreviousKey[] = "sample/previous_key";
inline constexpr char kCurrentPriority[] = "sample/priority";
inline constexpr char kUncast[] = "sample/uncast";
inline constexpr char kTable[] = "sample/table";
inline constexpr char kFutureSteps[] = "future/steps";
inline constexpr char kSteps[] = "next/steps";
inline constexpr char kDiscount[] = "next/discount";
inline constexpr char kPriority[] = "priority";

// Whether an array of this name and whole shape is a per-slice column of a batch of `batch_shape`.
inline bool IsPerSlice(std::string_view name, const Shape& shape, const Shape& batch_shape) {
  return batch_shape.size() == 2 && batch_shape[1] > 0 && shape == Shape{batch_shape[0]} &&
         (name == kKey || name == kProbability || name == kWeight || name == kTable);
}

// The dtype and shape that a column of this name always has, or null if they are the writer's. Only
// the reward may be longer: see AsFixed.
inline const Column* Fixed(std::string_view name) {
  static const auto* const kFixed =
      new std::vector<Column>{{kReward, DType::kFloat32, {1}},
                              {kTerminated, DType::kBool, {1}},
                              {kTruncated, DType::kBool, {1}},
                              {kDone, DType::kBool, {1}},
                              {kTrajId, DType::kInt64, {}},
                              {kStep, DType::kInt64, {}},
                              {kWorker, DType::kInt32, {}},
                              {kPolicyVersion, DType::kInt64, {}},
                              {kMask, DType::kBool, {}},
                              {kCut, DType::kBool, {}},
                              {kKey, DType::kInt64, {}},
                              {kSampleMask, DType::kBool, {}},
                              {kFirst, DType::kBool, {}},
                              {kPreviousKey, DType::kInt64, {}},
                              {kCurrentPriority, DType::kFloat64, {}}};
  for (const Column& fixed : *kFixed) {
    if (fixed.name == name) return &fixed;
  }
  return nullptr;
}

// The form in which a table keeps `given`. Empty if that is the writer's.
inline std::optional<Column> AsFixed(const Column& given) {
  const Column* const fixed = Fixed(given.name);
  if (fixed == nullptr) return std::nullopt;
  const bool is_vector = given.name == kReward && given.shape.size() == 1 && given.shape[0] > 1;
  return is_vector ? Column{given.name, fixed->dtype, given.shape} : *fixed;
}

// The numbers in a frame's reward. 1 if there is none.
inline int64_t RewardSize(const Schema& schema) {
  const std::optional<size_t> index = schema.Find(kReward);
  return index ? schema[*index].elements() : 1;
}

// A group of agents has the columns "next/agents/GROUP/reward", and so on for these parts.
inline constexpr std::string_view kAgentsPrefix = "next/agents/";
inline constexpr std::string_view kAgentParts[] = {"/reward", "/terminated", "/truncated",
                                                   "/alive"};

inline bool IsAgentOutcome(std::string_view name) {
  return name.starts_with(kAgentsPrefix) && name.rfind('/') >= kAgentsPrefix.size() &&
         std::ranges::count(kAgentParts, name.substr(name.rfind('/'))) > 0;
}

// Whether the daemon reads a write's column of this name, and so needs it on the host.
inline bool SteersWrite(std::string_view name) {
  return Fixed(name) != nullptr || name == kPriority || name.starts_with("sample/") ||
         IsAgentOutcome(name);
}

// A schema of columns that all have a fixed dtype and shape.
inline SchemaPtr FixedSchema(std::initializer_list<std::string_view> names) {
  std::vector<Column> columns;
  for (const std::string_view name : names) columns.push_back(*Fixed(name));
  return *Schema::Create(std::move(columns));
}

}  // namespace forebay::column
