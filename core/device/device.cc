#include "core/device/device.h"

#include <charconv>
#include <optional>

#include "core/device/cuda.h"
#include "core/util/mutex.h"
#include "core/util/text.h"

namespace forebay {
namespace {

struct Spelling {
  bool cuda = false;
  std::optional<int> index;
};

StatusOr<Spelling> Spell(std::string_view name) {
  const std::string_view kind = name.substr(0, name.find(':'));
  Spelling spelling = {.cuda = kind == "cuda"};
  bool valid = spelling.cuda || kind == "cpu";
  if (kind.size() < name.size()) {
    int index = -1;
    const char* end = name.data() + name.size();
    const char* parsed = std::from_chars(name.data() + kind.size() + 1, end, index).ptr;
    valid = valid && parsed == end && index >= 0;
    spelling.index = index;
  }
  if (!valid) return Invalid("device {} is not cpu, cpu:N, cuda or cuda:N", Quote(name));
  return spelling;
}

struct FatalError {
  Mutex mutex;
  Status error ABSL_GUARDED_BY(mutex);
  std::function<void()> listener ABSL_GUARDED_BY(mutex);
};

FatalError& TheFatalError() {
  static auto* const kFatal = new FatalError;
  return *kFatal;
}

}  // namespace

Status Device::CheckSpelling(std::string_view name) { return Spell(name).status(); }

StatusOr<Device> Device::Parse(std::string_view name) {
  FOREBAY_ASSIGN(Spelling spelling, Spell(name));
  if (!spelling.cuda) return Device(false, spelling.index.value_or(0));
  if (!Gpus().ok())
    return Within(fmt::format("device {} is not available", Quote(name)), Gpus().status());
  if (!spelling.index) {
    FOREBAY_ASSIGN(spelling.index, cuda::CurrentDevice());
  }
  if (static_cast<size_t>(*spelling.index) >= Gpus()->size()) {
    return Error(StatusCode::kFailedPrecondition,
                 "device {} is not available: the last GPU here is cuda:{}", Quote(name),
                 Gpus()->size() - 1);
  }
  return Device(true, *spelling.index);
}

std::string Device::Name() const {
  if (!cuda_ && index_ == 0) return "cpu";
  return fmt::format("{}:{}", cuda_ ? "cuda" : "cpu", index_);
}

std::optional<Device> Device::WithUuid(std::string_view uuid) {
  for (int index = 0; Gpus().ok() && index < std::ssize(*Gpus()); ++index) {
    if ((*Gpus())[index].uuid == uuid) return Device(true, index);
  }
  return std::nullopt;
}

std::string Device::Uuid() const { return cuda_ ? (*Gpus())[index_].uuid : ""; }

const StatusOr<std::vector<Gpu>>& Gpus() {
  static const auto* const kGpus = new StatusOr<std::vector<Gpu>>(cuda::ListDevices());
  return *kGpus;
}

Status FatalGpuError() {
  FatalError& fatal = TheFatalError();
  MutexLock lock(fatal.mutex);
  return fatal.error;
}

void OnFatalGpuError(std::function<void()> listener) {
  FatalError& fatal = TheFatalError();
  MutexLock lock(fatal.mutex);
  fatal.listener = std::move(listener);
}

void ReportFatalGpuError(const Status& error) {
  FatalError& fatal = TheFatalError();
  MutexLock lock(fatal.mutex);
  if (!fatal.error.ok()) return;
  fatal.error = error;
  if (fatal.listener) fatal.listener();
}

}  // namespace forebay
