// Affine as a handler of XLA's foreign function interface.

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error affine(float scale, float shift, ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y) {
    for (size_t i = 0; i < x.element_count(); i++) y->typed_data()[i] = scale * x.typed_data()[i] + shift;
    return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    NativeAffine, affine,
    ffi::Ffi::Bind().Attr<float>("scale").Attr<float>("shift").Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>());
