// Attention over a tree of tokens, in which each node sees itself and its ancestors.
//
// A few consecutive rows form a block, and are scored against every key that any of them sees.
// Each lane of a vector is one query, so a softmax never adds across lanes. The keys come a slice
// at a time, with a running maximum and total, as in FlashAttention.

#pragma once

#include "products.h"

constexpr long QUERIES = 64, SLICE = 96;
constexpr float UNSEEN = -1e30f;

struct Tree {
    long heads, groups, width; // Each group of heads has one key and one value.
    long nodes;
    const int32_t *parents; // Of each node. A root has -1.
    const int32_t *node_of; // By row.
    const int32_t *depth_of;
};

// One layer's keys and values, or their gradients, by node, group and place.
template <class T> struct KeysAndValues {
    T *keys, *values;
};

class Attention {
  public:
    Attention(const Tree &tree, Arena &arena)
        : tree(tree), shared(tree.heads / tree.groups), width(tree.width), scale(1 / sqrtf(width)),
          keys(arena.take<int32_t>(tree.nodes + 1)), place(arena.take<uint32_t>(tree.nodes)),
          seen_by(arena.take<uint32_t>(tree.nodes + 1)), gathered(arena.take<Item>(SLICE * width)),
          slice(arena.take(SLICE * width)), scores(arena.take(SLICE * QUERIES)),
          probs(arena.take(SLICE * QUERIES)), result(arena.take(QUERIES * width)),
          queries(tree, arena), gradients(tree, arena) {}

    // The arrays begin at row `first`. `totals` gets the log of each query's softmax denominator.
    void forward(long first, long count, const float *q, KeysAndValues<const Item> kv, float *mixed,
                 float *totals) {
        for (long row = 0; row < count; row += rows) {
            next_block(first + row, count - row);
            for (long group = 0; group < tree.groups; group++) {
                select(row, group);
                attend(q, group, kv, mixed, totals);
            }
        }
    }

    // Writes the gradient of `q`, and adds to those of the keys and values.
    void backward(long first, long count, const float *q, KeysAndValues<const Item> kv,
                  const float *mixed, const float *totals, const float *of_mixed, float *of_q,
                  KeysAndValues<float> of_kv) {
        for (long row = 0; row < count; row += rows) {
            next_block(first + row, count - row);
            for (long group = 0; group < tree.groups; group++) {
                select(row, group);
                attend_backward(q, group, kv, mixed, totals, of_mixed, of_q, of_kv);
            }
        }
    }

  private:
    // A vector for each query of the block, as rows and as columns.
    struct PerQuery {
        float *rows;
        Item *columns;
        PerQuery(const Tree &tree, Arena &arena)
            : rows(arena.take(QUERIES * tree.width)),
              columns(arena.take<Item>(QUERIES * tree.width)) {}
    };

    const Tree &tree;
    const long shared, width;
    const float scale;
    int32_t *keys;     // The block's nodes, each after its parent.
    uint32_t *place;   // Where a node is in `keys`. For other nodes it may hold anything.
    uint32_t *seen_by; // For each of `keys`, a bit for each row that sees it.
    Item *gathered;
    float *slice, *scores, *probs, *result;
    PerQuery queries, gradients;
    long rows = 0, key_count = 0, query_count = 0, lanes = 0;
    long head_of[QUERIES];    // Each query's place among all the heads of all rows.
    uint32_t bit_of[QUERIES]; // The bit of its row.

    bool has(int32_t node) const { return place[node] < key_count && keys[place[node]] == node; }

    long cost(long rows, long keys) const {
        return (keys + 8) * (round_up(rows * shared, LANES) + rows * shared + 16);
    }

