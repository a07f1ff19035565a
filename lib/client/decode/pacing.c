#include "lib/client/decode/pacing.h"

#include "lib/base/clock.h"

#define SMALLEST_ROOM (128 * KIB)
#define LARGEST_PIECE_IN_PLACE (128 * MIB)

/* Below this much output, starting on a GPU takes longer than decoding on the CPU. */
#define LONG_OUTPUT (8 * MIB)
#define LONG_ENOUGH_TO_MOVE (32 * MIB)

/* How long bytes from a pipe wait for more before they are decoded. A pipe that brings this much at once is fast. */
#define GATHERING_TIME (20 * MILLISECOND)
#define FIRST_GATHERING MIB

enum {
    FIRST_RATIO = 4,
    FEEDS_TO_PAY_OFF = 16, /* the foreseen output fills a room this many times */
    FORESIGHT = 8,         /* a caller is expected to read this many times what it has read */
    GROWTH = 4,
    GPU_ADVANTAGE = 4, /* at least, over the CPU */
    FEEDS_OF_INPUT_AHEAD = 2,
    FEEDS_OF_A_SHORT_WAY = 4, /* at least */
    MOST_FEEDS = THAW_WIRE_MAX_QUEUED_RANGES / 2
};

/* A GPU takes milliseconds over a feed of any size. So its rooms are large early, and so are the pieces, since the end
 * of each cuts a feed short. A lone file pays for each room that it makes. Files that start early pass theirs on, so
 * they can afford larger ones. */
static const struct scale {
    uint64_t least_room; /* unless the whole output is less */
    uint64_t largest_room, largest_piece;
    unsigned feeds, half_rooms_per_piece;
} cpu_scale = { SMALLEST_ROOM, 8 * MIB, 4 * MIB, 4, 1 }, gpu_scale = { 8 * MIB, 64 * MIB, 64 * MIB, 4, 2 },
  early_gpu_scale = { 16 * MIB, 64 * MIB, 64 * MIB, 4, 4 };

/* For one reader, or for all of a client's that read to the end. The reserve is for those that have a caller. */
static const struct budget {
    uint64_t total, reserve;
} cpu_budget = { 44 * MIB, 20 * MIB }, gpu_budget = { 448 * MIB, 96 * MIB };

static bool starts_early(const struct pacing *pacing)
{
    return pacing->source->given.flags & THAW_START_EARLY;
}

static const struct scale *scale_of(const struct pacing *pacing)
{
    if (!pacing->expects_gpu)
        return &cpu_scale;
    return starts_early(pacing) ? &early_gpu_scale : &gpu_scale;
}

static bool reads_to_end(const struct pacing *pacing)
{
    return pacing->source->given.flags & THAW_READ_TO_END;
}

static bool reads_ahead(const struct pacing *pacing)
{
    return reads_to_end(pacing) || pacing->earned > 0;
}

void thawlib_pacing_init(struct pacing *pacing, const struct source *source, const struct place *reached,
                         bool may_use_gpu)
{
    *pacing = (struct pacing){ .source = source,
                               .reached = reached,
                               .ratio = FIRST_RATIO,
                               .room_size = SMALLEST_ROOM,
                               .largest_room = UINT64_MAX,
                               .most_feeds = MOST_FEEDS };
    pacing->expects_gpu =
        may_use_gpu && source->client->has_gpu && reads_to_end(pacing) && source->size * FIRST_RATIO >= LONG_OUTPUT;
}

/* A short way to what is wanted earns nothing, or each seek would set off a read-ahead of several times its length. */
void thawlib_pacing_restart(struct pacing *pacing, uint64_t start, uint64_t wanted)
{
    pacing->origin = wanted - start < LONG_OUTPUT ? wanted : start;
    pacing->earned = 0;
    pacing->room_size = SMALLEST_ROOM;
    while (2 * pacing->room_size <= min_u64((pacing->origin - start) / FEEDS_OF_A_SHORT_WAY, pacing->largest_room))
        pacing->room_size *= 2;
}

void thawlib_pacing_note_wait(struct pacing *pacing)
{
    pacing->earned = max_u64(pacing->origin + pacing->earned, pacing->reached->output) - pacing->origin;
}

void thawlib_pacing_learn(struct pacing *pacing, uint64_t room, const struct thaw_wire_progress *progress)
{
    if (progress->produced > 0)
        pacing->expects_gpu = progress->flags & THAW_WIRE_ON_GPU;
    if (progress->consumed == 0 || progress->produced == 0 || pacing->is_in_place)
        return;
    const double seen = (double)(progress->room_wanted != 0 ? room : progress->produced) / (double)progress->consumed;
    pacing->ratio = (pacing->ratio + (seen > 1 ? seen : 1)) / 2;
}

uint64_t thawlib_pacing_expected_output(const struct pacing *pacing)
{
    const struct source *source = pacing->source;
    const struct place *reached = pacing->reached;
    if (source->size == 0 && !source->has_ended)
        return 0;
    const uint64_t size = max_u64(source->has_ended ? source->filled : source->size, reached->input);
    const double ratio = reached->output > 0 ? (double)reached->output / (double)(reached->input + 1) : FIRST_RATIO;
    const double rest = (double)(size - reached->input) * ratio;
    return reached->output + (uint64_t)(rest < 0x1p61 ? rest : 0x1p61);
}

