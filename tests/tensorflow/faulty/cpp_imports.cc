// Stands for a plugin that is written against TensorFlow's C++ API. Its constructor must never run.
#include <cstdlib>

namespace tensorflow {
struct OpKernelContext { int num_inputs() const; };
int DataTypeSize(int);
}  // namespace tensorflow

__attribute__((constructor)) static void never() { abort(); }
extern "C" int TF_InitKernel(tensorflow::OpKernelContext* c) { return tensorflow::DataTypeSize(c->num_inputs()); }