    // Take rows for as long as each costs less here than it would alone, and each key stays in the
    // slice, and the place in a pair, that its depth gives it. So no row affects another's rounding.
    void next_block(long first, long available) {
        long room = least(available, least(QUERIES / shared, 32));
        for (rows = key_count = 0; rows < room; rows++) {
            int32_t own = tree.node_of[first + rows], node = own;
            long grown = key_count, path = tree.depth_of[first + rows] + 1, shift;
            for (; node >= 0 && !has(node); node = tree.parents[node]) grown++;
            if ((shift = grown - path) % PAIR) break;
            if (shift && (key_count - shift) / SLICE != (grown - 1) / SLICE) break;
            if (rows && cost(rows + 1, grown) > cost(rows, key_count) + cost(1, path)) break;
            node = own;
            for (long i = grown - 1; i >= key_count; i--, node = tree.parents[node])
                keys[i] = node, place[node] = i, seen_by[i] = 0;
            key_count = grown;
            seen_by[place[own]] |= 1u << rows;
        }
        for (long i = key_count - 1; i >= 0; i--)
            if (int32_t parent = tree.parents[keys[i]]; parent >= 0)
                seen_by[place[parent]] |= seen_by[i];
        if (key_count % PAIR) keys[key_count] = keys[0], seen_by[key_count++] = 0;
        query_count = rows * shared;
        lanes = round_up(query_count, LANES);
    }

    void select(long row, long group) {
        for (long i = 0; i < lanes; i++) {
            head_of[i] = (row + i / shared) * tree.heads + group * shared + i % shared;
            bit_of[i] = i < query_count ? 1u << i / shared : 0;
        }
    }

    template <class T> T *at(T *all, long key, long group) const {
        return all + (keys[key] * tree.groups + group) * width;
    }

    // Both forms are rounded alike, so that the differences in the backward pass stay exact.
    void take(const float *from, float factor, PerQuery to) {
        for (long i = 0; i < query_count; i++) {
            for (long d = 0; d < width; d += LANES)
                store(gathered + d, load(from + head_of[i] * width + d) * factor);
            copy(gathered, width, to.rows + i * width);
            for (long d = 0; d < width; d += PAIR)
                memcpy(to.columns + d * QUERIES + i * PAIR, gathered + d, 4);
        }
    }

    // The products of some keys or values, by row, with the queries or their gradients, by column.
    void score(const Item *all, long first, long count, long group, PerQuery with, float *into) {
        for (long k = 0; k < count; k++)
            copy(at(all, first + k, group), width, gathered + k * width);
        multiply<ITEMS>({gathered, width / PAIR}, {with.columns, QUERIES}, count, width / PAIR,
                        lanes, {into, QUERIES});
    }

    auto sees(long key, long lane) const { return (read<Bits>(bit_of + lane) & seen_by[key]) != 0; }

    // Exponentiates a slice's scores, for one vector of queries. `top` is their highest so far.
    // Meanwhile it fetches a part of the slice's values, and of the next slice's keys.
    Floats weigh(long first, long count, long lane, Floats &top, KeysAndValues<const Item> kv) {
        const Bits own = read<Bits>(bit_of + lane);
        const uint32_t *seen = seen_by + first;
        const int32_t *nodes = keys + first;
        const long stride = tree.groups * width, later = least(SLICE, key_count - first - count);
        float *from = scores + lane, *to = probs + lane;
        Floats highest[2] = {top, top}, total = {}; // With two, one need not wait for the other.
        for (long k = 0; k < count; k++) {
            Floats score = (own & seen[k]) == 0 ? all(UNSEEN) : load(from + k * QUERIES);
            highest[0] = larger(highest[0], score);
            std::swap(highest[0], highest[1]);
        }
        const Floats peak = top = larger(highest[0], highest[1]);
        auto probs_of = [&](long k) {
            __builtin_prefetch(kv.values + nodes[k] * stride, 0, 2);
            __builtin_prefetch(kv.keys + nodes[k + later] * stride, 0, 2);
            Floats each = exponential(load(from + k * QUERIES) - peak);
            each = (own & seen[k]) == 0 ? Floats{} : each;
            total += each;
            return each;
        };
        for (long k = 0; k < count; k += PAIR)
            store(to + k / PAIR * QUERIES, interleave(probs_of, k));
        return total;
    }

