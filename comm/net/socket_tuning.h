#pragma once

namespace congru {

// Sets what ZeroMQ has no option for, on a connection that carries tensors. What the system refuses stays as
// it is.
void tune_for_tensors(int connection);

}  // namespace congru
