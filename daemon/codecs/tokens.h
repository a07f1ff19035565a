/* The blocks of LZ4, Snappy and BloscLZ, which are all strings of byte-aligned tokens. The host reads none of their
 * bytes. */
#ifndef THAW_CODECS_TOKENS_H
#define THAW_CODECS_TOKENS_H

#include "cl/tokens/tables.h"
#include "daemon/codecs/lz.h"

enum token_kind {
    LZ4_TOKENS,
    SNAPPY_TOKENS,
    BLOSCLZ_TOKENS /* it has no checksum */
};

/* Zero one to start, and set its kind. Its frames are opened and closed with lz_open_frame and lz_close_frame. */
struct token_codec {
    struct lz_tables lz;
    enum token_kind kind;
    VECTOR(struct token_block) blocks;
    VECTOR(struct token_check) checks;
    uint32_t records, rounds;
    bool reports_blocks;

    /* The device's reports. */
    VECTOR(struct token_result) results;
    VECTOR(struct lz_progress) progress;
    VECTOR(uint32_t) verdicts;
};

/* Some consecutive frames, with their blocks and checks. */
struct token_range {
    uint32_t first_frame, frame_count, first_block, first_check, check_count;
};

void token_rewind(struct token_codec *codec, const struct token_codec *mark);
void token_free(struct token_codec *codec);

/* In the calls that take a block, it comes with its size, bound, flags, statuses and state. */
bool token_block_fits(const struct token_codec *codec, struct token_block block);

/* The block's bytes have been uploaded, and lie at block.at. */
bool token_add_block(struct token_codec *codec, struct token_block block);

/* Has the device compute the kind's checksum, XXH32 or CRC-32C: of the last block's bytes, or of the output of the
 * frames from `first` on. */
bool token_check_block(struct token_codec *codec, uint32_t expected);
bool token_check_output(struct token_codec *codec, uint32_t first, uint32_t expected);
bool token_check_as_lz4_java(struct token_codec *codec, uint32_t first, uint32_t expected);

/* Has the device report how far it got in the last block, which may be a piece of a longer one. Returns the index that
 * token_block_result takes. */
uint32_t token_ask_for_result(struct token_codec *codec);

/* Adds the runs for all the frames, given the input and the output. */
void token_add_runs(struct token_codec *codec, struct plan *plan, struct lz_buffers buffers);

struct outcome token_outcome(const struct token_codec *codec, struct token_range range, uint32_t generation);

/* For a block whose frame has succeeded. False if the report is impossible. */
bool token_block_result(const struct token_codec *codec, uint32_t index, struct token_result *result);

/* The rest is for a block that is itself decoded on the device, whose container has to supply all the buffers. */
struct token_parsing {
    enum token_kind kind;
    uint32_t block_count, rounds;
    buffer_index blocks, input;
    buffer_index results, spans, records; /* which it writes */
};

/* Gives the block the scratch that no input can exceed, and returns the rounds that parsing it takes. */
uint32_t token_set_quotas(enum token_kind kind, const struct budget *budget, struct token_block *block);
void token_add_parsing(struct plan *plan, owner_index owner, const struct token_parsing *parsing);

#endif
