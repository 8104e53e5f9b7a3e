// Affine as a TVM-FFI module, exported in the usual way. It makes the checks that opdock's host makes for its kernels.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/error.h>
#include <tvm/ffi/function.h>

#include <cstdlib>

namespace ffi = tvm::ffi;

namespace {

struct Heap {
  void AllocData(DLTensor* tensor) { tensor->data = std::malloc(ffi::GetDataSize(*tensor)); }
  void FreeData(DLTensor* tensor) { std::free(tensor->data); }
};

void Check(const ffi::TensorView& tensor) {
  bool is_float = tensor.dtype().code == kDLFloat && tensor.dtype().bits == 32;
  if (!is_float || tensor.device().device_type != kDLCPU || !tensor.IsContiguous()) {
    TVM_FFI_THROW(ValueError) << "expected dense floats on the CPU";
  }
}

void Apply(const float* x, float* y, int64_t count, float scale, float shift) {
  for (int64_t i = 0; i < count; i++) y[i] = scale * x[i] + shift;
}

void AffineInto(ffi::TensorView x, ffi::TensorView y, double scale, double shift) {
  Check(x);
  Check(y);
  if (x.numel() != y.numel()) TVM_FFI_THROW(ValueError) << "the sizes differ";
  Apply(static_cast<float*>(x.data_ptr()), static_cast<float*>(y.data_ptr()), x.numel(), scale, shift);
}

ffi::Tensor Affine(ffi::TensorView x, double scale, double shift) {
  Check(x);
  ffi::Tensor y = ffi::Tensor::FromNDAlloc(Heap(), x.shape(), x.dtype(), x.device());
  Apply(static_cast<float*>(x.data_ptr()), static_cast<float*>(y.data_ptr()), x.numel(), scale, shift);
  return y;
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(affine, Affine);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(affine_into, AffineInto);
