#include "server/replay/sampling/draw.h"

#include <algorithm>
#include <cmath>

#include "core/data/columns.h"
#include "core/util/out_of_memory.h"
#include "core/wire/codec.h"
#include "server/replay/index/key_ranges.h"
#include "server/replay/index/plan.h"

namespace forebay::server {
namespace {

// The table's other calls wait while a sample's returns or futures are walked.
constexpr int64_t kMaxStepsWalked = 1 << 28;

// The state of one call of DrawSamples. A draw is a frame, a slice or an episode.
class Drawing {
 public:
  Drawing(const DrawRequest& request, Contents& contents)
      : request_(request), query_(request.query), contents_(contents), reader_(request.reader) {}

  StatusOr<std::vector<Sample>> Run(Selector& selector, Random& random, bool consumes) {
    StatusOr<std::vector<Sample>> samples =
        UnlessOutOfMemory([&]() -> StatusOr<std::vector<Sample>> {
          starts_.resize(request_.betas.size() * query_.batch_size);
          if (query_.has_weights) odds_.resize(starts_.size());
          FOREBAY_TRY(consumes ? DrawAndConsume(selector, random) : Draw(selector, random));
          return Finish(request_.betas);
        });
    if (!samples.ok()) contents_.ReturnDraws(draws_);
    return samples;
  }

 private:
  Status Draw(Selector& selector, Random& random) {
    const int64_t draws = std::ssize(starts_);
    for (int64_t first = 0; first < draws; first += query_.batch_size) {
      Pick(selector, random, first, query_.batch_size);
    }
    const int64_t too_long =
        kMaxBatchBytes / (query_.batch_size * reader_.schema()->row_bytes()) + 1;
    FOREBAY_TRY(Allocate(query_.episodes ? LongestRun(contents_.links(), starts_, too_long)
                                         : query_.length()));
    return Plan(0, draws, random);
  }

  // Each draw may change what the next can be.
  Status DrawAndConsume(Selector& selector, Random& random) {
    FOREBAY_TRY(Allocate(query_.length()));
    draws_.reserve(plan_.size());
    for (int64_t draw = 0; draw < std::ssize(starts_); ++draw) {
      Pick(selector, random, draw, 1);
      FOREBAY_TRY(Plan(draw, 1, random));
      for (int64_t row = draw * length_; row < (draw + 1) * length_; ++row) {
        if (plan_[row] != kZeroRow)
          draws_.push_back(contents_.BeginDraw(static_cast<Slot>(plan_[row])));
      }
    }
    return OkStatus();
  }

  StatusOr<std::vector<Sample>> Finish(std::span<const double> betas) {
    if (query_.has_mask()) {
      std::transform(plan_.begin(), plan_.end(), computed_.data<bool>(column::kSampleMask),
                     [](int64_t slot) { return slot != kZeroRow; });
    }
    if (query_.step_keys) {
      std::ranges::transform(
          plan_, computed_.data<int64_t>(column::kStepKey), [this](int64_t slot) {
            return slot == kZeroRow ? kNoKey : contents_.keys().KeyOf(static_cast<Slot>(slot));
          });
    }
    if (query_.across_episodes) {
      std::ranges::transform(plan_, computed_.data<bool>(column::kFirst), [this](int64_t slot) {
        return slot != kZeroRow && contents_.links()[static_cast<Slot>(slot)].begins_episode;
      });
    }
    for (int64_t batch = 0; query_.has_weights && batch < std::ssize(betas); ++batch) {
      Weigh(batch * query_.batch_size, betas[batch]);
    }
    std::vector<Sample> samples;
    samples.reserve(betas.size());
    FOREBAY_ASSIGN(Reader::Batches read,
                   reader_.Read({plan_, last_steps_, futures_}, output_.value()));
    const Buffer& keys = computed_.buffer(computed_.schema().Find(column::kKey).value());
    const int64_t rows = query_.batch_size * length_;
    for (auto plan = plan_.begin(); Batch & batch : read.batches) {
      const int64_t padding = query_.has_mask() ? std::count(plan, plan + rows, kZeroRow) : 0;
      samples.push_back({std::move(batch),
                         read.filled,
                         {keys, keys_ + samples.size() * query_.batch_size},
                         rows - padding,
                         std::exchange(draws_, {})});
      plan += rows;
    }
    return samples;
  }

  // As they were when the draw was made.
  struct Odds {
    double mass;
    double total;
    double smallest;
  };

  void Pick(Selector& selector, Random& random, int64_t first, int64_t count) {
    selector.Pick(random, std::span(starts_).subspan(first, count));
    if (!query_.has_weights) return;
    SumTree& masses = *selector.masses();
    const double total = masses.Total();
    const double smallest = masses.Smallest();
    for (int64_t i = first; i < first + count; ++i)
      odds_[i] = {masses.mass(starts_[i]), total, smallest};
  }

