/* Decodes all of a source into one place. */
#ifndef THAW_LIB_FILE_H
#define THAW_LIB_FILE_H

#include "lib/client/decode/reader.h"

/* Output of any size, in one piece. */
struct whole {
    struct block *block; /* of a GPU's pool: a buffer that is handed out */
    uint8_t *mapping;    /* on the host: private pages, for munmap(2); NULL if there are none */
    size_t size, mapped_size;
    struct thaw_report report;
};

/* Into memory on the pool's device, which grows up to limit bytes. May wait. */
int thawlib_decode_whole(struct pool *pool, const struct thaw_source *source, const struct thaw_params *params,
                         uint64_t limit, struct whole *whole);

/* The rest of what a reader gives, into the mapping of a whole that is all zero, even if it fails. May wait. */
int thawlib_gather_on_host(thaw_client *client, thaw_reader *reader, uint64_t limit, struct whole *whole);

#endif
