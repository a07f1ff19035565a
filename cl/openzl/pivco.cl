/* pivco_huffman keeps its bits by tree node, which makes each block a wavelet tree. One lane finds where each node's
 * bits lie; then every symbol finds its own way down, by counting the set bits before its selector. */
#include "cl/openzl/entropy.cl"

enum {
    MOST_SINGLES = 2, /* of one weight; more make groups */
    LEAF = 0
};

struct tree_builder {
    local struct pivco_tree *tree;
    uint count, depth;
    local uchar *parents; /* by depth: the node whose right child is still to come, or OPENZL_PIVCO_NODES */
};

/* Leaves come from left to right, and never get shallower. */
INLINE void add_leaf(struct tree_builder *builder, uint depth, uint bits, uint first)
{
    local struct pivco_node *nodes = builder->tree->nodes;
    for (; builder->depth < depth; builder->depth++)
        builder->parents[builder->depth] = builder->count++;
    struct pivco_node leaf = { LEAF, bits, first, false };
    nodes[builder->count++] = leaf;
    while (builder->depth > 0 && builder->parents[builder->depth - 1] == OPENZL_PIVCO_NODES)
        builder->depth--;
    if (builder->depth > 0) {
        nodes[builder->parents[builder->depth - 1]].right = builder->count;
        builder->parents[builder->depth - 1] = OPENZL_PIVCO_NODES;
    }
}

INLINE bool is_single(struct pivco_node node)
{
    return node.right == LEAF && node.bits == 0;
}

/* Gives the number of nodes, or 0 if the weights are corrupt. */
INLINE uint build_tree(local struct pivco_tree *tree, local const struct huffman_code *code, uint symbols,
                       local ushort *firsts, local uchar *parents)
{
    uint slots = huffman_slots(code);
    if (popcount(slots) != 1 || slots > 1u << LONGEST_BYTE_CODE)
        return 0;
    for (uint weight = 1, first = 0; weight < HUFFMAN_WEIGHTS; first += code->of_weight[weight++])
        firsts[weight] = first;
    for (uint symbol = 0; symbol < symbols; symbol++)
        if (code->weight[symbol])
            tree->symbols[firsts[code->weight[symbol]] + code->rank[symbol]] = symbol;

    struct tree_builder builder = { tree, 0, 0, parents };
    for (uint depth = 0, weight = highest_bit(slots) + 1; weight > 0; depth++, weight--) {
        uint rest = code->of_weight[weight] % 4;
        for (uint i = 0; i < (rest > MOST_SINGLES ? 1 : rest); i++)
            add_leaf(&builder, depth, 0, firsts[weight] + i);
        for (uint bits = 1; bits < weight; bits++) { /* a weight's groups are the high bits of its count */
            uint count = code->of_weight[weight - bits] % (2u << bits);
            if (count >> bits && count > MOST_SINGLES)
                add_leaf(&builder, depth, bits, firsts[weight - bits] + count - (1u << bits));
        }
    }
    for (uint i = 0; i < builder.count; i++)
        if (tree->nodes[i].right != LEAF)
            tree->nodes[i].counted = !is_single(tree->nodes[i + 1]) || !is_single(tree->nodes[tree->nodes[i].right]);
    return builder.count;
}

INLINE uint ones_before(global const uchar *arena, uint word_ones, uint word, uint bit)
{
    return IN_ARENA(const uint, word_ones)[bit / 32] + popcount(low_bits(word, bit % 32));
}

#define WORD_HOLDING(run, bit) load_word(arena, (run).input + (bit) / 32 * 4)

struct pivco_index_run {
    struct run_head head; /* one element */
    uint fault, weights, input, word_ones, bit_in;
    uint tree, places, bit; /* where a leg leaves off */
    uint codec, symbols, size, count, block_size;
    uint first; /* block of this leg */
};

