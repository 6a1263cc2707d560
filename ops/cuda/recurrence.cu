#include "ops/cuda/formulas.cuh"
#include "ops/cuda/recurrence.h"
#include "ops/cuda/recurrence_team.cuh"

namespace congru::cuda {
namespace {

// Where the thread's lane is in the layer's buffers. A thread without gates has a length of 0.
struct Lane {
  template <class Team>
  __device__ Lane(const Recurrence& layer, const Team& team, const Index* lengths) {
    const auto length_of = [&](int lane) {
      return lengths == nullptr ? layer.steps : static_cast<int>(lengths[lane]);
    };
    for (int lane = 0; lane < team.lanes(); ++lane)
      team_length = std::max(team_length, length_of(team.first_lane() + lane));
    if (team.has_gates() && team.unit() < layer.hidden) length = length_of(team.lane());
  }

  int length = 0;
  int team_length = 0;
};

// Steps beyond the lane's length are its padding, in both directions.
template <class Team>
__device__ int row_of(const Recurrence& layer, const Team& team, int length, int step) {
  return (team.direction() == 1 && step < length ? length - 1 - step : step) * layer.lanes + team.lane();
}

// The thread's place in a buffer that has rows of that stride for each direction.
template <class Team>
__device__ Index place_of(const Recurrence& layer, const Team& team, int row, int stride) {
  return Index{team.direction() * layer.steps * layer.lanes + row} * stride + team.unit();
}

template <class Team>
__device__ Index output_place_of(const Recurrence& layer, const Team& team, int row) {
  return Index{row * layer.directions + team.direction()} * layer.hidden + team.unit();
}

__device__ Gates load_gates(const float* first, int stride) {
  return {first[0], first[stride], first[2 * stride]};
}

__device__ void store_gates(Gates gates, float* first, int stride) {
  first[0] = gates.reset;
  first[stride] = gates.update;
  first[2 * stride] = gates.candidate;
}

__device__ Gates operator+(Gates one, Gates other) {
  return {one.reset + other.reset, one.update + other.update, one.candidate + other.candidate};
}

template <class Team>
__device__ GruCell<const float> cell_of(const Recurrence& layer, const Team& team) {
  return team.direction() == 0 ? layer.weights[0] : layer.weights[1];
}

// weights[gate][i] leads from this thread's unit of the warp's tile to unit i of the group's tile.
template <class Team>
__device__ __forceinline__ void load_weights(const Recurrence& layer, const Team& team,
                                             TileWeights& weights) {
  const int from = team.warp_in_group() * kWarp + team.thread_in_warp();
  const int first = team.tile() * kWarp;
  const float* const matrix = cell_of(layer, team).recurrent + first * layer.hidden + from;
#pragma unroll
  for (int gate = 0; gate < kGates; ++gate) {
#pragma unroll
    for (int to = 0; to < kWarp; ++to) {
      const bool exists = from < layer.hidden && first + to < layer.hidden;
      weights[gate][to] = exists ? matrix[(gate * layer.hidden + to) * layer.hidden] : 0;
    }
  }
}

// Thread i's value j becomes thread j's value i. Loading them that way would touch 32 times the cache lines.
__device__ __forceinline__ void transpose_in_warp(float (&values)[kWarp]) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const bool upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int low = 0; low < kWarp; ++low) {
      if ((low & distance) != 0) continue;
      const float other =
          __shfl_xor_sync(0xFFFFFFFFU, upper ? values[low] : values[low | distance], distance);
      values[low] = upper ? other : values[low];
      values[low | distance] = upper ? values[low | distance] : other;
    }
  }
}

// For each gate, the dot product of its weights with 32 values in shared memory. Those of one gate are
// `kStride` floats after those of the one before.
template <int kStride>
__device__ __forceinline__ Gates dot_products(const TileWeights& weights, const float* values) {
  float sums[kGates] = {};
#pragma unroll
  for (int at = 0; at < kWarp; at += kQuad) {
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      const float4 quad = *reinterpret_cast<const float4*>(values + gate * kStride + at);
      sums[gate] += weights[gate][at] * quad.x;
      sums[gate] += weights[gate][at + 1] * quad.y;
      sums[gate] += weights[gate][at + 2] * quad.z;
      sums[gate] += weights[gate][at + 3] * quad.w;
    }
  }
  return {sums[0], sums[1], sums[2]};
}

struct alignas(float4) ForwardMemory {
  float states[2][kMostTeamLanes][kMostTiles * kWarp];
  float products[kMostTeamLanes][kMostWarps][kGates * kWarp];  // Each warp's part of them.
  float biases[kMostTilesInBlock][2][kGates * kWarp];          // The input's and the state's.
  std::uint64_t mbarriers[2];
};

