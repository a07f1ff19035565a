/* A .warc.zst begins with its own dictionary, which a stream that starts further on never sees. */
#ifndef THAW_LIB_CARRIED_H
#define THAW_LIB_CARRIED_H

#include "lib/client/decode/source.h"

/* Loads the dictionary that a source which can seek begins with. NULL if it has none, or that fails. It is unloaded at
 * thawlib_dictionary_end_use. May wait. */
thaw_dictionary *thawlib_load_carried_dictionary(struct source *source);

#endif
