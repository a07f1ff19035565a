/* Fresh shared memory. In small pages it costs more than the decoding that fills it, so it is made in huge ones where
 * the kernel has them at hand. */
#ifndef THAW_LIB_PAGES_H
#define THAW_LIB_PAGES_H

#include "lib/base/huge_pages.h"
#include "lib/client/link/state.h"

struct pages {
    int fd; /* -1: none */
    uint8_t *data;
    size_t size;
};

/* Gives the pages, of which only the size is set, a sealed and fully allocated memfd, and maps it. Free them even if
 * it fails. May wait. */
int thawlib_pages_make(thaw_client *client, struct pages *pages);
void thawlib_pages_free(struct pages *pages);

/* For private memory that is about to be written for the first time. */
void thawlib_prefer_huge_pages(void *data, size_t size);

/* Refuses more than the machine has: the kernel would grant it, and then kill a process. */
int thawlib_check_memory(uint64_t size);

#endif
