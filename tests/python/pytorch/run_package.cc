// Runs an AOTInductor package on a float matrix of ones, with no Python: run_package PACKAGE ROWS COLUMNS.

#include <ATen/ops/ones.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iostream>

int main(int, char **arguments) {
    torch::inductor::AOTIModelPackageLoader model(arguments[1]);
    at::Tensor y = model.run({at::ones({atoi(arguments[2]), atoi(arguments[3])})})[0];
    for (int64_t i = 0; i < y.numel(); i++) std::cout << y.const_data_ptr<float>()[i] << ' ';
}
