#include "lib/cli/thaw/resume.h"

#include "lib/cli/thaw/channel.h"
#include "lib/cli/thaw/frames.h"

#include <inttypes.h>
#include <unistd.h>

enum {
    MOST_LOSSES_WITHOUT_OUTPUT = 8
};

void resume_prepare(struct resumption *resumption, const struct input *input)
{
    bool seekable = S_ISREG(input->status.st_mode) || S_ISBLK(input->status.st_mode);
    resumption->origin = seekable ? lseek(input->fd, 0, SEEK_CUR) : -1;
}

static bool is_loss(int status)
{
    return status == THAW_E_DISCONNECTED || status == THAW_E_SHUTDOWN || status == THAW_E_DEVICE;
}

/* A second loss in the very feed that would have given new output is taken to be this input's doing. */
static bool is_hopeless(struct resumption *resumption, const struct feeder *feeder)
{
    if (resumption->sent_at_loss != feeder->sent)
        *resumption = (struct resumption){ .origin = resumption->origin, .sent_at_loss = feeder->sent };
    bool same_place = feeder->sent - feeder->outcome->produced < channel_capacity(feeder->decoder->decoded);
    return ++resumption->losses_here >= (same_place ? 2 : MOST_LOSSES_WITHOUT_OUTPUT);
}

/* A feed seldom ends between frames, but the headers of those that have ended since may tell where they did. */
static struct mark last_frame_start(const struct feeder *feeder, const struct input *input, off_t origin)
{
    struct mark mark = feeder->mark;
    struct mapped_file file;
    if (input->status.st_size <= origin || map_file(input->fd, input->status.st_size, &file) != 0)
        return mark;
    struct frame_facts facts;
    while (mark.frames < feeder->outcome->frames && origin + mark.consumed < file.size &&
           read_frame_facts(file, origin + mark.consumed, &facts) == THAW_OK && facts.has_content_size &&
           origin + mark.consumed + facts.size < file.size && facts.content_size <= feeder->sent - mark.produced)
        mark = (struct mark){ mark.consumed + facts.size, mark.produced + facts.content_size,
                              mark.frames + !facts.skippable };
    unmap_file(file);
    return mark;
}

static bool give_up(const struct feeder *feeder, const char *cause, const char *remark)
{
    struct outcome *outcome = feeder->outcome;
    char earlier[CAUSE_SIZE / 2];
    snprintf(earlier, sizeof earlier, "%s", cause);
    snprintf(outcome->cause, CAUSE_SIZE, "%s, at input offset %" PRIu64 " and output offset %" PRIu64 "%s", earlier,
             feeder->reached, feeder->sent, remark);
    return false;
}

bool resume(struct resumption *resumption, struct feeder *feeder, const struct input *input)
{
    struct outcome *outcome = feeder->outcome;
    if (outcome->status == THAW_E_NO_DAEMON && resumption->losses_here > 0)
        return give_up(feeder, thaw_strerror(THAW_E_DISCONNECTED), "; no daemon came back");
    if (!is_loss(outcome->status) || outcome->write_error)
        return false;
    if (resumption->origin < 0)
        return give_up(feeder, outcome->cause, "; a pipe cannot be read again");
    if (is_hopeless(resumption, feeder))
        return give_up(feeder, outcome->status == THAW_E_DEVICE ? outcome->cause : thaw_strerror(THAW_E_CRASHED), "");

    struct mark mark = last_frame_start(feeder, input, resumption->origin);
    if (lseek(input->fd, resumption->origin + (off_t)mark.consumed, SEEK_SET) < 0)
        return give_up(feeder, outcome->cause, "; the input cannot be read again");
    *outcome = (struct outcome){
        .consumed = mark.consumed, .produced = mark.produced, .frames = mark.frames, .engines = outcome->engines
    };
    return true;
}
