#include <fcntl.h>

#include <filesystem>
#include <set>

#include "tests/fuzz/stage.h"
#include "tests/fuzz/targets.h"

namespace forebay::fuzz {

std::vector<Input> InputsOf(const std::string& target) {
  const std::filesystem::directory_iterator folder(FOREBAY_FUZZ_INPUTS "/" + target);
  std::vector<Input> inputs;
  for (const std::filesystem::path& path :
       std::set<std::filesystem::path>(begin(folder), end(folder))) {
    inputs.push_back({path.filename(), BytesOf(server::File::Open(path, O_RDONLY).value())});
  }
  return inputs;
}

}  // namespace forebay::fuzz
