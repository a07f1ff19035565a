/* OpenZL's standard codecs. Names, inputs and outputs are as the decoder sees them. */
#ifndef THAW_OPENZL_CODECS_H
#define THAW_OPENZL_CODECS_H

#include "daemon/formats/openzl/node.h"

enum {
    MOST_FIXED_INPUTS = 8,
    ANY_NUMBER = 0
};

struct input_rule {
    bool exists;
    uint8_t type;  /* enum thaw_output_type */
    uint8_t width; /* or ANY_NUMBER */
    bool on_host;  /* the planning function reads its bytes, for which the chunk may have to wait */
};

typedef void codec_planner(struct node *node);

struct codec {
    const char *name;
    uint32_t first_version;
    codec_planner *plan;
    struct input_rule fixed[MOST_FIXED_INPUTS];
    struct input_rule variable;
    uint32_t extra_outputs; /* after the first; or ANY_OUTPUTS */
    bool joins;             /* in place, through node->joined */
};

#define ANY_OUTPUTS UINT32_MAX

/* NULL if this version has none with that id. */
const struct codec *codec_of(uint32_t id, uint32_t version);

uint32_t codec_fixed_inputs(const struct codec *codec);

/* codecs/conversions.c */
codec_planner plan_as_serial, plan_as_struct, plan_as_numbers, plan_serial_as_struct, plan_serial_as_numbers;
codec_planner plan_big_endian_as_struct, plan_big_endian_as_serial, plan_dedup;

/* codecs/numbers.c */
codec_planner plan_delta, plan_zigzag, plan_range_pack, plan_divide_by, plan_sentinel, plan_sparse_num;
codec_planner plan_merge_sorted, plan_float_deconstruct;

/* codecs/bits.c */
codec_planner plan_bitpack_serial, plan_bitpack_int, plan_flatpack, plan_bitunpack, plan_bit_split;

/* codecs/partition.c */
codec_planner plan_partition, plan_quantize_offsets, plan_quantize_lengths;

/* codecs/records.c */
codec_planner plan_constant, plan_tokenize, plan_transpose, plan_transpose_split, plan_split_by_struct;

/* codecs/segments.c */
codec_planner plan_splitn_serial, plan_splitn_struct, plan_splitn_numbers, plan_concat, plan_dispatch_by_tag;

/* codecs/strings.c */
codec_planner plan_separate_strings, plan_tokenize_string, plan_dispatch_string, plan_concat_string;
codec_planner plan_interleave_string, plan_parse_int, plan_prefix;

/* codecs/entropy.c */
codec_planner plan_huffman, plan_huffman_struct, plan_fse, plan_fse_ncount, plan_pivco_huffman;

/* codecs/lz.c */
codec_planner plan_lz, plan_field_lz, plan_mux_lengths;

/* codecs/lz4.c */
codec_planner plan_lz4;

/* codecs/zstd.c */
codec_planner plan_zstd;

/* What codecs share with those of other files. */
struct value rescale(const struct node *node, const struct value *input, uint32_t width, uint64_t largest,
                     uint64_t factor, uint64_t base);
struct value look_up(const struct node *node, const struct value *alphabet, const struct value *indices);

#endif
