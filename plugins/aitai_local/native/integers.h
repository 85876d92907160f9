// Products in int16, for a CPU that has only AVX2.
//
// Such a CPU has more units that add than that multiply. So with many rows, this uses Winograd's
// inner product (1968), which trades half of the multiplications for additions:
//
//     x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
//
// The last two terms are summed once for each row and each column. In integers, it is exact.

#pragma once

#include "products.h"

#ifdef INT16

// A rounded row is no longer than LENGTH, and `weights.py` makes no column longer than twice that.
// So by the Cauchy-Schwarz inequality, their product fits in int32. A row's numbers are within PEAK
// of LENGTH and a column's within the rest, so that the sum of one of each fits in int16.
constexpr float LENGTH = 32600, PEAK = 2.0f / 3;
constexpr long WINOGRAD_ROWS = 4, FEW_ROWS = 16;

inline Bits pair_products(Bits a, Bits b) {
    return (Bits)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

// Gives the row's unit.
inline float round_to_integers(const float *from, long count, int16_t *to) {
    Floats squares[2] = {}, peaks[2] = {};
    for (long i = 0; i < count; i += 2 * LANES)
        for (long v = 0; v < 2; v++) {
            Floats x = load(from + i + v * LANES), square = x * x;
            squares[v] += square, peaks[v] = larger(peaks[v], square);
        }
    float needed = sum(squares[0] + squares[1]) + 1e-30f;
    for (long i = 0; i < LANES; i++) {
        float peak = larger(peaks[0], peaks[1])[i] * (1 / PEAK / PEAK);
        needed = peak > needed ? peak : needed;
    }
    float unit = sqrtf(needed) / LENGTH, factor = 1 / unit;
    for (long i = 0; i < count; i += 2 * LANES) {
        auto whole = [&](long at) { return _mm256_cvtps_epi32(load(from + at) * factor); };
        __m256i both =
            _mm256_permute4x64_epi64(_mm256_packs_epi32(whole(i), whole(i + LANES)), 0xD8);
        memcpy(to + i, &both, sizeof both);
    }
    return unit;
}

inline uint32_t row_term(const int16_t *row, long count) {
    Bits total = {};
    for (long i = 0; i < count; i += 2 * LANES) {
        Bits words = read<Bits>(row + i);
        total += pair_products(words, (Bits)_mm256_srli_epi64((__m256i)words, 32));
    }
    return total[0] + total[2] + total[4] + total[6];
}

// It needs all 16 registers, and the compiler would spill some if it chose them itself.
template <long ROWS>
void winograd_tile(const uint32_t *left, const uint32_t *right, long steps, const uint32_t *of_rows,
                   const Bits *of_columns, const Result &c, const char *ahead) {
    Floats totals[ROWS][2];
#pragma GCC unroll 4
    for (long r = 0; r < ROWS; r++)
        totals[r][0] = (Floats)(-of_columns[0] - of_rows[r]),
        totals[r][1] = (Floats)(-of_columns[1] - of_rows[r]);
    for (auto end = left + steps; left < end; left += 2, right += 2 * PANEL, ahead += 32) {
        __builtin_prefetch(ahead, 0, 2);
        Bits w0 = read<Bits>(right), v0 = read<Bits>(right + LANES);
        Bits w1 = read<Bits>(right + PANEL), v1 = read<Bits>(right + PANEL + LANES);
#pragma GCC unroll 4
        for (long r = 0; r < ROWS; r++)
            asm("vpbroadcastd %[x0], %%ymm12\n"
                "vpbroadcastd %[x1], %%ymm13\n"
                "vpaddw %[w1], %%ymm12, %%ymm14\n"
                "vpaddw %[w0], %%ymm13, %%ymm15\n"
                "vpaddw %[v1], %%ymm12, %%ymm12\n"
                "vpaddw %[v0], %%ymm13, %%ymm13\n"
                "vpmaddwd %%ymm14, %%ymm15, %%ymm14\n"
                "vpmaddwd %%ymm12, %%ymm13, %%ymm12\n"
                "vpaddd %%ymm14, %0, %0\n"
                "vpaddd %%ymm12, %1, %1"
                : "+x"(totals[r][0]), "+x"(totals[r][1])
                : [w0] "x"(w0), [v0] "x"(v0), [w1] "x"(w1), [v1] "x"(v1), [x0] "m"(left[r * steps]),
                  [x1] "m"(left[r * steps + 1])
                : "xmm12", "xmm13", "xmm14", "xmm15");
    }
    finish<INTEGERS>(totals, c);
}

inline void winograd_panel(const uint32_t *left, Right b, long rows, long steps,
                           const uint32_t *of_rows, Result c) {
    static constexpr decltype(&winograd_tile<1>) tiles[WINOGRAD_ROWS] = {
        winograd_tile<1>, winograd_tile<2>, winograd_tile<3>, winograd_tile<4>};
    auto right = (const uint32_t *)b.words;
    Bits of_columns[2] = {};
    for (auto at = right; at < right + steps * PANEL; at += 2 * PANEL)
        for (long v = 0; v < 2; v++)
            of_columns[v] +=
                pair_products(read<Bits>(at + v * LANES), read<Bits>(at + PANEL + v * LANES));
    auto next = (const char *)(right + b.panel);
    for (long row = 0; row < rows; row += WINOGRAD_ROWS) {
        tiles[least(rows - row, WINOGRAD_ROWS) - 1](left + row * steps, right, steps, of_rows + row,
                                                    of_columns, c,
                                                    next + 4 * steps * least(row, 12));
        c.skip<INTEGERS>(WINOGRAD_ROWS, 0);
    }
}

// Round the rows of `x`, and multiply them by a right side of integers.
inline void multiply_rounded(const float *x, Right b, long rows, long depth, long columns,
                             Result c) {
    thread_local Scratch for_integers, for_units, for_terms;
    auto integers = for_integers.take<int16_t>(rows * depth);
    auto units = for_units.take<float>(rows);
    auto terms = for_terms.take<uint32_t>(rows);
    for (long r = 0; r < rows; r++) {
        units[r] = round_to_integers(x + r * depth, depth, integers + r * depth);
        terms[r] = row_term(integers + r * depth, depth);
    }
    c.row_units = units;
    if (rows <= FEW_ROWS)
        return multiply<INTEGERS>({integers, depth / 2}, b, rows, depth / 2, columns, c);
    for (long column = 0; column < columns; column += PANEL) {
        winograd_panel((const uint32_t *)integers, b, rows, depth / 2, terms, c);
        b.words = (const uint32_t *)b.words + b.panel;
        c.skip<INTEGERS>(0, PANEL);
    }
}

#endif