template <bool kCluster>
__global__ void __launch_bounds__(kMostWarps* kWarp)
    forward_steps(Recurrence layer, const Index* lengths, int team_lanes) {
  ForwardMemory& shared = block_memory<ForwardMemory>();
  const Team<kCluster> team(layer, team_lanes, shared.mbarriers);
  const Lane lane(layer, team, lengths);
  const int hidden = layer.hidden;
  const int thread = team.thread_in_warp();
  const int first_warp = team.group_in_block() * team.tiles();
  auto& biases = shared.biases[team.group_in_block()];

  TileWeights weights;
  load_weights(layer, team, weights);
#pragma unroll
  for (int gate = 0; gate < kGates; ++gate) transpose_in_warp(weights[gate]);
  if (team.warp_in_group() == 0 && team.unit() < hidden) {
    store_gates(load_gates(cell_of(layer, team).input_bias + team.unit(), hidden), &biases[0][thread], kWarp);
    store_gates(load_gates(cell_of(layer, team).recurrent_bias + team.unit(), hidden), &biases[1][thread],
                kWarp);
  }
  for (int at = 0; at < team.lanes() && team.group_in_block() == 0; ++at) {
    const int unit = team.warp_in_group() * kWarp + thread;
    const bool given = !layer.initial_state.empty() && unit < hidden;
    shared.states[0][at][unit] =
        given ? layer.initial_state.row(team.first_lane() + at)[team.direction() * hidden + unit] : 0;
  }
  team.begin();

  float state = team.has_gates() ? shared.states[0][team.warp_in_group()][team.unit()] : 0;
  for (int step = 0; step < lane.team_length; ++step) {
    const bool active = step < lane.length;
    const int row = row_of(layer, team, lane.length, step);
    float* const own_gates = layer.gates + place_of(layer, team, row, layer.gate_stride);
    // Early, so that it arrives while the products are computed.
    const Gates input = active ? load_gates(own_gates, hidden) : Gates{};
    if (step > 0) team.receive(step - 1);
#pragma unroll 1
    for (int at = 0; at < team.lanes(); ++at) {
      store_gates(dot_products<0>(weights, &shared.states[step & 1][at][team.warp_in_group() * kWarp]),
                  &shared.products[at][first_warp + team.warp_in_group()][thread], kWarp);
    }
    __syncthreads();
    if (!team.has_gates()) continue;

    const float earlier = state;
    Gates recurrent{};
    Gates gates{};
    if (active) {
      recurrent = load_gates(&biases[1][thread], kWarp);
#pragma unroll 4
      for (int warp = first_warp; warp < first_warp + team.tiles(); ++warp)
        recurrent = recurrent + load_gates(&shared.products[team.warp_in_group()][warp][thread], kWarp);
      gates = activate(input + load_gates(&biases[0][thread], kWarp), recurrent);
      state = next_state(gates, state);
    }
    if (step + 1 < lane.team_length)
      team.send_to_all(step, state, shared.states[(step + 1) & 1][team.warp_in_group()][team.unit()]);
    if (!active) continue;
    layer.output[output_place_of(layer, team, row)] = state;
    if (layer.earlier_states == nullptr) continue;
    store_gates(gates, own_gates, hidden);
    layer.earlier_states[place_of(layer, team, row, layer.state_stride)] = earlier;
    layer.recurrent_candidates[place_of(layer, team, row, layer.state_stride)] = recurrent.candidate;
  }

  if (lane.length == 0) return;
  if (!layer.final_state.empty())
    layer.final_state.row(team.lane())[team.direction() * hidden + team.unit()] = state;
  for (int step = lane.length; step < layer.steps; ++step) {
    const int row = row_of(layer, team, lane.length, step);
    layer.output[output_place_of(layer, team, row)] = 0;
    if (layer.earlier_states != nullptr)
      layer.earlier_states[place_of(layer, team, row, layer.state_stride)] = 0;
  }
}

struct alignas(float4) BackwardMemory {
  float gate_gradients[2][kMostTeamLanes][kMostTilesInBlock][kGates * kWarp];
  float state_gradients[2][kMostTeamLanes][kMostWarps][kWarp];  // Each tile's part of them.
  float bias_sums[kMostTeamLanes][kMostTilesInBlock][2][kGates * kWarp];
  std::uint64_t mbarriers[2];
};

// What forward left for one unit at one step, and the gradient of its output.
struct SavedStep {
  Gates gates;
  float recurrent_candidate;
  float earlier_state;
  float output_gradient;
};

