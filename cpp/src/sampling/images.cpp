#include "sampling/images.h"

#include <algorithm>

#include "base/vectorised.h"

namespace adm {
namespace {

constexpr size_t most_terms = 5;

// The loop is compiled for each count, so that the sum stays in a register.
template <size_t Count = most_terms>
void add_first(const std::array<Term, most_terms>& terms, size_t count, std::span<float> result) {
    if constexpr (Count > 1) {
        if (count < Count) return add_first<Count - 1>(terms, count, result);
    }
    vectorised([=] {
        for (size_t i = 0; i < result.size(); ++i) {
            double total = terms[0].factor * terms[0].values[i];
            for (size_t k = 1; k < Count; ++k) total += terms[k].factor * terms[k].values[i];
            result[i] = static_cast<float>(total);
        }
    });
}

}  // namespace

void add_up(std::span<const Term> terms, std::span<float> result) {
    std::array<Term, most_terms> present{};
    size_t count = 0;
    for (const Term& term : terms) {
        if (!term.values.empty()) present.at(count++) = term;
    }
    add_first(present, count, result);
}

}  // namespace adm
