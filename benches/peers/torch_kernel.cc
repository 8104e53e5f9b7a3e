// Affine as a native operator of PyTorch, written as its manual shows.

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

static at::Tensor affine(const at::Tensor &given, double scale, double shift) {
    TORCH_CHECK(given.scalar_type() == at::kFloat, "x has to be float");
    const at::Tensor x = given.contiguous();
    at::Tensor y = at::empty(x.sizes(), x.options());
    const float *in = x.const_data_ptr<float>();
    float *out = y.mutable_data_ptr<float>();
    for (int64_t i = 0, len = x.numel(); i < len; i++) out[i] = in[i] * float(scale) + float(shift);
    return y;
}

// The benchmark gives the second one a gradient.
TORCH_LIBRARY(native, library) {
    library.def("affine(Tensor x, float scale=1.0, float shift=0.0) -> Tensor");
    library.def("recorded_affine(Tensor x, float scale=1.0, float shift=0.0) -> Tensor");
}

TORCH_LIBRARY_IMPL(native, CPU, library) {
    library.impl("affine", affine);
    library.impl("recorded_affine", affine);
}
