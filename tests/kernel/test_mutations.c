/* Damaged frames among good ones, against each format's reference decoder. In the environment, THAW_TEST_MUTATIONS is
 * the number of frames for each format and path, THAW_TEST_SEED the first seed, and THAW_TEST_FORMAT one format. */
#include "lib/base/status_text.h"
#include "tests/support/check.h"
#include "tests/support/deflate_streams.h"
#include "tests/support/device_rig.h"
#include "tests/support/mutants.h"
#include "tests/support/service_rig.h"

#include <zstd.h>

enum {
    STRICT_LIBZSTD = 10507, /* older ones accept some corrupt sequences that it refuses */
    DEFAULT_MUTATIONS = 3000,
    FRAMES_PER_REQUEST = 3000,
    ORIGINALS = 61,
    INTACT_EVERY = 16,
    TINY_SECTION = 256,
    STATUSES = 200
};

struct campaign {
    const struct subject *subject;
    struct sample originals[ORIGINALS], trained;
    struct memory dictionary;
    uint64_t both_accept, both_refuse, unexplained, only_reference_accepts[STATUSES];
};

static const struct sample *dictionary_of(const struct campaign *campaign, uint64_t seed)
{
    return campaign->subject->takes_dictionaries && seed % ORIGINALS % 5 == 0 ? &campaign->trained : NULL;
}

static void add_mutant(struct campaign *campaign, struct order *order, uint64_t seed)
{
    struct sample original = campaign->originals[seed % ORIGINALS], mutant = { 0 };
    sample_append(&mutant, original.data, original.size);
    if (seed % INTACT_EVERY)
        mutate(&mutant, seed);
    struct item *item = order_add(order, mutant, MUTANT_ROOM);
    item->format = (uint8_t)campaign->subject->format;
    item->dictionary = dictionary_of(campaign, seed) ? &campaign->dictionary : NULL;
    free(mutant.data);
}

static bool is_allowed(const struct subject *subject, enum thaw_status refusal)
{
    const enum thaw_status *status = subject->stricter;
    if (subject->format == THAW_FORMAT_ZSTD && refusal == THAW_E_SEQUENCES)
        return ZSTD_versionNumber() < STRICT_LIBZSTD;
    while (*status && *status != refusal)
        status++;
    return *status;
}

static void compare(struct campaign *campaign, const struct item *item, uint64_t seed)
{
    static uint8_t bytes[MUTANT_ROOM];
    const struct subject *subject = campaign->subject;
    struct sample input = { (uint8_t *)item->input, item->input_size }, expected = { bytes, sizeof bytes };
    bool accepted = item->status == THAW_OK;
    bool reference_accepted = subject->reference(subject->format, input, dictionary_of(campaign, seed), &expected);
    if (!accepted && item->status != THAW_E_NO_ROOM && item->status < THAW_E_CORRUPT)
        fail_msg("seed %llu: status %d does not blame the input", (unsigned long long)seed, item->status);
    if (seed % INTACT_EVERY == 0 && !(accepted && reference_accepted))
        fail_msg("seed %llu: an intact frame got status %d", (unsigned long long)seed, item->status);
    if (accepted && reference_accepted)
        assert_decoded(item, expected, seed);
    campaign->both_accept += accepted && reference_accepted;
    campaign->both_refuse += !accepted && !reference_accepted;
    campaign->only_reference_accepts[item->status] += !accepted && reference_accepted;
    if (accepted != reference_accepted && !is_allowed(subject, item->status) && ++campaign->unexplained <= 10)
        print_message("seed %llu: only the reference %s it; thaw says: %s\n", (unsigned long long)seed,
                      accepted ? "refuses" : "accepts", thawlib_status_text(item->status));
}

static void report(const struct campaign *campaign, uint64_t count)
{
    print_message("%s: of %llu, both accept %llu and both refuse %llu\n", campaign->subject->name,
                  (unsigned long long)count, (unsigned long long)campaign->both_accept,
                  (unsigned long long)campaign->both_refuse);
    for (int status = 0; status < STATUSES; status++)
        if (campaign->only_reference_accepts[status])
            print_message("  only the reference accepts %llu with %s\n",
                          (unsigned long long)campaign->only_reference_accepts[status], thawlib_status_text(status));
}

/* Returns how many differences the manual does not explain. */
static uint64_t run_campaign(struct service *service, const struct subject *subject)
{
    struct campaign campaign = { .subject = subject, .trained = sample_dictionary(4 * KIB, 1) };
    uint64_t count = number_from("THAW_TEST_MUTATIONS", DEFAULT_MUTATIONS), first = number_from("THAW_TEST_SEED", 0);
    campaign.dictionary = (struct memory){ .base = campaign.trained.data, .size = campaign.trained.size };
    for (unsigned i = 0; i < ORIGINALS; i++)
        campaign.originals[i] = subject->original(subject, i, dictionary_of(&campaign, i));
    for (uint64_t seed = first; seed < first + count; seed += FRAMES_PER_REQUEST) {
        struct order order = { 0 };
        for (uint64_t i = 0; i < min_u64(FRAMES_PER_REQUEST, first + count - seed); i++)
            add_mutant(&campaign, &order, seed + i);
        order_run(&order, service);
        for (uint32_t i = 0; i < order.items.count; i++)
            compare(&campaign, &order.items.at[i], seed + i);
        order_free(&order);
    }
    memory_release_attachments(&campaign.dictionary);
    for (unsigned i = 0; i < ORIGINALS; i++)
        free(campaign.originals[i].data);
    free(campaign.trained.data);
    report(&campaign, count);
    if (count >= DEFAULT_MUTATIONS) {
        assert_in_range(campaign.both_accept, count / INTACT_EVERY, count);
        assert_in_range(campaign.both_refuse, count / 8, count);
    }
    return campaign.unexplained;
}

static void run_campaigns(enum execution_path path, uint32_t section_size)
{
    static struct service_settings settings;
    const char *only = getenv("THAW_TEST_FORMAT");
    uint64_t unexplained = 0, campaigns = 0;
    settings = (struct service_settings){ .execution = path, .section_size = section_size };
    struct service *service = service_for_test(&settings);
    for (const struct subject *subject = subjects; subject->name; subject++) {
        if (only && strcmp(only, subject->name) != 0)
            continue;
        if (section_size == 0 || subject->reference == deflate_reference)
            unexplained += run_campaign(service, subject);
        campaigns++;
    }
    assert_int_equal(service_counter(service, "device_failures"), 0);
    assert_true(service_stop(service));
    assert_int_not_equal(campaigns, 0);
    assert_int_equal(unexplained, 0);
}

static void mutants_when_walked(void **state)
{
    (void)state;
    run_campaigns(EXECUTION_WALK, 0);
}

static void mutants_when_chased(void **state)
{
    (void)state;
    run_campaigns(EXECUTION_CHASE, 0);
}

static void deflate_mutants_in_sections(void **state)
{
    (void)state;
    run_campaigns(EXECUTION_AUTO, TINY_SECTION);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(mutants_when_walked), cmocka_unit_test(mutants_when_chased),
                                        cmocka_unit_test(deflate_mutants_in_sections) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
