/* Bytes that items refer to: a client's region, a message's inline input, or a dictionary. */
#ifndef THAW_MEMORY_H
#define THAW_MEMORY_H

#include <stdbool.h>
#include <stdint.h>

/* What an engine has derived from the bytes and keeps for as long as they last: a pin, a parsed dictionary. */
struct attachment {
    const void *key;
    struct attachment *next;
    void (*release)(struct attachment *attachment);
};

/* Device memory that a client has exported. */
struct exported_memory {
    int fd;
    bool is_dma_buf; /* else it is opaque */
    uint8_t uuid[16];
};

/* Zero it, then set the first three fields. */
struct memory {
    uint8_t *base;
    uint64_t size;
    bool pinnable;         /* page-aligned and lasting, as regions are */
    struct import *import; /* if it is device memory; `base` is then only an address, which cannot be accessed */
    struct attachment *_Atomic attachments;
};

typedef struct attachment *attachment_maker(const struct memory *memory, void *context);

/* The attachment under this key, made on first use. NULL if making it fails. Any thread. */
struct attachment *memory_attachment(struct memory *memory, const void *key, attachment_maker *make, void *context);

/* The owner calls this before the bytes go, once no item refers to them and before the service stops.
 * Unpinning can take tens of milliseconds, so not on the event loop. */
void memory_release_attachments(struct memory *memory);

#endif
