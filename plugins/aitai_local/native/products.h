// Matrix products.

#pragma once

#include "vectors.h"

// A tile of the result stays in registers: this many rows of this many vectors.
constexpr long TILE_ROWS = 6, TILE_VECTORS = LANES / 4;
constexpr long PANEL = TILE_VECTORS * LANES;

// What the words of a product's two sides hold.
enum Kind {
    FLOATS,   // One float32 on each side.
    PAIRS,    // Two bfloat16 on each side.
    WIDENED,  // Two bfloat16 on the right, which meet two words of float32 on the left.
    INTEGERS, // Two int16 on each side. Each row and each column has a unit of its own.
};
constexpr Kind ITEMS = BFLOAT16 ? PAIRS : FLOATS;

// The strides are in words. A step is one word of the right side's depth.
struct Left {
    const void *words;
    long row, step = 1;
};
struct Right {
    const void *words;
    long step, panel = PANEL;
};
struct Result {
    float *floats;
    long row;
    bool adds = false;
    const float *row_units = nullptr, *column_units = nullptr; // For a product of integers.
    // A shallow product of items, which is added while a tile is still in registers.
    Left more_left = {};
    Right more_right = {};
    long more_steps = 0;

    template <Kind KIND> void skip(long rows, long columns) {
        floats += rows * row + columns;
        if constexpr (KIND == INTEGERS) row_units += rows, column_units += columns;
        if (!more_steps) return;
        more_left.words = (const float *)more_left.words + rows * more_left.row;
        more_right.words = (const float *)more_right.words + columns;
    }
};

template <Kind KIND> inline Floats multiply_add(Floats total, Floats left, Floats right) {
#ifdef __AVX512BF16__
    if constexpr (KIND == PAIRS) return _mm512_dpbf16_ps(total, (__m512bh)left, (__m512bh)right);
#elif defined(INT16)
    if constexpr (KIND == INTEGERS)
        return (Floats)((Bits)total + (Bits)_mm256_madd_epi16((__m256i)left, (__m256i)right));
#endif
    return total + left * right;
}

#define IN_REGISTERS inline __attribute__((always_inline))

template <Kind KIND, long ROWS, long VECTORS>
IN_REGISTERS void accumulate(Floats (&totals)[ROWS][VECTORS], Left a, Right b, long steps,
                             const char *ahead) {
    auto left = (const float *)a.words, right = (const float *)b.words;
    for (long step = 0; step < steps; step++, left += a.step, right += b.step) {
        __builtin_prefetch(ahead + 64 * step, 0, 2);
#pragma GCC unroll 2
        for (long half = 0; half < (KIND == WIDENED ? 2 : 1); half++) {
            Floats columns[VECTORS];
#pragma GCC unroll 4
            for (long v = 0; v < VECTORS; v++) {
                Bits word = read<Bits>(right + v * LANES);
                columns[v] = (Floats)(KIND != WIDENED ? word
                                      : half          ? word >> 16 << 16
                                                      : word << 16);
            }
#pragma GCC unroll 6
            for (long r = 0; r < ROWS; r++) {
                Floats row = (Floats)(Bits{} + read<uint32_t>(left + r * a.row + half));
#pragma GCC unroll 4
                for (long v = 0; v < VECTORS; v++)
                    totals[r][v] = multiply_add<KIND>(totals[r][v], row, columns[v]);
            }
        }
    }
}

template <Kind KIND, long ROWS, long VECTORS>
IN_REGISTERS void finish(Floats (&totals)[ROWS][VECTORS], const Result &result) {
    const Result c = result;
    if constexpr (KIND == INTEGERS)
#pragma GCC unroll 24
        for (long i = 0; i < ROWS * VECTORS; i++) {
            Floats &total = totals[i / VECTORS][i % VECTORS];
            total = __builtin_convertvector((Integers)total, Floats) * c.row_units[i / VECTORS] *
                    load(c.column_units + i % VECTORS * LANES);
        }
    accumulate<ITEMS>(totals, c.more_left, c.more_right, c.more_steps, (const char *)c.floats);
#pragma GCC unroll 24
    for (long i = 0; i < ROWS * VECTORS; i++) {
        float *to = c.floats + i / VECTORS * c.row + i % VECTORS * LANES;
        Floats total = totals[i / VECTORS][i % VECTORS];
        store(to, c.adds ? load(to) + total : total);
    }
}

template <Kind KIND, long ROWS, long VECTORS>
void tile(Left a, Right b, long steps, const Result &c, const char *ahead) {
    Floats totals[ROWS][VECTORS] = {};
    accumulate<KIND>(totals, a, b, steps, ahead);
    finish<KIND>(totals, c);
}

// While it works through one panel, it fetches the next from memory.
template <Kind KIND, long VECTORS> void panel(Left a, Right b, long rows, long steps, Result c) {
    static constexpr decltype(&tile<KIND, 1, VECTORS>) tiles[TILE_ROWS] = {
        tile<KIND, 1, VECTORS>, tile<KIND, 2, VECTORS>, tile<KIND, 3, VECTORS>,
        tile<KIND, 4, VECTORS>, tile<KIND, 5, VECTORS>, tile<KIND, 6, VECTORS>};
    auto next = (const char *)b.words + 4 * b.panel;
    for (long left = (rows + TILE_ROWS - 1) / TILE_ROWS, done = 0; left; left--, done++) {
        long some = (rows + left - 1) / left;
        tiles[some - 1](a, b, steps, c, next + 64 * steps * least(done, PANEL / 16 - 1));
        a.words = (const float *)a.words + some * a.row;
        c.skip<KIND>(some, 0);
        rows -= some;
    }
}

// `columns` is a multiple of LANES.
template <Kind KIND> void multiply(Left a, Right b, long rows, long steps, long columns, Result c) {
    for (long column = 0; column < columns;) {
        Right part = b;
        part.words = (const float *)b.words + column / PANEL * b.panel + column % PANEL;
        long left = (columns - column) / LANES;
        long vectors = left >= TILE_VECTORS ? TILE_VECTORS : least(left, 2);
        auto run = vectors == 1   ? panel<KIND, 1>
                   : vectors == 2 ? panel<KIND, 2>
                                  : panel<KIND, TILE_VECTORS>;
        run(a, part, rows, steps, c);
        c.skip<KIND>(0, vectors * LANES);
        column += vectors * LANES;
    }
}
