// A Llama or Qwen model's layers, forward and backward, with the gradients of their LoRA weights.
//
// A layer has two stages. Stage 2n makes the keys and values of layer n. Stage 2n + 1 attends to
// them, and runs the MLP. The rows are cut into strips that fit in a core's cache, and one thread
// takes a strip through a whole stage. `library.py` repeats the structs that Python fills in.

#include <omp.h>

#include "attention.h"
#include "linear.h"

struct Layer {
    Linear k, v, q, o, gate, up, down;
    const float *attention_norm, *mlp_norm;
    const float *q_norm, *k_norm; // Only Qwen3 has these.
};

struct PassArguments {
    Tree tree;
    const Layer *layers;
    long hidden, inner, padded_rank; // The widths of a state, of the MLP and of LoRA.
    long first, end;            // The stages.
    long rows, strip, threads;
    const float *cos, *sin; // By row. See `Layers.rotary_cos_sin`.
    float *x;               // The states, or their gradient. It is changed in place.
    Item *kv;               // By layer, from that of the first stage. Then keys, then values.
    long kv_layer, kv_half; // Its strides.
    char *tape;             // Where the backward pass finds its inputs. Null if there is none.
    long tape_rows;         // The rows that it has room for.
    long lowest;            // The layer whose input needs no gradient.
    float *of_kv;           // The gradient of `kv`, with the same strides.
    float *of_own_kv;       // For each thread, zeros in the shape of one layer of `kv`.
    float *gradients;       // Those of the LoRA weights: `weights` numbers for each thread.
    long weights;
    float epsilon;

    long strips() const { return (rows + strip - 1) / strip; }
    long q_width() const { return tree.heads * tree.width; }
    long kv_width() const { return tree.groups * tree.width; }
    long kv_offset(long stage) const { return (stage / 2 - first / 2) * kv_layer; }
};

namespace {

// What the forward pass through one stage leaves for the backward pass.
struct Saved {
    float *x, *raw;    // The input, and the keys or queries before their norm and rotation.
    float *between[5]; // For each linear layer of the stage.
    float *mixed, *totals, *middle, *gate, *up;

    // `array` is given the width of each in turn, and says where it is.
    template <class Array> Saved(const PassArguments &p, long stage, Array array) {
        long attends = stage % 2;
        x = array(p.hidden);
        raw = array(attends ? p.q_width() : p.kv_width());
        for (auto &each : between) each = array(p.padded_rank);
        mixed = array(attends * p.q_width());
        totals = array(attends * p.tree.heads);
        middle = array(attends * p.hidden);
        gate = array(attends * p.inner);
        up = array(attends * p.inner);
    }
};

// The tape, from a stage's part of it on.
Arena tape_at(const PassArguments &p, long stage) {
    Arena arena{p.tape};
    for (long each = p.first; each < stage; each++)
        Saved(p, each, [&](long width) { return arena.take(p.tape_rows * width); });
    return arena;
}

template <class To>
void normalize(const float *x, const float *weight, long rows, long width, float epsilon, To *y) {
    for (; rows--; x += width, y += width) {
        float factor = 1 / sqrtf(dot(x, x, width) / width + epsilon);
        for (long i = 0; i < width; i += LANES)
            store(y + i, load(x + i) * factor * load(weight + i));
    }
}

// Turns the gradient of a norm's output into that of its input.
void normalize_backward(const float *x, const float *weight, long rows, long width, float epsilon,
                        float *gradient) {
    for (; rows--; x += width, gradient += width) {
        float factor = 1 / sqrtf(dot(x, x, width) / width + epsilon);
        for (long i = 0; i < width; i += LANES)
            store(gradient + i, load(gradient + i) * factor * load(weight + i));
        float along = dot(gradient, x, width) * factor * factor / width;
        for (long i = 0; i < width; i += LANES)
            store(gradient + i, load(gradient + i) - load(x + i) * along);
    }
}

Floats sigmoid(Floats x) { return 1 / (1 + exponential(-x)); }

// One thread's part in a pass.
class Worker {
  public:
    Worker(const PassArguments &p, Arena &arena)
        : p(p), attention(p.tree, arena),
          unsaved(p, 1, [&](long width) { return arena.take(p.strip * width); }),
          widest(p.strip * most(most(p.hidden, p.inner), p.q_width())),
          items(arena.take<Item>(widest)), spare(arena.take<Item>(p.strip * p.padded_rank)),
          of_between(arena.take(p.strip * p.padded_rank)), input(arena.take(widest)),
          rotated(arena.take(p.strip * p.q_width())), of_input(arena.take(widest)),
          of_output(arena.take(widest)) {}

