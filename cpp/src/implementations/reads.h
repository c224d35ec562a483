#pragma once

#include <ggml.h>

#include <vector>

namespace adm {

// Gives a kernel the addresses of the tensors that it reads, and notes which those are. A node's
// description runs once to learn them, so that the allocator keeps them, and again when they have
// their addresses. So no input can be read without being declared.
class Reads {
public:
    template <typename Element = float>
    const Element* at(ggml_tensor* tensor) {
        if (tensor == nullptr) return nullptr;
        tensors_.push_back(tensor);
        return static_cast<const Element*>(tensor->data);
    }

    std::vector<ggml_tensor*>& tensors() { return tensors_; }

private:
    std::vector<ggml_tensor*> tensors_;
};

}  // namespace adm
