#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <memory>
#include <type_traits>

namespace congru::cuda {

// Throws an Error that names the call and the library's reason.
void check(cudaError_t status, const char* call);
void check(cublasStatus_t status, const char* call);
void check(cudnnStatus_t status, const char* call);

// A destructor cannot throw, and a broken context has been reported by the call that broke it.
template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const { static_cast<void>(kDestroy(handle)); }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

// For the many calls of the form create(&handle).
template <class Owner, class Status>
Owner created(Status (*create)(typename Owner::pointer*), const char* call) {
  typename Owner::pointer handle = nullptr;
  check(create(&handle), call);
  return Owner(handle);
}

}  // namespace congru::cuda
