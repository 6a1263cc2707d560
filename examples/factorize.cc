// Matrix factorization with two row-sparse tables: a rating is the dot product of a user's and an item's
// vector.
//
//   congru-factorize [FOLDER]                                          by itself
//   congru run --workers 3 --servers 2 -- congru-factorize [FOLDER]    on a cluster
//
// It prints the same losses on any cluster, and whichever rank, server or host is lost on the way. With a
// folder, it keeps checkpoints there, and the same command resumes from them.

#include <congru/store.h>

#include <cmath>
#include <cstdio>
#include <iomanip>
#include <numeric>
#include <random>
#include <sstream>
#include <utility>

namespace {

constexpr std::int64_t kUsers = 2000;
constexpr std::int64_t kItems = 1000;
constexpr std::int64_t kWidth = 16;
constexpr std::int64_t kBatch = 256;  // Of one slice.
constexpr std::int64_t kSlices = 6;
constexpr std::int64_t kStepsEachRound = 100;
constexpr std::int64_t kRounds = 4;

struct Ratings {
  std::vector<std::int64_t> users;
  std::vector<std::int64_t> items;
  std::vector<float> stars;
};

// Stands in for your data: a user likes the items whose angle is near their own.
Ratings read_ratings(std::uint64_t batch_number) {
  std::mt19937_64 random(batch_number);
  Ratings batch;
  for (std::int64_t at = 0; at < kBatch; ++at) {
    const auto user = batch.users.emplace_back(random() % kUsers);
    const auto item = batch.items.emplace_back(random() % kItems);
    batch.stars.push_back(2 * std::cos(static_cast<float>(user - item)));
  }
  return batch;
}

// In training, it also pushes the gradient and ends the slice.
double mean_squared_error(congru::Store& store, const Ratings& batch, bool training) {
  std::vector<float> users(kBatch * kWidth);
  std::vector<float> items(kBatch * kWidth);
  store.pull("users", batch.users, users);
  store.pull("items", batch.items, items);

  double squares = 0;
  for (std::int64_t at = 0; at < kBatch; ++at) {
    float* user = &users[at * kWidth];
    float* item = &items[at * kWidth];
    const float error = std::inner_product(user, user + kWidth, item, 0.0F) - batch.stars[at];
    squares += error * error;
    // Each vector's gradient is a multiple of the other, and takes its place.
    for (std::int64_t k = 0; k < kWidth; ++k)
      item[k] = 2 * error * std::exchange(user[k], 2 * error * item[k]);
  }
  if (training) {
    store.push("users", batch.users, users);
    store.push("items", batch.items, items);
    store.step(kBatch);
  }
  return squares / kBatch;
}

void train(const std::filesystem::path& folder) {
  congru::Store store({.rule = congru::StoreOptions::Rule::kAdam, .rate = 0.02, .clip = 1});
  store.declare_table("users", kUsers, kWidth, {.bound = 0.1F});
  store.declare_table("items", kItems, kWidth, {.bound = 0.1F});

  const Ratings held_out = read_ratings(0);
  const congru::LoopOptions options{
      .slices = kSlices, .folder = folder, .checkpoint_steps = folder.empty() ? 0 : 50};
  for (std::int64_t until = kStepsEachRound; until <= kRounds * kStepsEachRound; until += kStepsEachRound) {
    // The data depends on the step and the slice alone, so any rank can compute any of them.
    for (const auto [step, slice] : store.steps(until, options))
      mean_squared_error(store, read_ratings(1 + step * kSlices + slice), true);
    // One rank computes it. The others get it too, as does one that comes here again after a restart.
    const std::string loss = store.once([&] {
      std::ostringstream text;
      text << std::setprecision(9) << mean_squared_error(store, held_out, false);
      return text.str();
    });
    if (store.rank() == 0) std::printf("step %lld: loss %s\n", static_cast<long long>(until), loss.c_str());
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(argc > 1 ? argv[1] : "");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
