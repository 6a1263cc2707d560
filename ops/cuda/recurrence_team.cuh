#pragma once

#include "ops/cuda/cluster.cuh"
#include "ops/cuda/loops.cuh"
#include "ops/cuda/recurrence.h"

// How the persistent kernels share out a layer.
//
// The hidden units are cut into tiles of 32. A warp holds the weights between two tiles, for all three gates:
// 96 registers in each thread. So T tiles take a team of T x T warps. The T warps whose weights lead to the
// same tile are that tile's group. In a group, warp i also computes the gates of the team's lane i.
//
// Up to 4 tiles, a team is one block. Beyond that it is a cluster, with a block for each group.

namespace congru::cuda {

constexpr int kMostTilesInBlock = 4;
constexpr int kMostTiles = 16;
constexpr int kMostWarps = 16;  // Of a block: at 128 registers a thread, they fill a multiprocessor.
constexpr int kMostTeamLanes = 4;

using TileWeights = float[kGates][kWarp];

// The calling thread's place in its team.
template <bool kCluster>
class Team {
 public:
  __device__ Team(const Recurrence& layer, int team_lanes, std::uint64_t (&mbarriers)[2])
      : mbarriers_(mbarriers) {
    const int team = static_cast<int>(kCluster ? blockIdx.x / blockDim.y : blockIdx.x);
    first_lane_ = team * team_lanes;
    lanes_ = std::min(team_lanes, layer.lanes - first_lane_);
    tile_ = static_cast<int>(kCluster ? blockIdx.x % blockDim.y : threadIdx.z);
  }

  __device__ static int direction() { return static_cast<int>(blockIdx.y); }
  __device__ static int tiles() { return static_cast<int>(blockDim.y); }
  __device__ static int warp_in_group() { return static_cast<int>(threadIdx.y); }
  __device__ static int group_in_block() { return kCluster ? 0 : static_cast<int>(threadIdx.z); }
  __device__ static int thread_in_warp() { return static_cast<int>(threadIdx.x); }
  __device__ int tile() const { return tile_; }
  __device__ int first_lane() const { return first_lane_; }
  __device__ int lanes() const { return lanes_; }

  // What this thread computes the gates for, if it does.
  __device__ bool has_gates() const { return warp_in_group() < lanes_; }
  __device__ int lane() const { return first_lane_ + warp_in_group(); }
  __device__ int unit() const { return tile_ * kWarp + thread_in_warp(); }

  // A barrier for the team, once before the first round.
  __device__ void begin() const {
    if constexpr (kCluster) {
      if (warp_in_group() == 0 && thread_in_warp() < 2) init_mbarrier(mbarriers_[thread_in_warp()]);
      sync_cluster();
    } else {
      __syncthreads();
    }
  }

  // Groups exchange values in rounds, one in each time step, counted from 0. This writes to `place` in the
  // shared memory of that tile's group. A group can be one round ahead, so two rounds need different places.
  __device__ void send(int round, int to_tile, float value, float& place) const {
    if constexpr (kCluster) {
      send_to_block(to_tile, value, place, mbarriers_[round & 1]);
    } else {
      place = value;
    }
  }
  __device__ void send_to_all(int round, float value, float& place) const {
    for (int to_tile = 0; to_tile < (kCluster ? tiles() : 1); ++to_tile) send(round, to_tile, value, place);
  }

  // Waits for a value for each unit of each lane. All threads call this.
  __device__ void receive(int round) const {
    if constexpr (kCluster) {
      // The last warp is the least busy.
      if (warp_in_group() == tiles() - 1 && thread_in_warp() == 0)
        expect_bytes(mbarriers_[round & 1], lanes_ * tiles() * kWarp * static_cast<int>(sizeof(float)));
      wait_for_phase(mbarriers_[round & 1], round >> 1);
    } else {
      __syncthreads();
    }
  }

 private:
  std::uint64_t (&mbarriers_)[2];
  int first_lane_;
  int lanes_;
  int tile_;
};

}  // namespace congru::cuda
