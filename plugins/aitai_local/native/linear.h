// A linear layer with its LoRA weights.

#pragma once

#include "integers.h"

// Write `depth` numbers as one column of a right side that has `columns` of them.
inline void arrange(const float *from, long stride, long depth, float scale, Item *to, long column,
                    long columns) {
    for (long i = 0; i < depth; i++)
        put(to + (i / PAIR * columns + column) * PAIR + i % PAIR, from[i * stride] * scale);
}

struct Span {
    long first, count;
};

// A linear layer, or its transpose, which takes the gradient back.
struct Direction {
    long inputs, outputs;
    const void *weight;         // In 16 bits, by panel, step, column and place in the pair.
    const float *units;         // Of each column, if the weights are integers.
    Item *lora_down, *lora_up; // The LoRA weights, arranged. The first bears the scale.

    // The product with a block of the base weights. `x` has only its inputs, and `y` its outputs.
    void base(const Item *x, long rows, Span in, Span out, Result y) const {
        Right right = {(const float *)weight + (out.first * inputs + in.first * PANEL) / 2, PANEL,
                       inputs / 2 * PANEL};
#ifdef INT16
        y.column_units = units + out.first;
        multiply_rounded(x, right, rows, in.count, out.count, y);
#else
        multiply<BFLOAT16 ? PAIRS : WIDENED>({x, in.count / PAIR, 2 / PAIR}, right, rows,
                                             in.count / 2, out.count, y);
#endif
    }
};

struct Linear {
    Direction forward, backward;
    const float *bias;
    const float *a, *b; // The LoRA weights, as PEFT keeps them.
    long rank;
    long gradient; // Where those of A and of B's transpose begin among all gradients, or -1.
    float scale;

    long padded_rank() const { return round_up(rank, LANES); }

    void arrange_weights() const {
        long inputs = forward.inputs, outputs = forward.outputs;
        for (long r = 0; r < rank; r++) {
            arrange(a + r * inputs, 1, inputs, scale, forward.lora_down, r, padded_rank());
            arrange(b + r, rank, outputs, scale, backward.lora_down, r, padded_rank());
        }
        for (long i = 0; rank && i < outputs; i++)
            arrange(b + i * rank, 1, rank, 1, forward.lora_up, i, outputs);
        for (long i = 0; rank && i < inputs; i++)
            arrange(a + i, inputs, rank, 1, backward.lora_up, i, inputs);
    }

    // `between` gets what is between the two LoRA weights. With no `y`, that is all that is made.
    void apply(const Direction &way, const Item *x, long rows, float *between, Item *spare,
               float *y, bool adds) const {
        long steps = way.inputs / PAIR, width = padded_rank();
        Result result = {y, way.outputs, adds};
        if (rank) {
            multiply<ITEMS>({x, steps}, {way.lora_down, width}, rows, steps, width,
                            {between, width});
            result.more_left = {as_items(between, rows * width, spare), width / PAIR};
            result.more_right = {way.lora_up, way.outputs};
            result.more_steps = (rank + PAIR - 1) / PAIR;
        }
        if (y) way.base(x, rows, {0, way.inputs}, {0, way.outputs}, result);
    }
};
