#include "machine.hpp"

#include <cstring>

#include <sys/mman.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))

namespace bench {
namespace {

template <int bytes> struct Vector { typedef float Type __attribute__((vector_size(bytes))); };

/// Makes the compiler produce a value that nothing reads, or forget one that it knows.
template <class T> INLINE void escape(T &value) { asm volatile("" : "+m"(value) : : "memory"); }

/// Independent chains of multiply-adds, enough of them to cover the latency on every port.
template <int bytes, int chains> INLINE void multiply_add() {
    using V = typename Vector<bytes>::Type;
    V operands[2] = {V{} + 0.5f, V{} + 1.0f}, sums[chains];
    escape(operands);
    const V factor = operands[0], term = operands[1];
#pragma GCC unroll 32
    for (int c = 0; c < chains; c++)
        sums[c] = term + static_cast<float>(c);
    for (int i = 0; i < static_cast<int>(peak_probe_flops) / (chains * bytes / 2); i++) {
#pragma GCC unroll 32
        for (int c = 0; c < chains; c++)
            sums[c] = sums[c] * factor + term;
    }
#pragma GCC unroll 32
    for (int c = 0; c < chains; c++) {
        V sum = sums[c];
        escape(sum);
    }
}

/// Reads so many equal parts side by side; more streams keep more cache misses in flight.
template <int bytes> INLINE void read_streams(const char *data, int64_t size, int streams) {
    using V = typename Vector<bytes>::Type;
    constexpr int64_t step = 128;
    const int64_t part = size / streams / step * step;
    const auto read = [data](int64_t at) __attribute__((always_inline)) {
#pragma GCC unroll 8
        for (int64_t i = 0; i < step; i += bytes) {
            [[maybe_unused]] const V value = *reinterpret_cast<const volatile V *>(data + at + i);
        }
    };
    for (int64_t at = 0; at < part; at += step)
        for (int s = 0; s < streams; s++)
            read(s * part + at);
    for (int64_t at = part * streams; at + step <= size; at += step)
        read(at);
}

struct Kernels {
    void (*fma)();
    void (*read)(const char *, int64_t, int);
    void (*bf16)();
};

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) void fma_256() { multiply_add<32, 12>(); }
__attribute__((target("avx512f"))) void fma_512() { multiply_add<64, 24>(); }
__attribute__((target("avx2"))) void read_256(const char *d, int64_t n, int s) { read_streams<32>(d, n, s); }
__attribute__((target("avx512f"))) void read_512(const char *d, int64_t n, int s) { read_streams<64>(d, n, s); }

__attribute__((target("avx512f"))) void dot_bf16_512() {
    constexpr int chains = 24, flops_each = 64;
    const __m512i pairs = _mm512_set1_epi32(0x3c003c00);
    __m512 sums[chains] = {};
    for (int i = 0; i < static_cast<int>(peak_probe_flops) / (chains * flops_each); i++) {
#pragma GCC unroll 32
        for (int c = 0; c < chains; c++)
            asm volatile("vdpbf16ps %1, %1, %0" : "+v"(sums[c]) : "v"(pairs));
    }
}
#endif

Kernels widest_kernels() {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return {fma_512, read_512, __builtin_cpu_supports("avx512bf16") ? dot_bf16_512 : nullptr};
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return {fma_256, read_256, nullptr};
    return {multiply_add<16, 12>, read_streams<16>, nullptr};
#else
    return {multiply_add<16, 24>, read_streams<16>, nullptr};
#endif
}

/// The threads meet once a sample and not once a call, so that the probe is not slowed by its own barrier.
template <class Part> Contestant probe(const std::string &name, int threads, Part part) {
    const auto run = [=](int64_t calls) {
        on_threads(threads, [&](int index) { looped([&] { part(index); })(calls); });
    };
    Contestant made = contestant(name, {}, run, nullptr);
    made.role = Contestant::Role::probe;
    return made;
}

/// Where a thread's part of a buffer starts, on a cache line.
int64_t part_start(int64_t bytes, int index, int threads) {
    return index == threads ? bytes : bytes / threads * index / 64 * 64;
}

/// On huge pages where the system allows them: the best case for reading.
Memory map_pages(int64_t bytes) {
    void *pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        throw std::bad_alloc();
    madvise(pages, bytes, MADV_HUGEPAGE);
    std::memset(pages, 1, bytes);
    return {pages, [bytes](void *start) { munmap(start, bytes); }};
}

} // namespace

void on_threads(int threads, const std::function<void(int)> &part) {
    if (threads == 1)
        return part(0);
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int index = 0; index < threads; index++)
        part(index);
}

Contestant fma_probe(int threads) {
    return probe("FMA peak", threads, [kernels = widest_kernels()](int) { kernels.fma(); });
}

void add_peak_probes(Contestants &field, int threads) {
    const Kernels kernels = widest_kernels();
    field.push_back(fma_probe(threads));
    if (kernels.bf16)
        field.push_back(probe("bf16 peak", threads, [kernels](int) { kernels.bf16(); }));
}

void add_read_probes(Contestants &field, int64_t bytes, int threads) {
    // A buffer each, or one probe would warm the caches for the next, as nobody does for a frozen weight.
    for (int streams : {1, 3, 7})
        field.push_back(probe("read", threads, [=, memory = map_pages(bytes), read = widest_kernels().read](int index) {
            const int64_t start = part_start(bytes, index, threads), end = part_start(bytes, index + 1, threads);
            read(static_cast<const char *>(memory.get()) + start, end - start, streams);
        }));
}

Contestant copy_probe(const std::string &name, const View &from, const View &to, int64_t bytes, int threads) {
    return probe(name, threads, [=](int index) {
        const int64_t start = part_start(bytes, index, threads), end = part_start(bytes, index + 1, threads);
        char *target = static_cast<char *>(to.data()) + start;
        std::memcpy(target, static_cast<const char *>(from.data()) + start, end - start);
        escape(*target);
    });
}

} // namespace bench