/* The offset in the output up to which the caller is likely to read. */
static uint64_t foreseen_end(const struct pacing *pacing)
{
    const uint64_t expected = thawlib_pacing_expected_output(pacing);
    if (!reads_to_end(pacing))
        return min_u64(pacing->origin + pacing->earned * FORESIGHT, expected > 0 ? expected : UINT64_MAX);
    return expected > 0 ? expected : max_u64(pacing->reached->output, pacing->source->filled) * FORESIGHT;
}

static uint64_t foreseen_after(const struct pacing *pacing, uint64_t offset)
{
    return max_u64(foreseen_end(pacing), offset) - offset;
}

bool thawlib_pacing_is_long(const struct pacing *pacing)
{
    return foreseen_after(pacing, pacing->reached->output) >= LONG_OUTPUT;
}

bool thawlib_pacing_should_move(const struct pacing *pacing, uint64_t repeated)
{
    return foreseen_after(pacing, pacing->reached->output) >= LONG_ENOUGH_TO_MOVE + repeated / GPU_ADVANTAGE;
}

/* Rooms that are outgrown are waste, so they grow in few steps. */
void thawlib_pacing_resize(struct pacing *pacing, uint64_t room_wanted, bool has_rooms)
{
    const uint64_t largest = min_u64(scale_of(pacing)->largest_room, pacing->largest_room);
    const uint64_t foreseen = foreseen_after(pacing, pacing->origin);
    const uint64_t worthwhile =
        max_u64(foreseen / FEEDS_TO_PAY_OFF, min_u64(2 * foreseen, scale_of(pacing)->least_room));
    uint64_t size = SMALLEST_ROOM;
    while (2 * size <= largest && (2 * size <= worthwhile || size < room_wanted))
        size *= 2;
    if (!has_rooms || room_wanted > pacing->room_size || size >= min_u64(GROWTH * pacing->room_size, largest))
        pacing->room_size = max_u64(size, min_u64(pacing->room_size, largest));
}

bool thawlib_pacing_economise(struct pacing *pacing)
{
    const bool can_shrink = pacing->most_feeds > 1;
    pacing->most_feeds = pacing->largest_room == SMALLEST_ROOM ? 1 : 2;
    pacing->room_size = pacing->largest_room = max_u64(pacing->room_size / GROWTH, SMALLEST_ROOM);
    return can_shrink;
}

unsigned thawlib_pacing_feeds(const struct pacing *pacing)
{
    if (pacing->is_in_place || !reads_ahead(pacing))
        return 1;
    return min_u64(pacing->has_caller ? scale_of(pacing)->feeds : MOST_FEEDS, pacing->most_feeds);
}

uint64_t thawlib_pacing_piece_size(const struct pacing *pacing)
{
    uint64_t wished = reads_to_end(pacing) && pacing->source->size == 0 ? FIRST_GATHERING : 0;
    if (pacing->is_in_place) /* they grow, so that the daemon starts soon and then has large feeds */
        wished = min_u64(max_u64(GROWTH * pacing->source->assigned, pacing->room_size / 2), LARGEST_PIECE_IN_PLACE);
    const struct scale *scale = scale_of(pacing);
    const uint64_t usual = min_u64(pacing->room_size / 2 * scale->half_rooms_per_piece, scale->largest_piece);
    return min_u64(pacing->is_in_place ? wished : max_u64(usual, wished), pacing->largest_room);
}

uint64_t thawlib_pacing_input_for(const struct pacing *pacing, uint64_t room)
{
    return pacing->is_in_place ? LARGEST_PIECE_IN_PLACE : (uint64_t)((double)room / pacing->ratio) + 1;
}

uint64_t thawlib_pacing_input_ahead(const struct pacing *pacing)
{
    if (pacing->is_in_place)
        return thawlib_pacing_piece_size(pacing);
    return thawlib_pacing_feeds(pacing) > 1 ? FEEDS_OF_INPUT_AHEAD * thawlib_pacing_input_for(pacing, pacing->room_size)
                                            : 0;
}

void thawlib_pacing_set_gathering(const struct pacing *pacing, struct source *source)
{
    source->gathered_size = max_u64(thawlib_pacing_input_for(pacing, pacing->room_size), FIRST_GATHERING);
    source->gathering_time = reads_ahead(pacing) ? GATHERING_TIME : 0;
}

/* Pieces leave gaps in regions that were made for rooms. Files that start early also share their memory with the
 * results of the small files between them. Otherwise results, and regions made for them, are not a reader's affair. */
static uint64_t memory_taken(const struct pacing *pacing)
{
    struct pool *pool = pacing->source->client->pool;
    const uint64_t held = *pacing->source->held_bytes;
    return held + (starts_early(pacing) ? thawlib_pool_overhead(pool) : thawlib_pool_gaps(pool, pacing->room_size));
}

bool thawlib_pacing_can_afford(const struct pacing *pacing, uint64_t size)
{
    const struct budget *budget = pacing->source->client->has_gpu ? &gpu_budget : &cpu_budget;
    return memory_taken(pacing) + size <= budget->total - (pacing->has_caller ? 0 : budget->reserve);
}