/* Gives the bit after the block's, which is past the input if the block is corrupt. */
INLINE uint index_block(global uchar *arena, struct pivco_index_run run, local const struct pivco_tree *tree,
                        uint nodes, local uint *counts, global struct pivco_place *places, uint bit)
{
    for (uint i = 0; i < nodes; i++) {
        struct pivco_node node = tree->nodes[i];
        if (is_single(node))
            continue;
        uint start = (bit + 7) / 8 * 8, count = counts[i], count_bits = node.counted ? 32 - clz(count) : 0;
        ulong end = start + (ulong)count * (node.right == LEAF ? node.bits : 1);
        if (end + count_bits > run.size * 8)
            return UINT_MAX;
        struct pivco_place place = { start, ones_before(arena, run.word_ones, WORD_HOLDING(run, start), start) };
        places[i] = place;
        bit = end + count_bits;
        if (node.right == LEAF)
            continue;
        uint ones = ones_before(arena, run.word_ones, WORD_HOLDING(run, (uint)end), end) - place.ones;
        if (node.counted && load_bits(arena, run.input, end, count_bits) != ones)
            return UINT_MAX;
        counts[i + 1] = count - ones;
        counts[node.right] = ones;
    }
    return bit;
}

KERNEL(openzl_pivco_index, NARROW_LANES)
{
    local struct huffman_code code;
    local struct pivco_tree tree;
    local uint counts[OPENZL_PIVCO_NODES];
    local ushort firsts[HUFFMAN_WEIGHTS];
    local uchar parents[LONGEST_BYTE_CODE];
    struct pivco_index_run run = THIS_RUN(struct pivco_index_run);
    for (uint i = LANE; i < sizeof tree; i += NARROW_LANES)
        ((local uchar *)&tree)[i] = 0;
    read_byte_code(arena + run.weights, run.symbols, HAS_FAILED(run), &code);
    if (LANE > 0 || HAS_FAILED(run))
        return;

    uint nodes = build_tree(&tree, &code, run.symbols, firsts, parents);
    uint bit = run.first > 0 ? *WORDS(run.bit) : 0, left = run.count - run.first * run.block_size, done = 0;
    global struct pivco_place *places = IN_ARENA(struct pivco_place, run.places) + run.first * OPENZL_PIVCO_NODES;
    *IN_ARENA(struct pivco_tree, run.tree) = tree;
    for (; nodes > 0 && left > 0 && bit != UINT_MAX && done < OPENZL_PIVCO_LEG; done++) {
        counts[0] = min(left, run.block_size);
        left -= counts[0];
        bit = index_block(arena, run, &tree, nodes, counts, places + done * OPENZL_PIVCO_NODES, bit);
    }
    *WORDS(run.bit) = bit;
    if (bit == UINT_MAX || (left > 0 ? done < OPENZL_PIVCO_LEG : (bit + 7) / 8 != run.size))
        FAIL(run);
}

struct pivco_run {
    struct run_head head; /* an element is a symbol */
    uint fault, input, word_ones, tree, places;
    uint output;
    uint codec, block_size;
};

KERNEL(openzl_pivco, WIDE_LANES)
{
    struct pivco_run run = THIS_RUN(struct pivco_run);
    global const struct pivco_tree *tree = IN_ARENA(const struct pivco_tree, run.tree);
    FOR_EACH_ELEMENT (i, run) {
        global const struct pivco_place *places =
            IN_ARENA(const struct pivco_place, run.places) + i / run.block_size * OPENZL_PIVCO_NODES;
        uint at = 0, index = i % run.block_size;
        for (uint right = tree->nodes[at].right; right != LEAF; right = tree->nodes[at].right) {
            uint bit = places[at].bit + index, word = WORD_HOLDING(run, bit);
            uint ones = ones_before(arena, run.word_ones, word, bit) - places[at].ones;
            bool goes_right = word << (31 - bit % 32) >> 31;
            index = goes_right ? ones : index - ones;
            at = goes_right ? right : at + 1;
        }
        struct pivco_node leaf = tree->nodes[at];
        uint member = leaf.bits ? load_bits(arena, run.input, places[at].bit + index * leaf.bits, leaf.bits) : 0;
        arena[run.output + i] = tree->symbols[leaf.first + member];
    }
}
