#include "lib/cli/thaw/list.h"

#include "lib/base/bytes.h"
#include "lib/cli/arguments.h"
#include "lib/cli/thaw/frames.h"
#include "lib/cli/thaw/gzip_label.h"
#include "lib/cli/thaw/names.h"
#include "lib/framing/gzip_headers.h"

#include <inttypes.h>
#include <unistd.h>

#define NO_CHECK "None"

enum {
    LZ4_FLAGS_AT = 4,
    LZ4_CHECKSUM_FLAGS = 1 << 2 | 1 << 4,
    LZ4_FRAME_FIRST_BYTE = 0x04
};

struct summary {
    enum thaw_format format;
    uint64_t frames, skips; /* the frames include those that are skipped */
    uint64_t compressed, decoded, window;
    bool size_unknown;
    const char *check;
    uint32_t dictionary_id, checksum; /* those of the last frame */
};

static void add_frame(struct summary *summary, const struct frame_facts *facts, const uint8_t *end)
{
    summary->frames++;
    summary->skips += facts->skippable;
    summary->size_unknown |= !facts->has_content_size || facts->content_size > UINT64_MAX - summary->decoded;
    summary->decoded += facts->has_content_size ? facts->content_size : 0;
    if (facts->skippable)
        return;
    summary->format = facts->format;
    summary->window = facts->window;
    summary->dictionary_id = facts->dictionary_id;
    if (facts->has_checksum) {
        summary->check = facts->format == THAW_FORMAT_ZSTD ? "XXH64" : "XXH3";
        summary->checksum = (uint32_t)read_le(end - sizeof(uint32_t), sizeof(uint32_t));
    }
}

/* On THAW_E_UNKNOWN_FORMAT, head is what stands where a frame should. */
static int walk(struct mapped_file file, struct summary *summary, struct head *head, uint64_t *detail)
{
    struct frame_facts facts;
    for (uint64_t at = 0; at < file.size; at += facts.size) {
        *head = head_of(file.bytes + at, file.size - at);
        enum thaw_status status = read_frame_facts(file, at, &facts);
        *detail = status == THAW_E_VERSION ? facts.version : 0;
        if (status != THAW_OK)
            return (int)status;
        add_frame(summary, &facts, file.bytes + at + facts.size);
    }
    return THAW_OK;
}

static const char *check_of(enum thaw_format format, const struct head *head)
{
    switch (format) {
    case THAW_FORMAT_GZIP:
    case THAW_FORMAT_ZIP:
        return "CRC32";
    case THAW_FORMAT_SNAPPY_FRAMED:
        return "CRC32C";
    case THAW_FORMAT_LZ4_JAVA:
        return "XXH32";
    case THAW_FORMAT_ZLIB:
        return "Adler";
    case THAW_FORMAT_LZ4:
        return head->bytes[0] == LZ4_FRAME_FIRST_BYTE && head->bytes[LZ4_FLAGS_AT] & LZ4_CHECKSUM_FLAGS ? "XXH32"
                                                                                                        : NO_CHECK;
    default:
        return NO_CHECK;
    }
}

static bool summarise_by_decoding(struct decoder *decoder, struct input *input, enum thaw_format format,
                                  const struct head *head, struct summary *summary)
{
    struct outcome outcome;
    if (!decoder_connect(decoder))
        return false;
    if (!decode_input(decoder, input, NULL, &outcome))
        return complain("%s: %s", input->name, outcome.cause);
    *summary = (struct summary){ .format = format,
                                 .frames = outcome.report.frames + summary->skips,
                                 .skips = summary->skips,
                                 .compressed = outcome.report.consumed,
                                 .decoded = outcome.report.position,
                                 .check = check_of(format, head) };
    return true;
}

static bool summarise(struct decoder *decoder, struct input *input, struct summary *summary)
{
    if (!S_ISREG(input->status.st_mode))
        return complain("%s: only regular files can be listed", input->name);
    *summary = (struct summary){ .format = THAW_FORMAT_ZSTD, .compressed = input->status.st_size, .check = NO_CHECK };
    if (summary->compressed == 0) { /* which is a whole file in Hadoop's formats */
        summary->format = format_by_suffix(input->name, (const uint8_t *)"", 0);
        return summary->format != THAW_FORMAT_AUTO || complain("%s: %s", input->name, thaw_strerror(THAW_E_TRUNCATED));
    }
    struct mapped_file file;
    int error = map_file(input->fd, summary->compressed, &file);
    if (error)
        return complain("%s: %s", input->name, strerror(error));
    struct head head = { 0 };
    uint64_t detail = 0;
    const enum thaw_format named = format_by_suffix(input->name, file.bytes, file.size);
    int status = walk(file, summary, &head, &detail);
    unmap_file(file);
    if (status == THAW_OK)
        return true;

    struct identity identity = identity_of(&head);
    enum thaw_format given = decoder->options->params.format,
                     format = given != THAW_FORMAT_AUTO ? given : identity.format;
    format = format != THAW_FORMAT_AUTO ? format : named;
    if (status == THAW_E_UNKNOWN_FORMAT && format != THAW_FORMAT_AUTO)
        return summarise_by_decoding(decoder, input, format, &head, summary);
    char cause[CAUSE_SIZE];
    status = status == THAW_E_UNKNOWN_FORMAT && summary->frames > 0 ? THAW_E_TRAILING_DATA : status;
    return complain("%s: %s%s", input->name, thaw_strerror_detail(status, detail, cause, sizeof cause),
                    identity.remark);
}

static double ratio_of(const struct summary *summary)
{
    return summary->compressed ? (double)summary->decoded / (double)summary->compressed : 0;
}

