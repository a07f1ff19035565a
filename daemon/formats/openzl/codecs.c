#include "daemon/formats/openzl/codecs.h"

/* clang-format off */
#define SERIAL { true, THAW_OUTPUT_SERIAL, 1, false }
#define STRUCT { true, THAW_OUTPUT_STRUCT, ANY_NUMBER, false }
#define STRUCT2 { true, THAW_OUTPUT_STRUCT, 2, false }
#define STRING { true, THAW_OUTPUT_STRING, 1, false }
#define NUMBERS { true, THAW_OUTPUT_NUMERIC, ANY_NUMBER, false }
#define NUM(width) { true, THAW_OUTPUT_NUMERIC, width, false }
#define HOST_SERIAL { true, THAW_OUTPUT_SERIAL, 1, true }
#define HOST_NUM4 { true, THAW_OUTPUT_NUMERIC, 4, true }
#define OLDEST OPENZL_OLDEST_VERSION

static const struct codec codecs[] = {
    [1] = { "delta_int", OLDEST, plan_delta, .fixed = { NUMBERS } },
    [2] = { "transpose", OLDEST, plan_transpose, .fixed = { STRUCT } },
    [3] = { "zigzag", OLDEST, plan_zigzag, .fixed = { NUMBERS } },
    [4] = { "transpose_split", OLDEST, plan_transpose_split, .variable = SERIAL },
    [5] = { "convert_serial_to_struct", OLDEST, plan_as_serial, .fixed = { STRUCT } },
    [6] = { "convert_struct_to_serial", OLDEST, plan_serial_as_struct, .fixed = { SERIAL } },
    [7] = { "convert_struct_to_num_le", OLDEST, plan_as_struct, .fixed = { NUMBERS } },
    [8] = { "convert_num_to_struct_le", OLDEST, plan_as_numbers, .fixed = { STRUCT } },
    [9] = { "convert_serial_to_num_le", OLDEST, plan_as_serial, .fixed = { NUMBERS } },
    [10] = { "convert_num_to_serial_le", OLDEST, plan_serial_as_numbers, .fixed = { SERIAL } },
    [11] = { "convert_serial_to_string", OLDEST, plan_as_serial, .fixed = { STRING } },
    [12] = { "separate_string_components", OLDEST, plan_separate_strings, .fixed = { SERIAL, NUMBERS } },
    [13] = { "convert_struct_to_num_be", OLDEST, plan_big_endian_as_struct, .fixed = { NUMBERS } },
    [14] = { "convert_serial_to_num_be", OLDEST, plan_big_endian_as_serial, .fixed = { NUMBERS } },
    [18] = { "sentinel", 24, plan_sentinel, .fixed = { NUMBERS, NUMBERS } },
    [19] = { "lz", 24, plan_lz, .fixed = { SERIAL, NUMBERS, NUMBERS, NUMBERS } },
    [22] = { "zstd", OLDEST, plan_zstd, .fixed = { HOST_SERIAL } },
    [24] = { "field_lz", OLDEST, plan_field_lz, .fixed = { STRUCT, STRUCT2, NUM(4), NUM(4), NUM(4) } },
    [25] = { "quantize_offsets", OLDEST, plan_quantize_offsets, .fixed = { NUM(1), SERIAL } },
    [26] = { "quantize_lengths", OLDEST, plan_quantize_lengths, .fixed = { NUM(1), SERIAL } },
    [27] = { "bitpack_serial", OLDEST, plan_bitpack_serial, .fixed = { SERIAL } },
    [28] = { "bitpack_int", OLDEST, plan_bitpack_int, .fixed = { SERIAL } },
    [29] = { "flatpack", OLDEST, plan_flatpack, .fixed = { SERIAL, HOST_SERIAL } },
    [30] = { "transpose_split2", OLDEST, plan_transpose_split, .fixed = { SERIAL, SERIAL } },
    [31] = { "transpose_split4", OLDEST, plan_transpose_split, .fixed = { SERIAL, SERIAL, SERIAL, SERIAL } },
    [32] = { "transpose_split8", OLDEST, plan_transpose_split,
             .fixed = { SERIAL, SERIAL, SERIAL, SERIAL, SERIAL, SERIAL, SERIAL, SERIAL } },
    [33] = { "float_deconstruct", OLDEST, plan_float_deconstruct, .fixed = { STRUCT, SERIAL } },
    [34] = { "bitunpack", OLDEST, plan_bitunpack, .fixed = { NUMBERS } },
    [35] = { "range_pack", OLDEST, plan_range_pack, .fixed = { NUMBERS } },
    [36] = { "tokenize_fixed", OLDEST, plan_tokenize, .fixed = { STRUCT, NUMBERS } },
    [37] = { "tokenize_numeric", OLDEST, plan_tokenize, .fixed = { NUMBERS, NUMBERS } },
    [38] = { "tokenize_string", OLDEST, plan_tokenize_string, .fixed = { STRING, NUMBERS } },
    [40] = { "splitn", OLDEST, plan_splitn_serial, .variable = SERIAL, .joins = true },
    [41] = { "split_by_struct", OLDEST, plan_split_by_struct, .variable = STRUCT },
    [42] = { "dispatchN_byTag", OLDEST, plan_dispatch_by_tag, .fixed = { NUMBERS, NUMBERS }, .variable = SERIAL },
    [43] = { "merge_sorted", OLDEST, plan_merge_sorted, .fixed = { NUMBERS, NUM(4) } },
    [44] = { "constant_serial", OLDEST, plan_constant, .fixed = { SERIAL } },
    [45] = { "constant_fixed", OLDEST, plan_constant, .fixed = { STRUCT } },
    [46] = { "prefix", OLDEST, plan_prefix, .fixed = { STRING, NUM(4) } },
    [47] = { "splitn_struct", OLDEST, plan_splitn_struct, .variable = STRUCT, .joins = true },
    [48] = { "splitn_num", OLDEST, plan_splitn_numbers, .variable = NUMBERS, .joins = true },
    [49] = { "fse_v2", OLDEST, plan_fse, .fixed = { NUM(2), SERIAL } },
    [50] = { "huffman_v2", OLDEST, plan_huffman, .fixed = { NUM(1), SERIAL } },
    [51] = { "huffman_struct_v2", OLDEST, plan_huffman_struct, .fixed = { NUM(1), SERIAL } },
    [52] = { "fse_ncount", OLDEST, plan_fse_ncount, .fixed = { HOST_SERIAL } },
    [53] = { "divide_by", OLDEST, plan_divide_by, .fixed = { NUMBERS } },
    [54] = { "dispatch_string", OLDEST, plan_dispatch_string, .fixed = { NUM(2) }, .variable = STRING },
    [55] = { "concat_serial", OLDEST, plan_concat, .fixed = { HOST_NUM4, SERIAL }, .extra_outputs = ANY_OUTPUTS },
    [56] = { "dedup_num", OLDEST, plan_dedup, .fixed = { NUMBERS }, .extra_outputs = ANY_OUTPUTS },
    [57] = { "concat_num", OLDEST, plan_concat, .fixed = { HOST_NUM4, NUMBERS }, .extra_outputs = ANY_OUTPUTS },
    [58] = { "concat_struct", OLDEST, plan_concat, .fixed = { HOST_NUM4, STRUCT }, .extra_outputs = ANY_OUTPUTS },
    [59] = { "concat_string", OLDEST, plan_concat_string, .fixed = { HOST_NUM4, STRING },
             .extra_outputs = ANY_OUTPUTS },
    [60] = { "parse_int", OLDEST, plan_parse_int, .fixed = { NUM(8) } },
    [61] = { "interleave_string", OLDEST, plan_interleave_string, .fixed = { STRING }, .extra_outputs = ANY_OUTPUTS },
    [62] = { "lz4", 23, plan_lz4, .fixed = { SERIAL } },
    [63] = { "bit_split", 24, plan_bit_split, .variable = NUMBERS },
    [64] = { "partition", 24, plan_partition, .fixed = { NUM(1), SERIAL } },
    [65] = { "mux_lengths", 24, plan_mux_lengths, .fixed = { SERIAL, NUMBERS }, .extra_outputs = 1 },
    [66] = { "sparse_num", 26, plan_sparse_num, .fixed = { NUMBERS, NUMBERS } },
    [67] = { "pivco_huffman", 27, plan_pivco_huffman, .fixed = { NUM(1), SERIAL } },
};
/* clang-format on */

const struct codec *codec_of(uint32_t id, uint32_t version)
{
    return id < COUNT_OF(codecs) && codecs[id].plan && codecs[id].first_version <= version ? &codecs[id] : NULL;
}

uint32_t codec_fixed_inputs(const struct codec *codec)
{
    uint32_t count = 0;
    while (count < MOST_FIXED_INPUTS && codec->fixed[count].exists)
        count++;
    return count;
}
