#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/batch.h"
#include "core/data/columns.h"
#include "google/protobuf/text_format.h"

// What all tests share.
namespace forebay {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Ints = std::vector<int64_t>;

#if defined(__SANITIZE_ADDRESS__) || defined(_GLIBCXX_TSAN)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

// GoogleTest reports the exception as the test's failure, so these work in helpers too.
inline void Must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Must(StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

inline const Status& StatusOf(const Status& status) { return status; }
template <typename T>
const Status& StatusOf(const StatusOr<T>& result) {
  return result.status();
}

// For EXPECT_TRUE.
template <typename Result>
::testing::AssertionResult Fails(const Result& result, StatusCode code, const std::string& text) {
  const Status& status = StatusOf(result);
  if (status.code() == code && MessageOf(status).find(text) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "got " << status.ToString();
}

template <typename Result>
::testing::AssertionResult IsInvalid(const Result& result, const std::string& text) {
  return Fails(result, StatusCode::kInvalidArgument, text);
}

// From protobuf's text format, such as "capacity: 10 min_size: 2".
template <typename Message>
Message Proto(const std::string& text) {
  Message message;
  if (!google::protobuf::TextFormat::ParseFromString(text, &message))
    throw std::runtime_error(text);
  return message;
}

// A host column of any dtype, flattened and cast.
std::vector<double> Reals(const Batch& batch, const std::string& name);
Ints Integers(const Batch& batch, const std::string& name);

// The sum of a collector batch's mask.
int64_t RealFrames(const Batch& batch);

// The low bits of keys, which number a table's frames from 0 until the daemon crashes.
int64_t NumberOfKey(int64_t key);
Ints NumbersOfKeys(Ints keys);

// The shape, the schema and the data of a host batch. Keys count by their numbers, so that two
// tables can be compared.
std::string Fingerprint(const Batch& batch);

Ints Range(int64_t first, int64_t count);

// Rows whose columns all follow from their "id": "wide" is float32[6] and "odd" is uint8[3].
Batch NumberedRows(int64_t first, const Shape& shape);
// The same as steps of an episode that never ends. A writer that is named has them linked.
Batch NumberedSteps(int64_t first, int64_t count);
::testing::AssertionResult AreNumberedRows(const Batch& batch);

// A folder that is removed with the object.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();

  std::string Path(const std::string& name) const { return path_ + "/" + name; }
  // Returns the file's path.
  std::string Write(const std::string& name, const std::string& content) const;

 private:
  std::string path_;
};

// Asks until `condition` holds, and throws if it has not within a minute. For states of other
// processes, which offer nothing to block on.
void WaitUntil(const std::function<bool()>& condition);

}  // namespace forebay
