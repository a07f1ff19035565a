/* Dictionaries, and the parameters that name them. */
#ifndef THAW_LIB_DICTIONARY_H
#define THAW_LIB_DICTIONARY_H

#include "lib/client/link/state.h"

struct thaw_dictionary {
    thaw_client *client;
    struct link link;
    uint32_t id;
    size_t users; /* unanswered items and open readers, which may need it on the next connection */
    bool unloaded;
    size_t size;
    uint8_t bytes[]; /* kept for the next connection, in private memory so that a child process has them too */
};

/* Loads them all on a new connection. May wait. */
int thawlib_dictionaries_restore(thaw_client *client);

/* For the connector, which does not want any to go while it walks them. */
void thawlib_dictionaries_drop_unloaded(thaw_client *client);

/* params may be NULL. Needs no lock. */
int thawlib_read_params(const thaw_client *client, const struct thaw_params *params, struct thaw_wire_params *wire);

void thawlib_dictionary_end_use(thaw_dictionary *dictionary);

void thawlib_dictionaries_destroy(thaw_client *client);

#endif
