#include "file/gguf_file.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/crc32.h"
#include "base/quiet_ggml.h"

namespace adm {
namespace {

// ggml keeps a header at several times its size, and a graph's room grows with the tensors. The
// largest network of ours has 2 MB and 15,000 of them; a language model's vocabulary has 15 MB.
constexpr size_t max_header_bytes = size_t{32} << 20;
constexpr int64_t max_tensors = 20'000;
constexpr size_t max_text_bytes = 80;

// A text is a short name. The rest of a long one would only flood a message.
std::string clipped(std::string_view text) { return std::string(text.substr(0, max_text_bytes)); }

// Of one number or flag. Our keys have no other types, so any other counts by its first byte.
size_t bytes_of(gguf_type type) {
    if (type == GGUF_TYPE_FLOAT64) return sizeof(double);
    return type == GGUF_TYPE_UINT32 || type == GGUF_TYPE_FLOAT32 ? sizeof(float) : 1;
}

std::string last_system_error() { return std::generic_category().message(errno); }

template <typename Value>
Value within(const GgufFile& file, const std::string& key, Value value, Value least, Value most) {
    if (value >= least && value <= most) return value;
    file.refuse("the key ", key, " holds ", value, ", outside ", least, " to ", most);
}

}  // namespace

GgufFile::GgufFile(Place place) : path_(std::move(place.path)), memory_(place.memory) {
    const size_t file_size = open();
    read_header(file_size);
    index_tensors(file_size);
}

size_t GgufFile::open() {
    if (!memory_.empty()) return memory_.size();
    std::error_code reported_below;
    const std::filesystem::path path = platform::path_of(path_);
    const auto status = std::filesystem::status(path, reported_below);
    // Before opening, which would wait for ever on a pipe.
    if (exists(status) && !is_regular_file(status)) {
        fail(Fault::file, path_,
             ": not a regular file; name the .gguf file that `adm convert` wrote");
    }
    file_ = platform::open(path, platform::Access::read);
    if (!file_) {
        fail(Fault::file, path_, ": cannot be opened (", last_system_error(), "); check the path");
    }
    return std::filesystem::file_size(path);
}

void GgufFile::read_at(size_t offset, std::span<std::byte> into, std::string_view what) const {
    if (!memory_.empty()) std::ranges::copy(memory_.subspan(offset, into.size()), into.begin());
    while (memory_.empty() && !into.empty()) {
        const int64_t count = platform::read_at(file_.get(), offset, into);
        if (count <= 0)
            refuse("reading ", what, " failed (",
                   count == 0 ? "the file has shrunk" : last_system_error(), ")");
        into = into.subspan(count);
        offset += count;
    }
}

// Its length is not stated anywhere, so more and more of the file is tried.
void GgufFile::read_header(size_t file_size) {
    const QuietGgml quiet;
    const size_t most = std::min(file_size, max_header_bytes);
    std::vector<std::byte> start;
    do {
        start.resize(std::min(std::max(8 * start.size(), size_t{1} << 18), most));
        read_at(0, start, "the header");
        if (start.size() < 4 || std::memcmp(start.data(), GGUF_MAGIC, 4) != 0) {
            fail(Fault::file, path_,
                 ": not a GGUF file; if it is a checkpoint, convert it first with ",
                 "`adm convert CHECKPOINT model.gguf`");
        }
        header_.reset(
            gguf_init_from_buffer(start.data(), start.size(), {.no_alloc = true, .ctx = nullptr}));
    } while (!header_ && start.size() < most);
    if (!header_) {
        fail(Fault::file, path_, ": the GGUF header is truncated, damaged or past the limit of ",
             max_header_bytes >> 20, " MiB; copy the file again, or convert the checkpoint again");
    }
}

void GgufFile::index_tensors(size_t file_size) {
    const gguf_context* header = header_.get();
    if (gguf_get_n_tensors(header) > max_tensors) {
        fail(Fault::file, path_, ": its ", gguf_get_n_tensors(header),
             " tensors are past the limit of ", max_tensors,
             "; use a diffusion model written by `adm convert`");
    }
    uint64_t needed = 0;
    for (int64_t id = 0; id < gguf_get_n_tensors(header); ++id) {
        StoredTensor tensor{
            .name = gguf_get_tensor_name(header, id),
            .type = gguf_get_tensor_type(header, id),
            .extent = {},
            .offset = gguf_get_data_offset(header) + gguf_get_tensor_offset(header, id),
            .bytes = gguf_get_tensor_size(header, id),
        };
        std::copy_n(gguf_get_tensor_ne(header, id), tensor.extent.size(), tensor.extent.begin());
        needed = std::max<uint64_t>({needed, tensor.bytes, uint64_t{tensor.offset} + tensor.bytes});
        tensors_.emplace(tensor.name, tensor);
    }
    if (needed > file_size) {
        fail(Fault::file, path_, ": the file is truncated: it has ", file_size, " of ", needed,
             " bytes; copy it again, or convert the checkpoint again");
    }
}

uint32_t GgufFile::read_piece(const StoredTensor& tensor, size_t start, std::span<std::byte> piece,
                              uint32_t crc) const {
    read_at(tensor.offset + start, piece, tensor.name);
    crc = crc32(piece, crc);
    const std::scoped_lock lock(noting_);
    if (start + piece.size() == tensor.bytes) crcs_[tensor.name] = crc;
    return crc;
}

std::vector<std::byte> GgufFile::read(const StoredTensor& tensor) const {
    std::vector<std::byte> data(tensor.bytes);
    read_piece(tensor, 0, data, 0);
    return data;
}

void GgufFile::read(const StoredTensor& tensor, size_t piece_bytes,
                    const std::function<void(std::span<const std::byte>)>& take) const {
    std::vector<std::byte> piece;
    uint32_t crc = 0;
    for (size_t start = 0; start < tensor.bytes; start += piece_bytes) {
        piece.resize(std::min(piece_bytes, tensor.bytes - start));
        crc = read_piece(tensor, start, piece, crc);
        take(piece);
    }
}

uint32_t GgufFile::crc_of_keys(std::string_view prefix, std::string_view except) const {
    const gguf_context* header = header_.get();
    std::map<std::string_view, int64_t> ids;
    for (int64_t id = 0; id < gguf_get_n_kv(header); ++id) ids[gguf_get_key(header, id)] = id;
    uint32_t crc = 0;
    const auto add = [&](const void* data, size_t bytes) {
        crc = crc32({static_cast<const std::byte*>(data), bytes}, crc);
    };
    const auto add_text = [&](const char* text) { add(text, std::strlen(text) + 1); };
    for (const auto& [key, id] : ids) {
        if (!key.starts_with(prefix) || key == except) continue;
        add_text(gguf_get_key(header, id));
        const gguf_type type = gguf_get_kv_type(header, id);
        if (type == GGUF_TYPE_STRING) {
            add_text(gguf_get_val_str(header, id));
        } else if (type != GGUF_TYPE_ARRAY) {
            add(gguf_get_val_data(header, id), bytes_of(type));
        } else if (gguf_get_arr_type(header, id) != GGUF_TYPE_STRING) {
            add(gguf_get_arr_data(header, id),
                gguf_get_arr_n(header, id) * bytes_of(gguf_get_arr_type(header, id)));
        } else {
            for (size_t i = 0; i < gguf_get_arr_n(header, id); ++i)
                add_text(gguf_get_arr_str(header, id, i));
        }
    }
    return crc;
}

bool GgufFile::has(const std::string& key) const {
    return gguf_find_key(header_.get(), key.c_str()) >= 0;
}

int64_t GgufFile::find(const std::string& key, gguf_type type) const {
    const int64_t id = gguf_find_key(header_.get(), key.c_str());
    if (id < 0) refuse("the key ", key, " is missing");
    if (gguf_get_kv_type(header_.get(), id) != type) {
        refuse("the key ", key, " is not of type ", gguf_type_name(type));
    }
    return id;
}

int64_t GgufFile::find_array(const std::string& key, gguf_type element) const {
    const int64_t id = find(key, GGUF_TYPE_ARRAY);
    if (gguf_get_arr_type(header_.get(), id) != element || gguf_get_arr_n(header_.get(), id) == 0) {
        refuse("the key ", key, " does not hold values of type ", gguf_type_name(element));
    }
    return id;
}

size_t GgufFile::position(const std::string& key, const std::string& value, Names names) const {
    const auto found = std::find(names.begin(), names.end(), value);
    if (found == names.end()) refuse("the key ", key, " has the unknown value '", value, "'");
    return found - names.begin();
}

bool GgufFile::flag(const std::string& key) const {
    return gguf_get_val_bool(header_.get(), find(key, GGUF_TYPE_BOOL));
}

Index GgufFile::integer(const std::string& key, Index least, Index most) const {
    const Index value = gguf_get_val_u32(header_.get(), find(key, GGUF_TYPE_UINT32));
    return within(*this, key, value, least, most);
}

float GgufFile::real(const std::string& key, float least, float most) const {
    const float value = gguf_get_val_f32(header_.get(), find(key, GGUF_TYPE_FLOAT32));
    return within(*this, key, value, least, most);
}

std::string GgufFile::text(const std::string& key) const {
    return clipped(gguf_get_val_str(header_.get(), find(key, GGUF_TYPE_STRING)));
}

std::vector<Index> GgufFile::integers(const std::string& key, Index least, Index most) const {
    const int64_t id = find_array(key, GGUF_TYPE_UINT32);
    const auto* first = static_cast<const uint32_t*>(gguf_get_arr_data(header_.get(), id));
    std::vector<Index> values(first, first + gguf_get_arr_n(header_.get(), id));
    for (const Index value : values) within(*this, key, value, least, most);
    return values;
}

std::vector<double> GgufFile::reals(const std::string& key) const {
    const int64_t id = find_array(key, GGUF_TYPE_FLOAT64);
    const auto* first = static_cast<const double*>(gguf_get_arr_data(header_.get(), id));
    return {first, first + gguf_get_arr_n(header_.get(), id)};
}

std::vector<std::string> GgufFile::texts(const std::string& key) const {
    const int64_t id = find_array(key, GGUF_TYPE_STRING);
    std::vector<std::string> values(gguf_get_arr_n(header_.get(), id));
    for (size_t i = 0; i < values.size(); ++i)
        values[i] = clipped(gguf_get_arr_str(header_.get(), id, i));
    return values;
}

}  // namespace adm
