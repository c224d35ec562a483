#pragma once

#include <ggml-cpp.h>

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/platform.h"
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
    // A path, or with `memory` a name for messages. Memory must last until all tensors are read.
    struct Place {
        std::string path;
        std::span<const std::byte> memory;
    };

    explicit GgufFile(Place place);

    const std::string& path() const { return path_; }
    const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

    bool has(const std::string& key) const;
    bool flag(const std::string& key) const;
    Index integer(const std::string& key, Index least, Index most) const;
    float real(const std::string& key, float least, float most) const;
    std::string text(const std::string& key) const;
    std::vector<Index> integers(const std::string& key, Index least, Index most) const;
    std::vector<double> reals(const std::string& key) const;
    std::vector<std::string> texts(const std::string& key) const;

    // `names` lists the enumerators in their order.
    using Names = std::initializer_list<std::string_view>;
    template <typename Enum>
    Enum choice(const std::string& key, Names names) const {
        return static_cast<Enum>(position(key, text(key), names));
    }
    template <typename Enum>
    std::vector<Enum> choices(const std::string& key, Names names) const {
        std::vector<Enum> chosen;
        for (const std::string& value : texts(key))
            chosen.push_back(static_cast<Enum>(position(key, value, names)));
        return chosen;
    }

    // A tensor's bytes, whole or in consecutive pieces. Safe from several threads at once.
    std::vector<std::byte> read(const StoredTensor& tensor) const;
    void read(const StoredTensor& tensor, size_t piece_bytes,
              const std::function<void(std::span<const std::byte>)>& take) const;

    // Once the tensors are read. Windows lets nobody replace a file that is open.
    void close() { file_.reset(); }

    uint32_t crc_as_read(const StoredTensor& tensor) const { return crcs_.at(tensor.name); }
    // Of the names and values of the keys with this prefix, as docs/gguf-format.md lays them out.
    uint32_t crc_of_keys(std::string_view prefix, std::string_view except) const;

    // Reports a file that contradicts the format.
    template <typename... Parts>
    [[noreturn]] void refuse(const Parts&... cause) const {
        fail(Fault::file, path_, ": ", cause..., "; convert the checkpoint again");
    }

private:
    size_t open();
    void read_header(size_t file_size);
    void read_at(size_t offset, std::span<std::byte> into, std::string_view what) const;
    size_t position(const std::string& key, const std::string& value, Names names) const;
    uint32_t read_piece(const StoredTensor& tensor, size_t start, std::span<std::byte> piece,
                        uint32_t crc) const;
    void index_tensors(size_t file_size);
    int64_t find(const std::string& key, gguf_type type) const;
    int64_t find_array(const std::string& key, gguf_type element) const;

    std::string path_;
    std::span<const std::byte> memory_;
    platform::File file_;
    gguf_context_ptr header_;
    std::map<std::string, StoredTensor> tensors_;
    mutable std::mutex noting_;
    mutable std::map<std::string, uint32_t> crcs_;
};

}  // namespace adm
