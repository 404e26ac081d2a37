#include "server/replay/sampling/draw.h"

#include <algorithm>
#include <cmath>

#include "core/data/columns.h"
#include "core/wire/codec.h"
#include "server/replay/index/plan.h"

namespace forebay::server {
namespace {

// All other calls wait while they are added up.
constexpr int64_t kMaxStepsOfReturns = 1 << 28;

// The state of one call of DrawSamples. A draw is a frame, a slice or an episode.
class Drawing {
 public:
  Drawing(const Query& query, int64_t batches, Contents& contents, const Reader& reader,
          ResponseBuffer* response_buffer)
      : query_(query),
        contents_(contents),
        reader_(reader),
        response_buffer_(response_buffer),
        starts_(batches * query.batch_size) {
    if (query.has_weights) odds_.resize(starts_.size());
  }

  Status Draw(Selector& selector, Random& random) {
    const int64_t draws = std::ssize(starts_);
    for (int64_t first = 0; first < draws; first += query_.batch_size) {
      Pick(selector, random, first, query_.batch_size);
    }
    const int64_t too_long =
        kMaxBatchBytes / (query_.batch_size * reader_.schema()->row_bytes()) + 1;
    FOREBAY_TRY(Allocate(query_.episodes ? LongestRun(contents_.links(), starts_, too_long)
                                         : query_.length()));
    Plan(0, draws);
    return OkStatus();
  }

  // Each draw may change what the next can be.
  Status DrawAndConsume(Selector& selector, Random& random) {
    FOREBAY_TRY(Allocate(query_.length()));
    draws_.reserve(plan_.size());
    for (int64_t draw = 0; draw < std::ssize(starts_); ++draw) {
      Pick(selector, random, draw, 1);
      Plan(draw, 1);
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
    for (int64_t batch = 0; query_.has_weights && batch < std::ssize(betas); ++batch) {
      Weigh(batch * query_.batch_size, betas[batch]);
    }
    StatusOr<std::vector<Batch>> read = reader_.Read(plan_, last_steps_, output_.value());
    if (!read.ok()) contents_.ReturnDraws(draws_);
    FOREBAY_ASSIGN(std::vector<Batch> batches, std::move(read));
    std::vector<Sample> samples;
    samples.reserve(batches.size());
    const int64_t rows = query_.batch_size * length_;
    for (auto plan = plan_.begin(); Batch & batch : batches) {
      const int64_t padding = query_.has_mask() ? std::count(plan, plan + rows, kZeroRow) : 0;
      samples.push_back({std::move(batch), rows - padding, std::exchange(draws_, {})});
      plan += rows;
    }
    return samples;
  }

 private:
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
    if (query_.batch_size * length * reach > kMaxStepsOfReturns) {
      return Error(StatusCode::kResourceExhausted,
                   "{} returns of up to {} steps are more than {} steps in all; use smaller "
                   "batches or a smaller n_step",
                   query_.batch_size * length, reach, kMaxStepsOfReturns);
    }
    Shape shape = {query_.batch_size};
    if (query_.has_time_axis()) shape.push_back(length);
    FOREBAY_ASSIGN(
        Reader::OutputBlock output,
        reader_.Allocate(shape, std::ssize(starts_) / query_.batch_size, response_buffer_));
    computed_ = output.computed;
    output_ = std::move(output);
    plan_.resize(computed_.rows());
    keys_ = computed_.data<int64_t>(column::kKey);
    if (query_.n_step == 0) return OkStatus();
    last_steps_.resize(computed_.rows());
    returns_ = {last_steps_.data(),
                computed_.Has(column::kReward) ? computed_.data<float>(column::kReward) : nullptr,
                computed_.data<int64_t>(column::kSteps), computed_.data<float>(column::kDiscount)};
    return OkStatus();
  }

  void Plan(int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i) keys_[i] = contents_.keys().KeyOf(starts_[i]);
    const int64_t row = first * length_;
    const std::span plan = std::span(plan_).subspan(row, count * length_);
    PlanSlices(contents_.links(), std::span(starts_).subspan(first, count), query_.burn_in, plan,
               contents_.draws_left_by_slot());
    if (query_.n_step == 0) return;
    PlanReturns(
        contents_.links(), plan, query_.n_step, query_.gamma,
        {returns_.last_steps + row, returns_.reward != nullptr ? returns_.reward + row : nullptr,
         returns_.steps + row, returns_.discount + row},
        contents_.draws_left_by_slot());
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

  const Query& query_;
  Contents& contents_;
  const Reader& reader_;
  ResponseBuffer* const response_buffer_;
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
  Returns returns_ = {};
  std::vector<PendingDraw> draws_;
};

}  // namespace

StatusOr<std::vector<Sample>> DrawSamples(const Query& query, std::span<const double> betas,
                                          bool consumes, Contents& contents, const Reader& reader,
                                          Random& random, ResponseBuffer* response_buffer) {
  Selector* selector = &contents.sampler();
  if (const std::optional<int64_t> length = query.starts()) {
    FOREBAY_ASSIGN(SliceIndex* const starts, contents.SliceIndexFor(*length));
    selector = &starts->selector();
  }
  Drawing drawing(query, std::ssize(betas), contents, reader, response_buffer);
  FOREBAY_TRY(consumes ? drawing.DrawAndConsume(*selector, random)
                       : drawing.Draw(*selector, random));
  return drawing.Finish(betas);
}

}  // namespace forebay::server