    void forward(long stage, long strip) {
        Saved saved = select(stage, strip);
        if (p.tape) copy(x, rows * p.hidden, saved.x);
        normalize(x, layer->attention_norm, rows, p.hidden, p.epsilon, items);
        if (stage % 2 == 0) return make_keys(saved);
        attend(saved);
        transform(saved);
    }

    void backward(long stage, long strip) {
        Saved saved = select(stage, strip);
        bool goes_on = stage / 2 > p.lowest;
        if (stage % 2 == 0) {
            make_keys_backward(saved, goes_on ? of_input : nullptr);
        } else {
            transform_backward(saved);
            attend_backward(saved, goes_on ? of_input : nullptr);
        }
        if (goes_on) join_backward(saved.x, layer->attention_norm);
    }

  private:
    const PassArguments &p;
    Attention attention;
    Saved unsaved;
    const long widest;
    Item *items, *spare;
    float *of_between, *input, *rotated, *of_input, *of_output;
    // The strip and the stage at hand.
    const Layer *layer;
    long first, rows, kv_offset;
    float *x;

    Saved select(long stage, long strip) {
        layer = p.layers + stage / 2;
        first = strip * p.strip, rows = least(p.strip, p.rows - first);
        x = p.x + first * p.hidden, kv_offset = p.kv_offset(stage);
        if (!p.tape) return unsaved;
        Arena tape = tape_at(p, stage);
        return {p, stage,
                [&](long width) { return tape.take(p.tape_rows * width) + first * width; }};
    }

    KeysAndValues<const Item> kv() const {
        return {p.kv + kv_offset, p.kv + kv_offset + p.kv_half};
    }
    long kv_row(long row) const { return kv_offset + p.tree.node_of[first + row] * p.kv_width(); }

    // From `items`.
    void project(const Linear &linear, float *between, float *y, bool adds = false) {
        long width = linear.forward.outputs;
        linear.apply(linear.forward, items, rows, between, spare, y, adds);
        for (long row = 0; linear.bias && row < rows; row++)
            add(linear.bias, width, y + row * width);
    }

    void project_backward(const Linear &linear, const float *from, const float *between,
                          const float *of_y, float *of_from, bool adds = false) {
        send_backward(linear, of_y, of_from, adds);
        add_gradients(linear, from, between, of_y);
    }

    void send_backward(const Linear &linear, const float *of_y, float *of_from, bool adds = false) {
        auto rounded = as_items(of_y, rows * linear.backward.inputs, items);
        linear.apply(linear.backward, rounded, rows, of_between, spare, of_from, adds);
    }

    // After `send_back`, which leaves `of_between`.
    void add_gradients(const Linear &linear, const float *from, const float *between,
                       const float *of_y) {
        if (linear.gradient < 0) return;
        long inputs = linear.forward.inputs, outputs = linear.forward.outputs, rank = linear.rank;
        float *of_a = p.gradients + omp_get_thread_num() * p.weights + linear.gradient;
        multiply<FLOATS>({of_between, 1, linear.padded_rank()}, {from, inputs}, rank, rows, inputs,
                         {of_a, inputs, true});
        multiply<FLOATS>({between, 1, linear.padded_rank()}, {of_y, outputs}, rank, rows, outputs,
                         {of_a + rank * inputs, outputs, true});
    }

    // The rotary embedding, in place. A `sign` of -1 is its transpose.
    void rotate(float *vectors, long heads, float sign) {
        long width = p.tree.width, half = width / 2;
        for (long row = first; row < first + rows; row++) {
            const float *cos = p.cos + row * width, *sin = p.sin + row * width;
            for (long head = 0; head < heads; head++, vectors += width)
#pragma omp simd
                for (long i = 0; i < half; i++) {
                    float low = vectors[i], high = vectors[half + i];
                    vectors[i] = low * cos[i] + sign * high * sin[i];
                    vectors[half + i] = high * cos[i] - sign * low * sin[i];
                }
        }
    }