  Status Allocate(int64_t length) {
    length_ = length;
    FOREBAY_TRY(CheckFitsMessage(query_.batch_size * length, reader_.schema()->row_bytes()));
    const int64_t reach =
        std::min(query_.n_step, query_.episodes ? length : contents_.keys().size());
    // A step with many rewards takes as long as several with one.
    const int64_t most_steps = kMaxStepsWalked / (1 + contents_.outcomes().width());
    if (query_.batch_size * length * reach > most_steps) {
      return Error(StatusCode::kResourceExhausted,
                   "{} returns of up to {} steps are more than {} steps in all; use smaller "
                   "batches or a smaller n_step",
                   query_.batch_size * length, reach, most_steps);
    }
    Shape shape = {query_.batch_size};
    if (query_.has_time_axis()) shape.push_back(length);
    const int64_t draws = std::ssize(starts_);
    const auto working_bytes = static_cast<int64_t>(WorkingBytes(query_, reader_, draws, length));
    const int64_t bytes = draws * length * reader_.schema()->row_bytes();
    // Only now is it known how large they are.
    if (query_.episodes && !contents_.storage().device().is_cuda())
      FOREBAY_TRY(
          contents_.budget().CheckFits("the sample", static_cast<double>(working_bytes + bytes)));
    FOREBAY_ASSIGN(Reader::OutputBlock output,
                   reader_.Allocate(shape, draws / query_.batch_size, request_.response_buffer,
                                    request_.loan));
    const bool in_ring =
        request_.response_buffer != nullptr && request_.response_buffer->has_block();
    request_.loan->Resize(working_bytes + (in_ring && output.pinned == nullptr ? 0 : bytes));
    computed_ = output.computed;
    output_ = std::move(output);
    plan_.resize(computed_.rows());
    keys_ = computed_.data<int64_t>(column::kKey);
    if (!query_.future.empty()) futures_.resize(computed_.rows());
    if (query_.n_step == 0) return OkStatus();
    last_steps_.resize(computed_.rows());
    const bool in_links =
        computed_.Has(column::kReward) && column::RewardSize(computed_.schema()) == 1;
    returns_ = {last_steps_.data(), in_links ? computed_.data<float>(column::kReward) : nullptr,
                computed_.data<int64_t>(column::kSteps), computed_.data<float>(column::kDiscount)};
    return OkStatus();
  }

  Status Plan(int64_t first, int64_t count, Random& random) {
    for (int64_t i = first; i < first + count; ++i) keys_[i] = contents_.keys().KeyOf(starts_[i]);
    const int64_t row = first * length_;
    const std::span plan = std::span(plan_).subspan(row, count * length_);
    PlanSlices(contents_.links(), std::span(starts_).subspan(first, count), query_.burn_in,
               query_.across_episodes ? Reach::kEnv : Reach::kEpisode, plan,
               contents_.draws_left_by_slot());
    if (!query_.future.empty() &&
        !PlanFutures(contents_.links(), plan, random, futures_.data() + row,
                     computed_.data<int64_t>(column::kFutureSteps) + row, future_steps_left_,
                     contents_.draws_left_by_slot())) {
      return Error(StatusCode::kResourceExhausted,
                   "future looks at each step up to an episode's end, and that is more than {} "
                   "steps in all; use smaller batches or shorter episodes",
                   kMaxStepsWalked);
    }
    if (query_.n_step == 0) return OkStatus();
    PlanReturns(
        contents_.links(), plan, query_.n_step, query_.gamma,
        {returns_.last_steps + row, returns_.reward != nullptr ? returns_.reward + row : nullptr,
         returns_.steps + row, returns_.discount + row, contents_.outcomes().stops()},
        contents_.draws_left_by_slot());
    contents_.outcomes().Sum(contents_.links(), plan, returns_.steps + row, query_.gamma, computed_,
                             row);
    return OkStatus();
  }

  void Weigh(int64_t first, double beta) {
    float* const probability = computed_.data<float>(column::kProbability) + first;
    float* const weight = computed_.data<float>(column::kWeight) + first;
    const std::span odds = std::span(odds_).subspan(first, query_.batch_size);
    double smallest_in_batch = odds[0].mass;
    for (const Odds& draw : odds) smallest_in_batch = std::min(smallest_in_batch, draw.mass);
    for (size_t i = 0; i < odds.size(); ++i) {
      const double smallest = query_.normalize_by_batch ? smallest_in_batch : odds[i].smallest;
      probability[i] = static_cast<float>(odds[i].mass / odds[i].total);
      weight[i] = static_cast<float>(std::pow(std::min(smallest / odds[i].mass, 1.0), beta));
    }
  }

  const DrawRequest& request_;
  const Query& query_;
  Contents& contents_;
  const Reader& reader_;
  // By draw.
  std::vector<Slot> starts_;
  std::vector<Odds> odds_;
  int64_t* keys_ = nullptr;
  // Each draw has this many of the rows below.
  int64_t length_ = 1;
  std::optional<Reader::OutputBlock> output_;
  Batch computed_;
  std::vector<int64_t> plan_;
  std::vector<int64_t> last_steps_;
  std::vector<int64_t> futures_;
  int64_t future_steps_left_ = kMaxStepsWalked;
  Returns returns_ = {};
  std::vector<PendingDraw> draws_;
};

}  // namespace

double WorkingBytes(const Query& query, const Reader& reader, int64_t draws, int64_t length) {
  // A start and its odds; a plan and the queue's copy of it; for returns or futures, two more.
  const int64_t per_draw = query.has_weights ? 28 : 4;
  const int64_t per_row =
      reader.working_bytes() + 16 + (query.n_step > 0 ? 16 : 0) + (query.future.empty() ? 0 : 16);
  return static_cast<double>(draws) * static_cast<double>(per_draw + length * per_row);
}

StatusOr<std::vector<Sample>> DrawSamples(const DrawRequest& request, bool consumes,
                                          Contents& contents, Random& random) {
  Selector* selector = &contents.sampler();
  if (const std::optional<Starts> starts = request.query.starts()) {
    FOREBAY_ASSIGN(SliceIndex* const index, contents.slice_indexes().For(*starts));
    selector = &index->selector();
  }
  return Drawing(request, contents).Run(*selector, random, consumes);
}

}  // namespace forebay::server