template <bool kCluster>
__global__ void __launch_bounds__(kMostWarps* kWarp)
    backward_steps(Recurrence layer, RecurrenceGradients gradients, const Index* lengths, int team_lanes) {
  BackwardMemory& shared = block_memory<BackwardMemory>();
  const Team<kCluster> team(layer, team_lanes, shared.mbarriers);
  const Lane lane(layer, team, lengths);
  const int hidden = layer.hidden;
  const int thread = team.thread_in_warp();
  const int group = team.group_in_block();
  const auto bias_sums = [&](int which) {
    return &shared.bias_sums[team.warp_in_group()][group][which][thread];
  };
  const auto saved_at = [&](int step) {
    if (step < 0 || step >= lane.length) return SavedStep{};
    const int row = row_of(layer, team, lane.length, step);
    return SavedStep{load_gates(layer.gates + place_of(layer, team, row, layer.gate_stride), hidden),
                     layer.recurrent_candidates[place_of(layer, team, row, layer.state_stride)],
                     layer.earlier_states[place_of(layer, team, row, layer.state_stride)],
                     gradients.output[output_place_of(layer, team, row)]};
  };
  const auto write_gradients = [&](int step, Gates input, Gates recurrent) {
    const Index place = place_of(layer, team, row_of(layer, team, lane.length, step), layer.gate_stride);
    store_gates(input, layer.gates + place, hidden);
    store_gates(recurrent, gradients.recurrent_gates + place, hidden);
  };

  TileWeights weights;
  load_weights(layer, team, weights);
  float state_gradient = 0;
  if (lane.length > 0) {
    for (int which = 0; which < 2; ++which) store_gates({}, bias_sums(which), kWarp);
    if (!gradients.final_state.empty())
      state_gradient = gradients.final_state.row(team.lane())[team.direction() * hidden + team.unit()];
  }
  SavedStep saved = saved_at(lane.team_length - 1);
  team.begin();

  for (int round = 0; round < lane.team_length; ++round) {
    const int step = lane.team_length - 1 - round;
    const bool active = step < lane.length;
    Gates input{};
    Gates recurrent{};
    if (active) {
      state_gradient += saved.output_gradient;
      input = gate_gradients(saved.gates, saved.recurrent_candidate, saved.earlier_state, state_gradient);
      recurrent = {input.reset, input.update, input.candidate * saved.gates.reset};
      state_gradient *= saved.gates.update;
    }
    if (team.has_gates())
      store_gates(recurrent, &shared.gate_gradients[round & 1][team.warp_in_group()][group][thread], kWarp);
    __syncthreads();
    if (active) {
      write_gradients(step, input, recurrent);
      store_gates(load_gates(bias_sums(0), kWarp) + input, bias_sums(0), kWarp);
      store_gates(load_gates(bias_sums(1), kWarp) + recurrent, bias_sums(1), kWarp);
    }
    // Early, so that it arrives while the products are computed.
    saved = saved_at(step - 1);
    auto& parts = shared.state_gradients[round & 1];
    const int to_tile = team.warp_in_group();
#pragma unroll 1
    for (int at = 0; at < team.lanes(); ++at) {
      const Gates sums = dot_products<kWarp>(weights, shared.gate_gradients[round & 1][at][group]);
      team.send(round, to_tile, sums.reset + sums.update + sums.candidate,
                parts[at][(kCluster ? 0 : to_tile * team.tiles()) + team.tile()][thread]);
    }
    team.receive(round);
    if (!active) continue;
#pragma unroll 4
    for (int tile = 0; tile < team.tiles(); ++tile)
      state_gradient += parts[team.warp_in_group()][group * team.tiles() + tile][thread];
  }

  if (lane.length == 0) return;
  if (!gradients.initial_state.empty())
    gradients.initial_state.row(team.lane())[team.direction() * hidden + team.unit()] = state_gradient;
  float* const bias_part =
      gradients.bias_parts + Index{team.lane() * layer.directions + team.direction()} * (2 * kGates * hidden);
  for (int which = 0; which < 2; ++which)
    store_gates(load_gates(bias_sums(which), kWarp), bias_part + which * kGates * hidden + team.unit(),
                hidden);
  for (int step = lane.length; step < layer.steps; ++step) write_gradients(step, {}, {});
}

unsigned tiles_of(Index hidden) { return static_cast<unsigned>(divide_up(hidden, kWarp)); }
bool needs_cluster(Index hidden) { return tiles_of(hidden) > kMostTilesInBlock; }

