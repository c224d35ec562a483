#include "kernels/dispatch.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <array>

namespace adm {

// cpp/CMakeLists.txt decides which of these are defined.
namespace avx512vnni {
extern const Primitives primitives;
extern const Primitives paired_primitives;
}  // namespace avx512vnni
namespace avxvnni {
extern const Primitives primitives;
}
namespace avx512 {
extern const Primitives primitives;
}
namespace avx2 {
extern const Primitives primitives;
}
namespace neon {
extern const Primitives primitives;
}
namespace generic {
extern const Primitives primitives;
}

std::vector<const Primitives*> supported_primitives() {
#if defined(__x86_64__)
    std::vector<const Primitives*> supported;
    // Every CPU with AVX2 and FMA also has F16C, for which older compilers have no test.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512vnni")) {
            // AMD's cores add 512 bits beside their multipliers, and Intel's only on them.
            supported = {&avx512vnni::primitives, &avx512vnni::paired_primitives};
            if (__builtin_cpu_is("amd")) std::swap(supported[0], supported[1]);
        }
        if (__builtin_cpu_supports("avx512f")) supported.push_back(&avx512::primitives);
        std::array<unsigned, 4> words{};  // nor have they one for AVX-VNNI
        __get_cpuid_count(7, 1, &words.at(0), &words.at(1), &words.at(2), &words.at(3));
        if ((words[0] & bit_AVXVNNI) != 0) supported.push_back(&avxvnni::primitives);
        supported.push_back(&avx2::primitives);
    }
    supported.push_back(&generic::primitives);
    return supported;
#elif defined(__aarch64__)
    return {&neon::primitives};
#else
    return {&generic::primitives};
#endif
}

}  // namespace adm
