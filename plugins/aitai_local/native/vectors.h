// Vectors of float32, and the type to which the inputs of a product are rounded.

#pragma once

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <immintrin.h>
#include <type_traits>
#include <utility>

#ifdef __AVX512BF16__
constexpr bool BFLOAT16 = true;
#else
constexpr bool BFLOAT16 = false;
#endif

#ifdef __AVX512F__
constexpr long LANES = 16;
#else
constexpr long LANES = 8;
#endif

using Floats = float __attribute__((vector_size(4 * LANES)));
using Bits = uint32_t __attribute__((vector_size(4 * LANES)));
using Integers = int32_t __attribute__((vector_size(4 * LANES)));
using Shorts = uint16_t __attribute__((vector_size(2 * LANES)));

// An input of a product. It is also what the keys and values are stored as.
using Item = std::conditional_t<BFLOAT16, uint16_t, float>;
// How many items there are in a word of 32 bits. Words are passed around as floats.
constexpr long PAIR = 4 / sizeof(Item);

inline long least(long a, long b) { return a < b ? a : b; }
inline long most(long a, long b) { return a > b ? a : b; }
inline long round_up(long count, long unit) { return (count + unit - 1) / unit * unit; }

template <class T> inline T read(const void *from) {
    T value;
    memcpy(&value, from, sizeof value);
    return value;
}

inline Floats all(float value) { return value - Floats{}; }
inline Bits nearest_bfloat16(Floats x) { return ((Bits)x + 0x8000) >> 16; }

inline Floats load(const float *from) { return read<Floats>(from); }
inline Floats load(const uint16_t *from) {
    return (Floats)(__builtin_convertvector(read<Shorts>(from), Bits) << 16);
}

inline void store(float *to, Floats x) { memcpy(to, &x, sizeof x); }
inline void store(uint16_t *to, Floats x) {
    Shorts rounded = __builtin_convertvector(nearest_bfloat16(x), Shorts);
    memcpy(to, &rounded, sizeof rounded);
}

inline void put(float *to, float x) { *to = x; }
inline void put(uint16_t *to, float x) { *to = (read<uint32_t>(&x) + 0x8000) >> 16; }

template <class From, class To> inline void copy(const From *from, long count, To *to) {
    for (long i = 0; i < count; i += LANES) store(to + i, load(from + i));
}

inline void copy(const uint16_t *from, long count, uint16_t *to) {
    for (long i = 0; i < count; i += LANES) memcpy(to + i, from + i, sizeof(Shorts));
}

// The floats themselves, or else a rounded copy in `spare`.
inline const Item *as_items(const float *from, long count, Item *spare) {
    if constexpr (BFLOAT16) copy(from, count, spare);
    return BFLOAT16 ? spare : (const Item *)from;
}

inline void add(const float *from, long count, float *to) {
    for (long i = 0; i < count; i += LANES) store(to + i, load(to + i) + load(from + i));
}

// The words that hold `row(first)` and, if two items fit in a word, `row(first + 1)`.
template <class Row> inline Floats interleave(Row row, long first) {
    if constexpr (!BFLOAT16) return row(first);
    Bits low = nearest_bfloat16(row(first));
    return (Floats)(low | nearest_bfloat16(row(first + 1)) << 16);
}

inline float sum(Floats x) {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (long i = 0; i < LANES; i++) total += x[i];
    return total;
}

inline float dot(const float *a, const float *b, long count) {
    Floats total = {};
    for (long i = 0; i < count; i += LANES) total += load(a + i) * load(b + i);
    return sum(total);
}

// If either is not a number, these give `b`.
inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }
inline Floats smaller(Floats a, Floats b) { return a < b ? a : b; }

// A power of two times a Taylor series. Arguments are cut off at 60, so that no later product is
// subnormal, which would be slow.
inline Floats exponential(Floats x) {
    // Adding ROUNDER to a small float leaves the nearest whole number in the lowest bits.
    constexpr float ROUNDER = 0x1.8p23f, LOG2E = 1.44269504f;
    x = smaller(all(60), larger(all(-60), x));
    Floats shifted = x * LOG2E + ROUNDER, whole = shifted - ROUNDER;
    Floats rest = x - whole * 0.693145752f - whole * 1.42860682e-6f, series = all(1.0f / 720);
    const float factors[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    for (float factor : factors) series = series * rest + factor;
    return series * (Floats)(((Bits)shifted + 127) << 23);
}

// Hands out parts of one buffer. Without a buffer, it only finds the size that is needed.
struct Arena {
    char *start = nullptr;
    long used = 0;

    template <class T = float> T *take(long count) {
        T *part = start ? (T *)(start + used) : nullptr;
        used += round_up(count * sizeof(T), 64);
        return part;
    }
};

// A thread's working memory. It is kept between calls, since fresh pages are slow to touch.
class Scratch {
    void *start = nullptr;
    long size = 0;

  public:
    ~Scratch() { free(start); }

    // What it gave before is then void.
    template <class T> T *take(long count) {
        if (long bytes = count * sizeof(T); bytes > size) {
            free(start);
            start = aligned_alloc(64, size = round_up(2 * bytes, 64));
        }
        return (T *)start;
    }
};
