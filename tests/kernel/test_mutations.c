/* Damaged frames, against libzstd. THAW_TEST_MUTATIONS is their number on each path, and THAW_TEST_SEED the first. */
#include "tests/support/check.h"
#include "tests/support/service_rig.h"

#include <zstd.h>

#define ROOM (24 * KIB)

enum {
    DEFAULT_MUTATIONS = 6000,
    FRAMES_PER_REQUEST = 3000,
    ORIGINALS = 61,
    INTACT_EVERY = 16
};

struct campaign {
    struct sample originals[ORIGINALS], trained;
    struct memory dictionary;
    ZSTD_DDict *prepared;
    ZSTD_DCtx *context;
    uint64_t both_accept, both_refuse, only_thaw_accepts, only_libzstd_accepts;
};

static uint64_t number_from(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 0) : otherwise;
}

static bool has_dictionary(uint64_t seed)
{
    return seed % ORIGINALS % 5 == 0;
}

/* Few have a checksum or a content size, which would catch most damage before the bytes could be compared. */
static struct sample make_original(const struct campaign *campaign, unsigned index)
{
    if (index % 5 == 1) {
        struct built_frame frame =
            frame_at_random((struct frame_header){ .window_log = index % 2 ? 30 : 20 }, 3, 8, index);
        free(frame.plain.data);
        assert_in_range(frame.plain.size, 0, ROOM);
        return frame.bytes;
    }
    struct sample plain = sample_make(index % 2 ? SAMPLE_TEXT : (enum sample_kind)(index / 2 % SAMPLE_KINDS),
                                      100 + 2 * index * index, index);
    struct sample_format format = { .level = 1 + (int)index % 19,
                                    .checksum = index % 7 == 0,
                                    .no_content_size = index % 4,
                                    .flush_every = index % 3 ? 0 : 700,
                                    .dictionary = has_dictionary(index) ? &campaign->trained : NULL };
    struct sample frame = sample_compress(plain, format);
    free(plain.data);
    return frame;
}

static void damage(struct sample *frame, uint64_t *random)
{
    size_t reach = sample_random(random) % 3 ? frame->size : min_u64(frame->size, 64);
    size_t at = sample_random(random) % reach, from = sample_random(random) % frame->size;
    uint32_t kind = sample_random(random) % 16, value = sample_random(random);
    if (kind < 8)
        frame->data[at] ^= 1 << kind;
    else if (kind < 12)
        frame->data[at] = (uint8_t)value;
    else if (kind < 14)
        frame->data[at] = kind % 2 ? 0xFF : 0;
    else if (kind < 15)
        memmove(frame->data + at, frame->data + from, min_u64(value % 32, frame->size - max_u64(at, from)));
    else
        frame->size = at + 1;
}

static void add_mutant(struct campaign *campaign, struct order *order, uint64_t seed)
{
    struct sample original = campaign->originals[seed % ORIGINALS], mutant = { 0 };
    uint64_t random = seed;
    sample_append(&mutant, original.data, original.size);
    for (uint32_t times = seed % INTACT_EVERY ? 1 + sample_random(&random) % 5 / 2 : 0; times > 0; times--)
        damage(&mutant, &random);
    order_add(order, mutant, ROOM)->dictionary = has_dictionary(seed) ? &campaign->dictionary : NULL;
    free(mutant.data);
}

/* They need not refuse the same frames: above all, libzstd lets most Huffman streams end in the wrong place. */
static void compare(struct campaign *campaign, const struct job *job, uint64_t seed)
{
    static uint8_t expected[ROOM];
    size_t size = ZSTD_decompress_usingDDict(campaign->context, expected, ROOM, job->input, job->input_size,
                                             job->dictionary ? campaign->prepared : NULL);
    bool accepted = job->status == THAW_OK, reference_accepted = !ZSTD_isError(size);
    if (!accepted && job->status != THAW_E_NO_ROOM && job->status < THAW_E_CORRUPT)
        fail_msg("seed %llu: status %d does not blame the input", (unsigned long long)seed, job->status);
    if (seed % INTACT_EVERY == 0)
        assert_true(accepted && reference_accepted);
    if (accepted && reference_accepted)
        assert_decoded(job, (struct sample){ expected, size }, seed);
    campaign->both_accept += accepted && reference_accepted;
    campaign->both_refuse += !accepted && !reference_accepted;
    campaign->only_thaw_accepts += accepted && !reference_accepted;
    campaign->only_libzstd_accepts += !accepted && reference_accepted;
    if (accepted && !reference_accepted)
        print_message("seed %llu: only libzstd refuses it: %s\n", (unsigned long long)seed, ZSTD_getErrorName(size));
}

static void run_campaign(struct campaign *campaign, enum execution_path path)
{
    struct service_settings settings = { .execution = path };
    struct service *service = service_for_test(&settings);
    uint64_t count = number_from("THAW_TEST_MUTATIONS", DEFAULT_MUTATIONS), first = number_from("THAW_TEST_SEED", 0);
    campaign->both_accept = campaign->both_refuse = campaign->only_thaw_accepts = campaign->only_libzstd_accepts = 0;
    for (uint64_t seed = first; seed < first + count; seed += FRAMES_PER_REQUEST) {
        struct order order = { 0 };
        for (uint64_t i = 0; i < min_u64(FRAMES_PER_REQUEST, first + count - seed); i++)
            add_mutant(campaign, &order, seed + i);
        order_run(&order, service);
        for (uint32_t i = 0; i < order.jobs.count; i++)
            compare(campaign, &order.jobs.at[i], seed + i);
        order_free(&order);
    }
    memory_release_attachments(&campaign->dictionary);
    assert_true(service_stop(service));
    print_message("both accept %llu, both refuse %llu, only thaw accepts %llu, only libzstd accepts %llu\n",
                  (unsigned long long)campaign->both_accept, (unsigned long long)campaign->both_refuse,
                  (unsigned long long)campaign->only_thaw_accepts, (unsigned long long)campaign->only_libzstd_accepts);
    if (count >= DEFAULT_MUTATIONS) {
        assert_in_range(campaign->both_accept, 2 * count / INTACT_EVERY, count);
        assert_in_range(campaign->both_refuse, count / 4, count);
    }
}

static void mutants_when_walked(void **state)
{
    run_campaign(*state, EXECUTION_WALK);
}

static void mutants_when_chased(void **state)
{
    run_campaign(*state, EXECUTION_CHASE);
}

static int prepare(void **state)
{
    struct campaign *campaign = *state = zeroed(1, sizeof *campaign);
    campaign->trained = sample_dictionary(4 * KIB, 1);
    campaign->dictionary.base = campaign->trained.data;
    campaign->dictionary.size = campaign->trained.size;
    campaign->prepared = ZSTD_createDDict(campaign->trained.data, campaign->trained.size);
    campaign->context = ZSTD_createDCtx();
    for (unsigned i = 0; i < ORIGINALS; i++)
        campaign->originals[i] = make_original(campaign, i);
    return campaign->prepared && campaign->context ? 0 : -1;
}

static int clean_up(void **state)
{
    struct campaign *campaign = *state;
    for (unsigned i = 0; i < ORIGINALS; i++)
        free(campaign->originals[i].data);
    ZSTD_freeDCtx(campaign->context);
    ZSTD_freeDDict(campaign->prepared);
    free(campaign->trained.data);
    free(campaign);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(mutants_when_walked), cmocka_unit_test(mutants_when_chased) };
    return cmocka_run_group_tests(tests, prepare, clean_up);
}
