#pragma once

namespace congru {

// A worker's threads have their cores to themselves, and stay awake through a step. A server's work comes in
// bursts, between which the sockets and workers need the cores: its threads sleep, and wake for large work
// only.
enum class Duty : bool { kSteady, kBursts };

}  // namespace congru