    void attend(const float *q, long group, KeysAndValues<const Item> kv, float *mixed,
                float *totals) {
        float highest[QUERIES], total[QUERIES] = {}, shrink[QUERIES];
        for (long i = 0; i < lanes; i++) highest[i] = UNSEEN;
        take(q, scale, queries);
        for (long first = 0; first < key_count; first += SLICE) {
            long count = least(SLICE, key_count - first);
            score(kv.keys, first, count, group, queries, scores);
            for (long i = 0; i < lanes; i += LANES) {
                Floats before = load(highest + i), top = before;
                long part = group * width + i % width;
                Floats added = weigh(first, count, i, top, {kv.keys + part, kv.values + part});
                store(shrink + i, exponential(before - top));
                store(total + i, load(total + i) * load(shrink + i) + added);
                store(highest + i, top);
            }
            for (long i = 0; first && i < query_count; i++)
                for (float *to = result + i * width;
                     shrink[i] != 1 && to < result + (i + 1) * width; to += LANES)
                    store(to, load(to) * shrink[i]);
            for (long k = 0; k < count; k += PAIR) {
                const Item *pair[] = {at(kv.values, first + k, group),
                                      at(kv.values, first + k + PAIR - 1, group)};
                float *to = slice + k / PAIR * width;
                for (long d = 0, end = width; d < end; d += LANES)
                    store(to + d, interleave([&](long k) { return load(pair[k] + d); }, 0));
            }
            multiply<ITEMS>({probs, 1, QUERIES}, {slice, width}, query_count, count / PAIR, width,
                            {result, width, first > 0});
        }
        for (long i = 0; i < query_count; i++) {
            for (long d = 0; d < width; d += LANES)
                store(mixed + head_of[i] * width + d,
                      load(result + i * width + d) * (1 / total[i]));
            totals[head_of[i]] = highest[i] + logf(total[i]);
        }
    }

    void attend_backward(const float *q, long group, KeysAndValues<const Item> kv,
                         const float *mixed, const float *totals, const float *of_mixed,
                         float *of_q, KeysAndValues<float> of_kv) {
        float total[QUERIES] = {}, mean[QUERIES] = {};
        take(q, scale, queries);
        take(of_mixed, 1, gradients);
        for (long i = 0; i < query_count; i++) {
            total[i] = totals[head_of[i]];
            mean[i] = dot(gradients.rows + i * width, mixed + head_of[i] * width, width);
        }
        for (long first = 0; first < key_count; first += SLICE) {
            long count = least(SLICE, key_count - first);
            auto send = [&](const float *weights, PerQuery from, float *to) {
                multiply<FLOATS>({weights, QUERIES}, {from.rows, width}, count, query_count, width,
                                 {slice, width});
                for (long k = 0; k < count; k++)
                    add(slice + k * width, width, at(to, first + k, group));
            };
            score(kv.values, first, count, group, gradients, scores);
            score(kv.keys, first, count, group, queries, probs);
            for (long k = 0; k < count; k++)
                for (long i = 0, cell = k * QUERIES; i < lanes; i += LANES, cell += LANES) {
                    Floats share = exponential(load(probs + cell) - load(total + i));
                    share = sees(first + k, i) ? share : Floats{};
                    store(probs + cell, share);
                    store(scores + cell, share * (load(scores + cell) - load(mean + i)));
                }
            copy(gathered, count * width, slice);
            multiply<FLOATS>({scores, 1, QUERIES}, {slice, width}, query_count, count, width,
                             {result, width, first > 0});
            send(probs, gradients, of_kv.values);
            send(scores, queries, of_kv.keys);
        }
        for (long i = 0; i < query_count; i++)
            for (long d = 0; d < width; d += LANES)
                store(of_q + head_of[i] * width + d, load(result + i * width + d) * scale);
    }
};