    void apply_rotary(const float *raw, long heads, const float *norm) {
        if (norm) normalize(raw, norm, rows * heads, p.tree.width, p.epsilon, rotated);
        else copy(raw, rows * heads * p.tree.width, rotated);
        rotate(rotated, heads, 1);
    }

    void apply_rotary_backward(const float *raw, long heads, const float *norm) {
        rotate(of_output, heads, -1);
        if (norm) normalize_backward(raw, norm, rows * heads, p.tree.width, p.epsilon, of_output);
    }

    // Adds `of_input`, the gradient of a norm's output, to that of the states.
    void join_backward(const float *states, const float *norm) {
        normalize_backward(states, norm, rows, p.hidden, p.epsilon, of_input);
        add(of_input, rows * p.hidden, x);
    }

    void make_keys(const Saved &saved) {
        long width = p.kv_width();
        project(layer->k, saved.between[0], saved.raw);
        project(layer->v, saved.between[1], input);
        apply_rotary(saved.raw, p.tree.groups, layer->k_norm);
        for (long row = 0; row < rows; row++) {
            copy(rotated + row * width, width, p.kv + kv_row(row));
            copy(input + row * width, width, p.kv + kv_row(row) + p.kv_half);
        }
    }

    void make_keys_backward(const Saved &saved, float *onward) {
        auto fetch = [&, width = p.kv_width()](const float *from) {
            for (long row = 0; row < rows; row++)
                copy(from + kv_row(row), width, of_output + row * width);
        };
        normalize(saved.x, layer->attention_norm, rows, p.hidden, p.epsilon, input);
        fetch(p.of_kv);
        apply_rotary_backward(saved.raw, p.tree.groups, layer->k_norm);
        project_backward(layer->k, input, saved.between[0], of_output, onward);
        fetch(p.of_kv + p.kv_half);
        project_backward(layer->v, input, saved.between[1], of_output, onward, true);
    }

    void attend(const Saved &saved) {
        project(layer->q, saved.between[0], saved.raw);
        apply_rotary(saved.raw, p.tree.heads, layer->q_norm);
        attention.forward(first, rows, rotated, kv(), saved.mixed, saved.totals);
        copy(saved.mixed, rows * p.q_width(), items);
        project(layer->o, saved.between[1], x, true);
    }

    void attend_backward(const Saved &saved, float *onward) {
        float *own = p.of_own_kv + omp_get_thread_num() * 2 * p.kv_half;
        project_backward(layer->o, saved.mixed, saved.between[1], x, of_input);
        apply_rotary(saved.raw, p.tree.heads, layer->q_norm);
        attention.backward(first, rows, rotated, kv(), saved.mixed, saved.totals, of_input,
                           of_output, {own, own + p.kv_half});
        apply_rotary_backward(saved.raw, p.tree.heads, layer->q_norm);
        normalize(saved.x, layer->attention_norm, rows, p.hidden, p.epsilon, input);
        project_backward(layer->q, input, saved.between[0], of_output, onward);
    }

    void transform(const Saved &saved) {
        if (p.tape) copy(x, rows * p.hidden, saved.middle);
        normalize(x, layer->mlp_norm, rows, p.hidden, p.epsilon, items);
        project(layer->gate, saved.between[2], saved.gate);
        project(layer->up, saved.between[3], saved.up);
        for (long i = 0, end = rows * p.inner; i < end; i += LANES) {
            Floats gate = load(saved.gate + i);
            store(items + i, gate * sigmoid(gate) * load(saved.up + i));
        }
        project(layer->down, saved.between[4], x, true);
    }

