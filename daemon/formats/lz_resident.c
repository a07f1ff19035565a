#include "daemon/formats/lz_resident.h"

#include "lib/base/bytes.h"

#include <string.h>

static bool reserve_pages(struct lz_tables *tables, struct budget *budget, uint64_t bytes, uint32_t *first)
{
    budget->used.memory += lz_pages_for(bytes) * sizeof(uint32_t);
    return lz_reserve_pages(tables, lz_pages_for(bytes), first);
}

bool lz_adopt_dictionary(struct lz_tables *tables, struct budget *budget, struct lz_frame *frame,
                         const struct memory *dictionary, uint32_t content_at)
{
    if (tables->dictionary != dictionary) {
        struct lz_resident *content = &tables->dictionary_content;
        tables->dictionary = NULL;
        content->size = (uint32_t)dictionary->size - content_at;
        if (!reserve_pages(tables, budget, content->size, &content->first_page))
            return false;
        tables->dictionary = dictionary;
    }
    frame->dictionary = tables->dictionary_content;
    return true;
}

bool lz_reserve_history(struct lz_tables *tables, struct budget *budget, struct lz_frame *frame, uint64_t bound)
{
    return reserve_pages(tables, budget, min_u64(frame->window, bound), &frame->history.first_page);
}

bool lz_resume_dictionary(struct lz_tables *tables, const struct lz_frame *frame, struct memory *dictionary,
                          uint32_t content_at, struct residency *residency)
{
    struct lz_resident content = frame->dictionary;
    if (content.size == 0 ||
        (tables->resumed_dictionary == dictionary && tables->resumed_first_page == content.first_page))
        return true;
    const uint32_t *pages = residency->dictionary(residency, dictionary, content_at);
    if (!pages)
        return false;
    memcpy(tables->pages.at + content.first_page, pages, lz_pages_for(content.size) * sizeof *pages);
    tables->resumed_dictionary = dictionary;
    tables->resumed_first_page = content.first_page;
    return true;
}

bool lz_resume_history(struct lz_tables *tables, struct lz_frame *frame, uint64_t position, uint32_t bound,
                       struct carry *carry, struct residency *residency)
{
    lz_set_history(frame, position);
    uint32_t count = lz_pages_for(min_u64(frame->window, position + (frame->kept ? bound : 0)));
    if (count == 0)
        return true;
    const uint32_t *pages = residency->history(residency, carry, count);
    if (pages)
        memcpy(tables->pages.at + frame->history.first_page, pages, count * sizeof *pages);
    return pages;
}
