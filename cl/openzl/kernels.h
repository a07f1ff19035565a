/* The kernels of cl/openzl/program.cl, as daemon/plan/kernels.h lists them. */
#ifndef THAW_CL_OPENZL_KERNELS_H
#define THAW_CL_OPENZL_KERNELS_H

#include "cl/common/binding.h"
#include "cl/openzl/tables.h"

#define OPENZL_KERNELS(X)                                                                                              \
    X(OPENZL_SUM_TILES, openzl_sum_tiles, WIDE_LANES, OPENZL_TILE)                                                     \
    X(OPENZL_SCAN_TILES, openzl_scan_tiles, WIDE_LANES, 1)                                                             \
    X(OPENZL_RUNNING_SUMS, openzl_running_sums, WIDE_LANES, OPENZL_TILE)                                               \
    X(OPENZL_ZIGZAG, openzl_zigzag, WIDE_LANES, OPENZL_TILE)                                                           \
    X(OPENZL_RESCALE, openzl_rescale, WIDE_LANES, OPENZL_TILE)                                                         \
    X(OPENZL_REVERSE_BYTES, openzl_reverse_bytes, WIDE_LANES, OPENZL_TILE)                                             \
    X(OPENZL_SENTINEL, openzl_sentinel, WIDE_LANES, OPENZL_TILE)                                                       \
    X(OPENZL_SPARSE, openzl_sparse, WIDE_LANES, OPENZL_TILE)                                                           \
    X(OPENZL_COUNT_MEMBERS, openzl_count_members, WIDE_LANES, WIDE_LANES)                                              \
    X(OPENZL_MERGE_SORTED, openzl_merge_sorted, WIDE_LANES, WIDE_LANES)                                                \
    X(OPENZL_FLOAT_DECONSTRUCT, openzl_float_deconstruct, WIDE_LANES, OPENZL_FLOAT_TILE)                               \
    X(OPENZL_UNPACK, openzl_unpack, WIDE_LANES, OPENZL_TILE)                                                           \
    X(OPENZL_PACK, openzl_pack, WIDE_LANES, OPENZL_TILE)                                                               \
    X(OPENZL_PARTITION, openzl_partition, WIDE_LANES, OPENZL_TILE)                                                     \
    X(OPENZL_BIT_SPLIT, openzl_bit_split, WIDE_LANES, OPENZL_TILE)                                                     \
    X(OPENZL_COPY, openzl_copy, WIDE_LANES, COPY_TILE)                                                                 \
    X(OPENZL_CONSTANT, openzl_constant, WIDE_LANES, OPENZL_TILE)                                                       \
    X(OPENZL_TOKENIZE, openzl_tokenize, WIDE_LANES, OPENZL_TILE)                                                       \
    X(OPENZL_TRANSPOSE, openzl_transpose, WIDE_LANES, OPENZL_TILE)                                                     \
    X(OPENZL_ZIP_FIELDS, openzl_zip_fields, WIDE_LANES, OPENZL_TILE)                                                   \
    X(OPENZL_COUNT_TAGS, openzl_count_tags, WIDE_LANES, WIDE_LANES)                                                    \
    X(OPENZL_RANK_TAGS, openzl_rank_tags, WIDE_LANES, WIDE_LANES)                                                      \
    X(OPENZL_GATHER, openzl_gather, WIDE_LANES, OPENZL_GATHER_TILE)                                                    \
    X(OPENZL_PICK_STRINGS, openzl_pick_strings, WIDE_LANES, OPENZL_TILE)                                               \
    X(OPENZL_COUNT_DIGITS, openzl_count_digits, WIDE_LANES, OPENZL_TILE)                                               \
    X(OPENZL_WRITE_DIGITS, openzl_write_digits, WIDE_LANES, OPENZL_TILE)                                               \
    X(OPENZL_PREFIX, openzl_prefix, WIDE_LANES, OPENZL_TILE)                                                           \
    X(OPENZL_HUFFMAN, openzl_huffman, NARROW_LANES, 1)                                                                 \
    X(OPENZL_HUFFMAN_STRUCT, openzl_huffman_struct, NARROW_LANES, 1)                                                   \
    X(OPENZL_FSE, openzl_fse, NARROW_LANES, 1)                                                                         \
    X(OPENZL_FSE_COUNTS, openzl_fse_counts, NARROW_LANES, 1)                                                           \
    X(OPENZL_PIVCO_INDEX, openzl_pivco_index, NARROW_LANES, 1)                                                         \
    X(OPENZL_PIVCO, openzl_pivco, WIDE_LANES, OPENZL_TILE)                                                             \
    X(OPENZL_MUX_LENGTHS, openzl_mux_lengths, WIDE_LANES, OPENZL_TILE)                                                 \
    X(OPENZL_RECENT_TILES, openzl_recent_tiles, WIDE_LANES, OPENZL_TILE)                                               \
    X(OPENZL_SCAN_RECENT, openzl_scan_recent, WIDE_LANES, 1)                                                           \
    X(OPENZL_FIELD_SEQUENCES, openzl_field_sequences, WIDE_LANES, OPENZL_TILE)                                         \
    X(OPENZL_MARK_SEQUENCES, openzl_mark_sequences, WIDE_LANES, OPENZL_TILE)                                           \
    X(OPENZL_SPANS, openzl_spans, NARROW_LANES, NARROW_LANES)                                                          \
    X(OPENZL_RECORDS, openzl_records, WIDE_LANES, OPENZL_TILE)                                                         \
    X(OPENZL_START_PARSING, openzl_start_parsing, NARROW_LANES, 1)                                                     \
    X(OPENZL_END_PARSING, openzl_end_parsing, NARROW_LANES, 1)                                                         \
    X(OPENZL_START_LZ, openzl_start_lz, NARROW_LANES, 1)                                                               \
    X(OPENZL_EXPAND_ELEMENTS, openzl_expand_elements, LZ_LANES, 1)                                                     \
    X(OPENZL_CHASE_ELEMENTS, openzl_chase_elements, WIDE_LANES, 1)                                                     \
    X(OPENZL_END_LZ, openzl_end_lz, NARROW_LANES, 1)                                                                   \
    X(OPENZL_END_ZSTD, openzl_end_zstd, NARROW_LANES, NARROW_LANES)                                                    \
    X(OPENZL_HASH_BLOCKS, openzl_hash_blocks, WIDE_LANES, WIDE_LANES / OPENZL_LANES_PER_HASH_BLOCK)                    \
    X(OPENZL_HASH_CHAIN, openzl_hash_chain, WIDE_LANES, 1)                                                             \
    X(OPENZL_VERDICTS, openzl_verdicts, NARROW_LANES, NARROW_LANES)

#endif
