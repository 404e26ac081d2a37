#include "tests/support/testing.h"

#include <filesystem>
#include <fstream>
#include <thread>

#include "core/data/batch_ops.h"
#include "core/util/clock.h"
#include "core/util/random.h"

namespace forebay {
namespace {

template <typename T>
std::vector<T> ReadAs(const Batch& batch, const std::string& name) {
  Must(batch.Wait());
  const size_t index = batch.schema().Find(name).value();
  const Batch cast = Must(CastColumn(
      batch, index,
      {name, DTypeOf<T>(), batch.schema()[index].shape, batch.schema()[index].per_slice}));
  const std::span<const T> values = Must(cast.Values<T>(name));
  return {values.begin(), values.end()};
}

Batch RowsWithIds(const Ints& ids, const Shape& shape) {
  std::vector<float> wide;
  std::vector<uint8_t> odd;
  for (const int64_t id : ids) {
    for (int i = 0; i < 6; ++i)
      wide.push_back(static_cast<float>(id) + 0.125F * static_cast<float>(i));
    for (int i = 0; i < 3; ++i) odd.push_back(static_cast<uint8_t>(id * 3 + i));
  }
  return Must(Batch::FromArrays(
      shape, {Array::Of("wide", wide, {6}), Array::Of("id", ids), Array::Of("odd", odd, {3})}));
}

}  // namespace

std::vector<double> Reals(const Batch& batch, const std::string& name) {
  return ReadAs<double>(batch, name);
}
Ints Integers(const Batch& batch, const std::string& name) { return ReadAs<int64_t>(batch, name); }

int64_t RealFrames(const Batch& batch) {
  const Ints mask = Integers(batch, column::kMask);
  return std::count(mask.begin(), mask.end(), 1);
}

int64_t NumberOfKey(int64_t key) { return key % (1 << 24); }

Ints NumbersOfKeys(Ints keys) {
  std::transform(keys.begin(), keys.end(), keys.begin(), NumberOfKey);
  return keys;
}

std::string Fingerprint(const Batch& batch) {
  std::string text = ShapeText(batch.shape());
  for (size_t i = 0; i < batch.schema().size(); ++i) {
    const Column& column = batch.schema()[i];
    text += column.name + column.TypeText();
    const bool of_keys = column.name == column::kKey;
    const Ints numbers = of_keys ? NumbersOfKeys(Integers(batch, column.name)) : Ints();
    const void* const data = of_keys ? static_cast<const void*>(numbers.data()) : batch.data(i);
    text.append(static_cast<const char*>(data), batch.bytes(i));
  }
  return text;
}

Ints Range(int64_t first, int64_t count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Batch NumberedRows(int64_t first, const Shape& shape) {
  return RowsWithIds(Range(first, Must(CountElements(shape))), shape);
}

Batch NumberedSteps(int64_t first, int64_t count) {
  const Batch flags = Must(Batch::FromArrays({count}, {Array::Of(column::kDone, Ints(count))}));
  return Must(NumberedRows(first, {count}).With(flags));
}

::testing::AssertionResult AreNumberedRows(const Batch& batch) {
  const Batch rows = batch.Select(
      [](const Column& c) { return c.name != column::kKey && c.name != column::kDone; });
  if (Fingerprint(rows) == Fingerprint(RowsWithIds(Integers(batch, "id"), batch.shape()))) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "a column does not match its row's id";
}

TempFolder::TempFolder() : path_(::testing::TempDir() + "forebay test " + UniqueToken()) {
  std::filesystem::create_directories(path_);
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempFolder::Write(const std::string& name, const std::string& content) const {
  std::ofstream(Path(name), std::ios::binary) << content;
  return Path(name);
}

void WaitUntil(const std::function<bool()>& condition) {
  const Time deadline = Clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (Clock::now() > deadline) throw std::runtime_error("the condition never held");
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace forebay