    // The gradients of the gate and of what it lets through take their places on the tape.
    void transform_backward(const Saved &saved) {
        send_backward(layer->down, x, of_input);
        for (long i = 0, end = rows * p.inner; i < end; i += LANES) {
            Floats gate = load(saved.gate + i), up = load(saved.up + i), open = sigmoid(gate),
                   back = load(of_input + i) * open;
            store(input + i, gate * open * up);
            store(saved.gate + i, back * up * (1 + gate * (1 - open)));
            store(saved.up + i, back * gate);
        }
        add_gradients(layer->down, input, saved.between[4], x);
        normalize(saved.middle, layer->mlp_norm, rows, p.hidden, p.epsilon, input);
        project_backward(layer->gate, input, saved.between[2], saved.gate, of_input);
        project_backward(layer->up, input, saved.between[3], saved.up, of_input, true);
        join_backward(saved.middle, layer->mlp_norm);
    }
};

Worker worker_for(const PassArguments &p) {
    thread_local Scratch scratch;
    Arena needed;
    Worker(p, needed);
    Arena arena{scratch.take<char>(needed.used)};
    return Worker(p, arena);
}

} // namespace

#pragma GCC visibility push(default)
extern "C" {

long panel_width() { return PANEL; }

long padded_rank(long rank) { return round_up(rank, LANES); }

long tape_bytes(const PassArguments &p) { return tape_at(p, p.end).used; }

// Move some rows of the tape to its start. `rows` must rise.
void keep_rows(const PassArguments &p, const int64_t *rows, long count) {
#pragma omp parallel for num_threads(p.threads)
    for (long stage = p.first; stage < p.end; stage++) {
        Arena tape = tape_at(p, stage);
        Saved(p, stage, [&](long width) {
            float *array = tape.take(p.tape_rows * width);
            for (long i = 0; i < count; i++)
                memmove(array + i * width, array + rows[i] * width, width * sizeof(float));
            return array;
        });
    }
}

// Call it whenever the LoRA weights have changed.
void arrange_weights(const Layer *layers, long first, long end, long threads) {
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (long number = first; number < end; number++)
        for (const Linear *each = &layers[number].k; each <= &layers[number].down; each++)
            each->arrange_weights();
}

void forward(const PassArguments &p) {
#pragma omp parallel num_threads(p.threads)
    {
        Worker worker = worker_for(p);
        for (long stage = p.first; stage < p.end; stage++)
#pragma omp for schedule(dynamic)
            for (long strip = 0; strip < p.strips(); strip++) worker.forward(stage, strip);
    }
}

// It uses up the tape. Each strip has a fixed thread, so that sums are rounded alike every time.
void backward(const PassArguments &p) {
#pragma omp parallel num_threads(p.threads)
    {
        Worker worker = worker_for(p);
        for (long stage = p.end - 1; stage >= p.first; stage--) {
#pragma omp for schedule(static, 1)
            for (long strip = 0; strip < p.strips(); strip++) worker.backward(stage, strip);
            if (stage % 2 == 0) continue;
#pragma omp for
            for (long i = 0; i < 2 * p.kv_half; i += LANES)
                for (long thread = 0; thread < p.threads; thread++) {
                    float *own = p.of_own_kv + thread * 2 * p.kv_half + i;
                    add(own, LANES, p.of_kv + p.kv_offset(stage) + i);
                    store(own, Floats{});
                }
        }
    }
}

// The base weights alone, on any number of inputs: the output layer, in either direction.
// It often has few rows, so the threads share out the columns.
void product(const Direction &way, const float *x, long rows, long threads, float *y) {
    constexpr long STRIP = 192, DEPTH = 1536;
    long share = round_up(round_up(way.outputs, threads) / threads, PANEL);
#pragma omp parallel for num_threads(threads)
    for (long column = 0; column < way.outputs; column += share) {
        thread_local Scratch scratch;
        auto items = scratch.take<Item>(STRIP * DEPTH);
        for (long first = 0; first < rows; first += STRIP)
            for (long input = 0; input < way.inputs; input += DEPTH) {
                long count = least(STRIP, rows - first), depth = least(DEPTH, way.inputs - input);
                for (long row = 0; row < count; row++)
                    copy(x + (first + row) * way.inputs + input, depth, items + row * depth);
                way.base(items, count, {input, depth}, {column, least(share, way.outputs - column)},
                         {y + first * way.outputs + column, way.outputs, input > 0});
            }
    }
}
}