// The launch of that many teams for each direction.
class TeamLaunch {
 public:
  TeamLaunch(cudaStream_t stream, Index hidden, Index teams, Index directions) {
    const unsigned tiles = tiles_of(hidden);
    const unsigned blocks = needs_cluster(hidden) ? tiles : 1;
    cluster_.id = cudaLaunchAttributeClusterDimension;
    cluster_.val.clusterDim = {blocks, 1, 1};
    config_ = {dim3(static_cast<unsigned>(teams) * blocks, static_cast<unsigned>(directions)),
               dim3(kWarp, tiles, tiles / blocks),
               0,
               stream,
               &cluster_,
               needs_cluster(hidden) ? 1U : 0U};
  }
  TeamLaunch(const TeamLaunch&) = delete;

  const cudaLaunchConfig_t* config() const { return &config_; }

 private:
  cudaLaunchAttribute cluster_{};
  cudaLaunchConfig_t config_{};
};

// As few lanes in a team as let all teams run at once, since each lane makes a step longer.
template <class Kernel, class... Arguments>
void launch_teams(Queue& queue, Kernel kernel, Ids lengths, Index teams, const Recurrence& layer,
                  const Arguments&... arguments) {
  const Index most = std::min<Index>(kMostTeamLanes, tiles_of(layer.hidden));
  const Index team_lanes =
      std::min(most, divide_up(layer.lanes, std::max<Index>(1, teams / layer.directions)));
  // The weights leave no registers for staged arguments, so a graph holds these.
  const Index* const staged = queue.stage_fixed(lengths).data;
  const auto run = [=](cudaStream_t stream) {
    const TeamLaunch launch(stream, layer.hidden, divide_up(layer.lanes, team_lanes), layer.directions);
    check(cudaLaunchKernelEx(launch.config(), kernel, layer, arguments..., staged,
                             static_cast<int>(team_lanes)),
          "the persistent GRU kernel");
  };
  queue.add({run}, kernel, layer, arguments..., staged, team_lanes);
}

Index multiprocessors_of(const Stream& stream) {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, stream.ordinal()),
        "cudaDeviceGetAttribute");
  return count;
}

template <class Kernel>
Index resident_blocks(const Stream& stream, Index hidden, Kernel kernel) {
  const unsigned tiles = tiles_of(hidden);
  int each = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, reinterpret_cast<const void*>(kernel),
                                                      static_cast<int>(tiles * tiles * kWarp), 0),
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor");
  return multiprocessors_of(stream) * each;
}

template <class Kernel>
Index resident_clusters(const Stream& stream, Index hidden, Kernel kernel) {
  const auto* const function = reinterpret_cast<const void*>(kernel);
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, function), "cudaFuncGetAttributes");
  // The code for older GPUs has no clusters, even where a newer one runs it.
  if (attributes.ptxVersion < 90) return 0;
  check(cudaFuncSetAttribute(function, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
        "cudaFuncSetAttribute");
  int clusters = 0;
  if (cudaOccupancyMaxActiveClusters(&clusters, function, TeamLaunch(stream.get(), hidden, 1, 1).config()) ==
      cudaSuccess)
    return clusters;
  // This GPU has no clusters of that size.
  static_cast<void>(cudaGetLastError());
  return 0;
}

}  // namespace

Index resident_teams(const Stream& stream, Index hidden) {
  const unsigned tiles = tiles_of(hidden);
  if (tiles > kMostTiles) return 0;
  stream.make_current();
  if (needs_cluster(hidden)) {
    return std::min(resident_clusters(stream, hidden, forward_steps<true>),
                    resident_clusters(stream, hidden, backward_steps<true>));
  }
  return std::min(resident_blocks(stream, hidden, forward_steps<false>),
                  resident_blocks(stream, hidden, backward_steps<false>));
}

// This kernel uses no tensor cores, so it wins only while a time step is too small to keep the GPU busy. The
// limit is an estimate: about four waves of full teams, or 2,014 lanes of 128 units on an H100.
Index most_persistent_lanes(const Stream& stream, const GruShape& shape) {
  constexpr Index kPairsOfUnitsEachMultiprocessor = 250'000;
  const Index units = Index{tiles_of(shape.hidden)} * kWarp;
  return multiprocessors_of(stream) * kPairsOfUnitsEachMultiprocessor / (shape.directions() * units * units);
}

void recur_forward(Queue& queue, const Recurrence& layer, Ids lengths, Index teams) {
  launch_teams(queue, needs_cluster(layer.hidden) ? forward_steps<true> : forward_steps<false>, lengths,
               teams, layer);
}

void recur_backward(Queue& queue, const Recurrence& layer, const RecurrenceGradients& gradients, Ids lengths,
                    Index teams) {
  launch_teams(queue, needs_cluster(layer.hidden) ? backward_steps<true> : backward_steps<false>, lengths,
               teams, layer, gradients);
}

}  // namespace congru::cuda
