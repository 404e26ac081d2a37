#include "forebay/v1/checkpoint.pb.h"
#include "server/checkpoint/manifest.h"
#include "server/checkpoint/records.h"
#include "tests/fuzz/stage.h"
#include "tests/fuzz/targets.h"

namespace forebay::fuzz {
namespace {

const std::vector<Script>& SeedScripts() {
  static const auto* const kScripts = [] {
    auto* const scripts = new std::vector<Script>;
    for (const Input& input : InputsOf("handlers")) {
      if (input.name.starts_with("seed-")) scripts->push_back(ParseScript(input.bytes));
    }
    return scripts;
  }();
  return *kScripts;
}

// A state that restores must also bear being used: by what follows each seed's last restart.
void UseRestored(Stage& stage) {
  for (const Script& script : SeedScripts()) {
    const auto restart = std::find_if(script.rbegin(), script.rend(),
                                      [](const Step& step) { return step.verb == "restart"; });
    stage.Play(Script(restart.base(), script.end()));
  }
}

bool RunCheckpoint(std::string_view input) {
  const server::File file = FileInMemory(input);
  server::ManifestFile(fmt::format("/proc/self/fd/{}", file.fd())).Read().IgnoreError();
  bool restored = false;
  for (const bool crashed : {false, true}) {
    Stage stage;
    const Status status = stage.Restore(file, crashed, /*with_reservations=*/!crashed);
    Require(!absl::IsInternal(status), status.ToString());
    if (!status.ok()) continue;
    restored = true;
    UseRestored(stage);
    stage.Save();
  }
  return restored;
}

// Of the state that a seed has led to after some of its steps.
std::string FreshCheckpoint(Random& random) {
  const Script& script = AnyOf(SeedScripts(), random);
  Stage stage;
  stage.Play(Script(script.begin(), script.begin() + 1 + random.Below(std::ssize(script))));
  return BytesOf(stage.Save());
}

std::vector<v1::CheckpointRecord> RecordsOf(std::string_view input) {
  const server::File file = FileInMemory(input);
  std::vector<v1::CheckpointRecord> records;
  auto reader = server::RecordReader::Open(file, 0, std::ssize(input));
  for (v1::CheckpointRecord record; reader.ok() && reader->Read(record).ok();) {
    records.push_back(record);
  }
  return records;
}

// Most changes get new checksums, or they would reach nothing behind those.
std::string MutateRecords(std::string_view input, Random& random) {
  std::vector<v1::CheckpointRecord> records = RecordsOf(input);
  const int64_t choice = random.Below(50);
  if (records.empty() || choice == 0) return FreshCheckpoint(random);
  if (choice == 1) {
    std::string bytes(input);
    MutateBytes(bytes, random);
    return bytes;
  }
  const auto catalog =
      std::find_if(records.begin(), records.end(), std::mem_fn(&v1::CheckpointRecord::has_catalog));
  if (choice == 2) {
    records.erase(records.begin() + random.Below(std::ssize(records)));
  } else if (choice == 3) {
    const v1::CheckpointRecord copy = AnyOf(records, random);
    records.insert(records.begin() + random.Below(std::ssize(records)), copy);
  } else {
    Mutate(choice < 25 && catalog != records.end() ? *catalog : AnyOf(records, random), random);
  }
  const server::File file = FileInMemory();
  server::RecordWriter writer(file);
  for (const v1::CheckpointRecord& record : records) Require(writer.Write(record), "no file");
  return BytesOf(file);
}

}  // namespace

Target CheckpointTarget() { return {"checkpoint", RunCheckpoint, MutateRecords}; }

}  // namespace forebay::fuzz
