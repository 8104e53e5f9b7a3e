// Uses members of std::string that TensorFlow's wheel exports, so the linker takes them from there.
#include <cstdio>
#include <stdexcept>
#include <string>
#include "tensorflow/c/c_api.h"

int main() {
  TF_Status *status = TF_NewStatus();
  std::string text = std::string("a message that is too long to stay in place") + std::string(", and more");
  text.append("!").insert(0, "> ").push_back('?');
  TF_SetStatus(status, TF_ABORTED, text.substr(text.find("message")).c_str());
  std::puts(TF_Message(status));
  try {
    text = text.substr(999);
  } catch (const std::out_of_range &) {
    std::puts("an exception comes through");
  }
  TF_DeleteStatus(status);
}
