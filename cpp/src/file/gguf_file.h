#pragma once

#include <ggml-cpp.h>

#include <array>
#include <cstdio>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/shape.h"

namespace adm {

struct StoredTensor {
    std::string name;
    ggml_type type;
    std::array<Index, 4> extent;  // ggml's order: the fastest axis first, padded with ones
    size_t offset;                // from the start of the file
    size_t bytes;
};

// An open GGUF file. ggml aborts on a key of the wrong type and never compares the file's length
// with its tensors; this class checks both, so nothing above it has to.
class GgufFile {
public:
    explicit GgufFile(std::string path);

    const std::string& path() const { return path_; }
    const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

    bool has(const char* key) const;
    bool flag(const char* key) const;
    Index integer(const char* key, Index least, Index most) const;
    float real(const char* key, float least, float most) const;
    std::string text(const char* key) const;
    std::vector<Index> integers(const char* key, Index least, Index most) const;
    std::vector<double> reals(const char* key) const;
    std::vector<std::string> texts(const char* key) const;

    // Some of a tensor's bytes. Safe from several threads at once.
    std::vector<std::byte> read(const StoredTensor& tensor, size_t start, size_t length) const;

    // Reports a file that contradicts the format.
    template <typename... Parts>
    [[noreturn]] void refuse(const Parts&... cause) const {
        fail(Fault::file, path_, ": ", cause..., "; convert the checkpoint again");
    }

private:
    size_t open();
    void index_tensors(size_t file_size);
    int64_t find(const char* key, gguf_type type) const;
    int64_t find_array(const char* key, gguf_type element) const;

    struct Closer {
        void operator()(FILE* file) const { std::fclose(file); }
    };
    std::string path_;
    std::unique_ptr<FILE, Closer> file_;
    gguf_context_ptr header_;
    std::map<std::string, StoredTensor> tensors_;
};

}  // namespace adm
