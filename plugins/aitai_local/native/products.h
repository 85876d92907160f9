// Matrix products, and a linear layer with its LoRA weights.

#pragma once

#include "vectors.h"

// A tile of the result stays in registers: this many rows of this many vectors.
constexpr long TILE_ROWS = 6, TILE_VECTORS = LANES / 4;
constexpr long PANEL = TILE_VECTORS * LANES;

// What the words of a product's two sides hold.
enum Kind {
    FLOATS,  // One float32 on each side.
    PAIRS,   // Two bfloat16 on each side.
    WIDENED, // Two bfloat16 on the right, which meet two words of float32 on the left.
};
constexpr Kind ITEMS = BFLOAT16 ? PAIRS : FLOATS;
constexpr Kind WEIGHTS = BFLOAT16 ? PAIRS : WIDENED;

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
};

template <Kind KIND> inline Floats multiply_add(Floats total, Floats left, Floats right) {
#ifdef __AVX512BF16__
    if constexpr (KIND == PAIRS) return _mm512_dpbf16_ps(total, (__m512bh)left, (__m512bh)right);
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
            store(to, c.adds ? load(to) + totals[r][v] : totals[r][v]);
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
        rows -= some;
    }
}

// `columns` is a multiple of LANES.
template <Kind KIND> void multiply(Left a, Right b, long rows, long steps, long columns, Result c) {
    for (long column = 0; column < columns;) {
        Right part = b;
        part.words = (const float *)b.words + column / PANEL * b.panel + column % PANEL;
        Result into = {c.floats + column, c.row, c.adds};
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

// A linear layer, or its transpose, which takes the gradient back.
struct Direction {
    long inputs, outputs;
    const void *weight;         // In bfloat16, by panel, step, column and place in the pair.
    Item *narrowing, *widening; // The LoRA weights, arranged. The first bears the scale.

    Right base(long input = 0, long output = 0) const {
        auto start = (const float *)weight + (output * inputs + input * PANEL) / 2;
        return {start, PANEL, inputs / 2 * PANEL};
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
        if (y)
            multiply<WEIGHTS>({x, steps, 2 / PAIR}, way.base(), rows, way.inputs / 2, way.outputs,
                              {y, way.outputs, adds});
        if (!rank) return;
        multiply<ITEMS>({x, steps}, {way.narrowing, narrow()}, rows, steps, narrow(),
                        {between, narrow()});
        if (!y) return;
        copy(between, rows * narrow(), spare);
        multiply<ITEMS>({spare, narrow() / PAIR}, {way.widening, way.outputs}, rows,
                        (rank + PAIR - 1) / PAIR, way.outputs, {y, way.outputs, true});
    }
};
