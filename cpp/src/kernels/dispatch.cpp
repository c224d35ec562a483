#include "kernels/dispatch.h"

namespace adm {

// cpp/CMakeLists.txt decides which of these are defined.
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
        if (__builtin_cpu_supports("avx512f")) supported.push_back(&avx512::primitives);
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
