#include "buffers.h"

#include <type_traits>

#include "cuda/tiled_weights.h"

namespace adm::cuda::emulated {
namespace {

Index with_moments(const Extent& extent) { return extent.halves() + 2 * extent.moment_floats(); }
Index per_channel(const Extent& extent, int count) {
    return Index{extent.batch} * count * extent.channels;
}

Index statistics_of(const Attention& job) {
    return Index{2} * job.extent.batch * job.heads * job.extent.pixels();
}

Extent joint(Extent extent) {
    extent.channels *= 3;
    return extent;
}

struct Listing {
    std::vector<Buffer> buffers;

    template <typename Element>
    void add(Element*& pointer, Index count, bool is_whole = true) {
        if (pointer == nullptr) return;
        const Buffer::Use written = is_whole ? Buffer::filled : Buffer::partly_filled;
        buffers.push_back(
            {reinterpret_cast<std::byte*>(const_cast<std::decay_t<Element>*>(pointer)),
             count * sizeof(Element), std::is_const_v<Element> ? Buffer::read : written,
             [&pointer](std::byte* to) { pointer = reinterpret_cast<Element*>(to); }});
    }

    void add(Source& source, bool moments = false, int unread_halves = 0) {
        for (auto& [data, extent] : source.parts)
            add(data, moments ? with_moments(extent) : extent.halves() - unread_halves);
        add(source.terms, per_channel(source.extent, term_count));
    }

    void add(Target& target) {
        add(target.data, with_moments(target.extent));
        add(target.bias, target.extent.channels);
        add(target.addend);
    }

    void add(NormGradient& of) {
        add(of.gradient);
        add(of.input);
    }

    void add(Attention& job, const Extent& out) {
        add(job.qkv, joint(job.extent).halves());
        add(job.out, out.halves(), out.channels == out.pitch());  // it writes no padding
    }

    void operator()(Convolution& job) {
        add(job.source);
        add(job.weights, tiled_halves(job.target.extent.channels, job.size * job.size,
                                      job.source.extent.channels));
        add(job.target);
        add(job.partial_sums, job.splits * job.split_floats());
    }
    void operator()(Join& job) {
        add(job.partial_sums, job.splits * job.split_floats);
        add(job.target);
    }
    void operator()(Resample& job) {
        // A slice starts within the first pixel, and has fewer channels than its source.
        add(job.source, job.way == Resample::total,
            job.source.extent.pitch() - job.target.extent.pitch());
        add(job.target);
    }
    void operator()(FromPlanes& job) {
        add(job.planes, per_channel(job.target.extent, job.target.extent.pixels()));
        add(job.target);
    }
    void operator()(ToPlanes& job) {
        add(job.source);
        add(job.planes, per_channel(job.source.extent, job.source.extent.pixels()));
    }
    void operator()(NormTerms& job) {
        add(job.source, /*moments=*/true);
        add(job.gain, job.source.extent.channels);
        add(job.bias, job.source.extent.channels);
        add(job.modulation, per_channel(job.source.extent, 2));
        add(job.terms, per_channel(job.source.extent, term_count));
    }
    void operator()(NormSums& job) {
        add(job.of);
        add(job.sums, job.of.input.extent.moment_floats());
    }
    void operator()(NormMeans& job) {
        add(job.sums, job.extent.moment_floats());
        add(job.means, per_channel(job.extent, 2));
    }
    void operator()(NormBackward& job) {
        add(job.of);
        add(job.means, per_channel(job.target.extent, 2));
        add(job.target);
    }
    void operator()(Attention& job) { add(job, job.extent); }
    void operator()(AttentionStatistics& job) {
        add(job.attention, {});
        add(job.gradient, job.attention.extent.halves());
        add(job.statistics, statistics_of(job.attention));
    }
    void operator()(AttentionBackward& job) {
        add(job.attention, joint(job.attention.extent));
        add(job.gradient, job.attention.extent.halves());
        add(job.statistics, statistics_of(job.attention));
    }
};

}  // namespace

std::vector<Buffer> buffers_of(Launch& launch) {
    Listing listing;
    std::visit(listing, launch);
    return std::move(listing.buffers);
}

}  // namespace adm::cuda::emulated
