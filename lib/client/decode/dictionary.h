#ifndef THAW_LIB_DICTIONARY_H
#define THAW_LIB_DICTIONARY_H

#include "lib/client/decode/client.h"

struct thaw_dictionary {
    thaw_client *client;
    struct link link;
    uint32_t id;
    size_t users; /* unanswered items, which may have to be sent again */
    bool unloaded;
    size_t size;
    uint8_t bytes[]; /* kept for the next connection, in private memory so that a child process has them too */
};

/* Loads them all on a new connection. May wait. */
int thawlib_dictionaries_restore(thaw_client *client);

/* Once the items that needed them have been sent again. May wait. */
void thawlib_dictionaries_drop_unloaded(thaw_client *client);

void thawlib_dictionary_end_use(thaw_dictionary *dictionary);

void thawlib_dictionaries_destroy(thaw_client *client);

#endif
