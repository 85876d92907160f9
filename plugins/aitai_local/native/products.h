// Matrix products, and a linear layer with its LoRA weights.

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
#ifdef INT16
constexpr Kind WEIGHTS = INTEGERS;
#else
constexpr Kind WEIGHTS = BFLOAT16 ? PAIRS : WIDENED;
#endif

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

template <Kind KIND, long ROWS, long VECTORS>
void tile(Left a, Right b, long steps, Result c, const char *ahead) {
    Floats totals[ROWS][VECTORS] = {};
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
#pragma GCC unroll 6
    for (long r = 0; r < ROWS; r++)
#pragma GCC unroll 4
        for (long v = 0; v < VECTORS; v++) {
            float *to = c.floats + r * c.row + v * LANES;
            Floats total = totals[r][v];
            if constexpr (KIND == INTEGERS)
                total = __builtin_convertvector((Integers)total, Floats) * c.row_units[r] *
                        load(c.column_units + v * LANES);
            store(to, c.adds ? load(to) + total : total);
        }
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
        c.floats += some * c.row;
        if constexpr (KIND == INTEGERS) c.row_units += some;
        rows -= some;
    }
}

// `columns` is a multiple of LANES.
template <Kind KIND> void multiply(Left a, Right b, long rows, long steps, long columns, Result c) {
    for (long column = 0; column < columns;) {
        Right part = b;
        part.words = (const float *)b.words + column / PANEL * b.panel + column % PANEL;
        Result into = c;
        into.floats += column;
        if constexpr (KIND == INTEGERS) into.column_units += column;
        long left = (columns - column) / LANES;
        long vectors = left >= TILE_VECTORS ? TILE_VECTORS : least(left, 2);
        auto run = vectors == 1   ? panel<KIND, 1>
                   : vectors == 2 ? panel<KIND, 2>
                                  : panel<KIND, TILE_VECTORS>;
        run(a, part, rows, steps, into);
        column += vectors * LANES;
    }
}

// Write `depth` numbers as one column of a right side that has `columns` of them.
inline void arrange(const float *from, long stride, long depth, float scale, Item *to, long column,
                    long columns) {
    for (long i = 0; i < depth; i++)
        put(to + (i / PAIR * columns + column) * PAIR + i % PAIR, from[i * stride] * scale);
}

// Round a row to int16, and give its unit. Its length becomes LENGTH, and `weights.py` makes no
// column longer than twice that. So by the Cauchy-Schwarz inequality, their product fits in int32.
inline float round_to_integers(const float *from, long count, int16_t *to) {
    constexpr float LENGTH = 32600;
    float unit = sqrtf(dot(from, from, count) + 1e-30f) / LENGTH, factor = 1 / unit;
    for (long i = 0; i < count; i += LANES) {
        auto whole = __builtin_convertvector((Bits)(load(from + i) * factor + ROUNDER), Shorts);
        memcpy(to + i, &whole, sizeof whole);
    }
    return unit;
}

struct Span {
    long first, count;
};

// A linear layer, or its transpose, which takes the gradient back.
struct Direction {
    long inputs, outputs;
    const void *weight;         // In 16 bits, by panel, step, column and place in the pair.
    const float *units;         // Of each column, if the weights are integers.
    Item *narrowing, *widening; // The LoRA weights, arranged. The first bears the scale.

    // The product with a block of the base weights. `x` has only its inputs, and `y` all outputs.
    void base(const Item *x, long rows, Span in, Span out, float *y, bool adds) const {
        Left left = {x, in.count / PAIR, 2 / PAIR};
        Right right = {(const float *)weight + (out.first * inputs + in.first * PANEL) / 2, PANEL,
                       inputs / 2 * PANEL};
        Result result = {y + out.first, outputs, adds};
#ifdef INT16
        thread_local Scratch for_integers, for_units;
        auto integers = for_integers.take<int16_t>(rows * in.count);
        auto row_units = for_units.take<float>(rows);
        for (long r = 0, at = 0; r < rows; r++, at += in.count)
            row_units[r] = round_to_integers(x + at, in.count, integers + at);
        left = {integers, in.count / 2};
        result.row_units = row_units, result.column_units = units + out.first;
#endif
        multiply<WEIGHTS>(left, right, rows, in.count / 2, out.count, result);
    }
};

struct Linear {
    Direction forth, back;
    const float *bias;
    const float *a, *b; // The LoRA weights, as PEFT keeps them.
    long rank;
    long gradient; // Where those of A and of B's transpose begin among all gradients, or -1.
    float scale;

    long narrow() const { return round_up(rank, 16); }

    void arrange_weights() const {
        long inputs = forth.inputs, outputs = forth.outputs;
        for (long r = 0; r < rank; r++) {
            arrange(a + r * inputs, 1, inputs, scale, forth.narrowing, r, narrow());
            arrange(b + r, rank, outputs, scale, back.narrowing, r, narrow());
        }
        for (long i = 0; rank && i < outputs; i++)
            arrange(b + i * rank, 1, rank, 1, forth.widening, i, outputs);
        for (long i = 0; rank && i < inputs; i++)
            arrange(a + i, inputs, rank, 1, back.widening, i, inputs);
    }

    // `between` gets what is between the two LoRA weights. With no `y`, that is all that is made.
    void apply(const Direction &way, const Item *x, long rows, float *between, Item *spare,
               float *y, bool adds) const {
        long steps = way.inputs / PAIR;
        if (y) way.base(x, rows, {0, way.inputs}, {0, way.outputs}, y, adds);
        if (!rank) return;
        multiply<ITEMS>({x, steps}, {way.narrowing, narrow()}, rows, steps, narrow(),
                        {between, narrow()});
        if (!y) return;
        copy(between, rows * narrow(), spare);
        multiply<ITEMS>({spare, narrow() / PAIR}, {way.widening, way.outputs}, rows,
                        (rank + PAIR - 1) / PAIR, way.outputs, {y, way.outputs, true});
    }
};
