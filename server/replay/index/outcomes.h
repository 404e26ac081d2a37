#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/batch.h"
#include "server/replay/index/links.h"

namespace forebay::server {

// A copy on the host of what n-step returns need beyond a Link: a reward of several numbers, and
// each agent's reward and flags. Most tables have neither, and it is then empty. Checkpoints leave
// it out, since it follows from the frames.
class Outcomes {
 public:
  Outcomes(const Schema& stored, int64_t slots, Arena& arena);

  // The values that a return reads at each step, beside its link.
  int64_t width() const { return width_; }

  // Row i of `values`, which has some or all of a table's columns, is for the slot plan[i].
  void Put(const Batch& values, std::span<const int64_t> plan);
  // Slot i gets what `from`, which has the same columns, has for the slot plan[i].
  void CopyFrom(const Outcomes& from, std::span<const int64_t> plan);

  // By slot, whether a return must end there. It does where an agent is truncated, since that agent
  // bootstraps from this step's observation. Empty without agents.
  std::span<const bool> stops() const { return stops_; }

  // The columns that returns add to a sample, which has the stored columns that `has`. Refuses a
  // group of agents whose returns cannot be worked out.
  StatusOr<std::vector<Column>> Added(absl::FunctionRef<bool(const std::string&)> has) const;
  // Whether Sum gives the values of this stored column.
  bool Sums(const std::string& name) const;
  // Fills those of its columns that `computed` has, from `first_row` on. `steps` has the length of
  // the return that begins at each slot of `plan`.
  void Sum(const Links& links, std::span<const int64_t> plan, const int64_t* steps, double gamma,
           const Batch& computed, int64_t first_row) const;

 private:
  struct Copy {
    template <typename T>
    const T* Row(Slot slot) const {
      return reinterpret_cast<const T*>(bytes.data() + slot * row_bytes);
    }

    Column column;
    int64_t row_bytes;
    std::span<std::byte> bytes;
  };
  // Positions in `copies_`.
  struct Group {
    Column discount;
    size_t reward, terminated, truncated, alive;
  };
  // The steps of some returns, by row.
  struct Runs {
    const Links& links;
    std::span<const int64_t> firsts;
    const int64_t* steps;
    double gamma;
  };

  size_t Keep(const Column& column, int64_t slots, Arena& arena);
  void AddGroup(const Schema& stored, const std::string& path, int64_t slots, Arena& arena);
  void NoteStop(Slot slot);
  void SumVectors(const Runs& runs, float* rewards) const;
  // Returns the agent's discount.
  float SumAgent(const Group& group, int64_t agent, const Runs& runs, size_t row,
                 std::span<double> sums, bool& terminated) const;
  void SumGroup(const Group& group, const Runs& runs, const Batch& computed,
                int64_t first_row) const;

  // A vector reward's is the first.
  std::vector<Copy> copies_;
  bool has_vector_ = false;
  std::vector<Group> groups_;
  // The paths of the groups that lack a part, or have one in another form.
  std::vector<std::string> unfit_groups_;
  std::span<bool> stops_;
  int64_t width_ = 0;
};

}  // namespace forebay::server
