/* Circular, doubly linked lists whose links lie inside their members. */
#ifndef THAW_LIB_LIST_H
#define THAW_LIB_LIST_H

#include "lib/base/bytes.h"

#include <stdbool.h>

struct link {
    struct link *previous, *next;
};

/* Walks the members, of which the present one may be removed. */
/* NOLINTBEGIN(bugprone-macro-parentheses): its arguments are a type and names */
#define EACH_IN_LIST(type, each, list, member)                                                                         \
    for (type *each = CONTAINER_OF((list)->next, type, member), *each##_after;                                         \
         &each->member != (list) && (each##_after = CONTAINER_OF(each->member.next, type, member), true);              \
         each = each##_after)

/* NOLINTEND(bugprone-macro-parentheses) */

static inline void list_init(struct link *list)
{
    list->previous = list->next = list;
}

static inline bool list_is_empty(const struct link *list)
{
    return list->next == list;
}

static inline void list_insert_after(struct link *place, struct link *link)
{
    *link = (struct link){ .previous = place, .next = place->next };
    place->next->previous = link;
    place->next = link;
}

static inline void list_append(struct link *list, struct link *link)
{
    list_insert_after(list->previous, link);
}

/* Removing a link twice is harmless. */
static inline void list_remove(struct link *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

#endif
