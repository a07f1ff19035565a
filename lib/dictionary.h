#ifndef THAW_LIB_DICTIONARY_H
#define THAW_LIB_DICTIONARY_H

#include "lib/client.h"

struct thaw_dictionary {
    thaw_client *client;
    struct link link;
    uint32_t id;
    size_t size;
    uint8_t bytes[]; /* kept for the next connection, in private memory so that a child process has them too */
};

/* Loads them all on a new connection. May wait. */
int thawlib_dictionaries_restore(thaw_client *client);

void thawlib_dictionaries_destroy(thaw_client *client);

#endif