static void print_row(const struct summary *summary, const char *name)
{
    struct readable_size in = readable_size(summary->compressed), out = readable_size(summary->decoded);
    printf("%6" PRIu64 "  %5" PRIu64 "  %6.*f%4s  ", summary->frames, summary->skips, in.decimals, in.value, in.unit);
    if (summary->size_unknown)
        printf("%21s", "");
    else
        printf("%8.*f%4s  %5.3f  ", out.decimals, out.value, out.unit, ratio_of(summary));
    printf("%5s  ", summary->check);
    print_escaped(stdout, name);
    putchar('\n');
}

static void print_size(const char *label, uint64_t size)
{
    struct readable_size readable = readable_size(size);
    printf("%s Size: %.*f %s (%" PRIu64 " B)\n", label, readable.decimals, readable.value, readable.unit, size);
}

static void print_details(const struct summary *summary, const char *name)
{
    bool is_zstd = summary->format == THAW_FORMAT_ZSTD;
    print_escaped(stdout, name);
    printf(" \n# %s Frames: %" PRIu64 "\n", is_zstd ? "Zstandard" : format_name(summary->format),
           summary->frames - summary->skips);
    if (summary->skips)
        printf("# Skippable Frames: %" PRIu64 "\n", summary->skips);
    if (is_zstd) {
        printf("DictID: %" PRIu32 "\n", summary->dictionary_id);
        print_size("Window", summary->window);
    }
    print_size("Compressed", summary->compressed);
    if (!summary->size_unknown) {
        print_size("Decompressed", summary->decoded);
        printf("Ratio: %.4f\n", ratio_of(summary));
    }
    printf("Check: %s", summary->check);
    if (is_zstd && summary->frames - summary->skips == 1 && strcmp(summary->check, NO_CHECK) != 0)
        printf(" %08" PRIx32, summary->checksum);
    fputs("\n\n", stdout);
}

static void add_to_total(struct summary *total, const struct summary *file)
{
    bool shares_check = strcmp(file->check, NO_CHECK) != 0 && (!total->check || strcmp(total->check, file->check) == 0);
    total->check = shares_check ? file->check : "";
    total->frames += file->frames;
    total->skips += file->skips;
    total->compressed += file->compressed;
    total->size_unknown |= file->size_unknown || file->decoded > UINT64_MAX - total->decoded;
    total->decoded += file->decoded;
}

static bool list_file(struct decoder *decoder, const char *path, struct summary *total)
{
    struct input input;
    if (is_standard_stream(path))
        return complain("standard input cannot be listed; name a file");
    if (!open_input(decoder->options, path, &input))
        return false;
    struct summary summary = { .check = NO_CHECK };
    bool listed = summarise(decoder, &input, &summary);
    close_input(&input);
    if (!listed)
        return false;
    (decoder->options->verbose ? print_details : print_row)(&summary, path);
    add_to_total(total, &summary);
    return true;
}

/* gzip's ratio leaves out the header and the trailer. */
static uint64_t gzip_overhead(const struct input *input)
{
    struct gzip_label label;
    read_gzip_label(input, &label);
    return label.end + GZIP_TRAILER_BYTES;
}

static void print_gzip_row(const struct summary *summary, uint64_t overhead, const char *name)
{
    const double saved = (double)summary->decoded - (double)summary->compressed + (double)overhead;
    printf("%19" PRIu64 " %19" PRIu64 " %5.1f%% ", summary->compressed, summary->decoded,
           summary->decoded > 0 ? 100 * saved / (double)summary->decoded : 0);
    print_escaped(stdout, name);
    putchar('\n');
}

static bool list_as_gzip(struct decoder *decoder, const struct inputs *inputs)
{
    const struct options *options = decoder->options;
    struct summary total = { 0 };
    size_t listed = 0;
    uint64_t overhead = 0;
    bool succeeded = true;
    for (size_t i = 0; i < inputs->count; i++) {
        struct input input;
        struct summary summary = { .check = NO_CHECK };
        char path[PATH_MAX];
        const bool is_open = open_input(options, inputs->names[i], &input);
        const bool is_decoded =
            is_open && input.fd >= 0 && summarise_by_decoding(decoder, &input, THAW_FORMAT_GZIP, &input.head, &summary);
        succeeded &= is_decoded || (is_open && input.fd < 0);
        if (is_decoded) {
            if (listed++ == 0 && !options->quiet)
                printf("%19s %19s  ratio uncompressed_name\n", "compressed", "uncompressed");
            overhead = gzip_overhead(&input);
            const bool is_named = has_known_suffix(options, input.name) && name_output(options, &input, path);
            print_gzip_row(&summary, overhead, is_named ? path : input.fd == STDIN_FILENO ? "stdout" : input.name);
            add_to_total(&total, &summary);
        }
        close_input(&input);
    }
    if (listed > 1 && !options->quiet)
        print_gzip_row(&total, overhead, "(totals)");
    return succeeded;
}

bool list_files(struct decoder *decoder, const struct inputs *inputs)
{
    if (decoder->options->tool->lists_as_gzip)
        return list_as_gzip(decoder, inputs);
    bool as_table = !decoder->options->verbose;
    if (as_table)
        puts("Frames  Skips  Compressed  Uncompressed  Ratio  Check  Filename");
    struct summary total = { 0 };
    size_t listed = 0;
    for (size_t i = 0; i < inputs->count; i++)
        listed += list_file(decoder, inputs->names[i], &total);
    if (as_table && inputs->count > 1 && listed > 0) {
        char name[32];
        snprintf(name, sizeof name, "%zu files", listed);
        puts("----------------------------------------------------------------- ");
        print_row(&total, name);
    }
    return listed == inputs->count;
}
