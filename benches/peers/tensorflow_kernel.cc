// Affine as a custom op of TensorFlow, written as its guide suggests.

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

using namespace tensorflow;

REGISTER_OP("NativeAffine")
    .Input("x: T")
    .Output("y: T")
    .Attr("T: {float, double}")
    .Attr("scale: float = 1")
    .Attr("shift: float = 0")
    .SetShapeFn(shape_inference::UnchangedShape);

class NativeAffine : public OpKernel {
  public:
    explicit NativeAffine(OpKernelConstruction *context) : OpKernel(context) {
        OP_REQUIRES_OK(context, context->GetAttr("scale", &scale_));
        OP_REQUIRES_OK(context, context->GetAttr("shift", &shift_));
    }

    void Compute(OpKernelContext *context) override {
        const Tensor &x = context->input(0);
        Tensor *y;
        OP_REQUIRES_OK(context, context->allocate_output(0, x.shape(), &y));
        const float *in = x.flat<float>().data();
        float *out = y->flat<float>().data();
        for (int64_t i = 0; i < x.NumElements(); i++) out[i] = scale_ * in[i] + shift_;
    }

  private:
    float scale_, shift_;
};

REGISTER_KERNEL_BUILDER(Name("NativeAffine").Device(DEVICE_CPU).TypeConstraint<float>("T"), NativeAffine);
