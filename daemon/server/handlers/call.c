#include "daemon/server/handlers/call.h"

#include <inttypes.h>

bool check_reserved(const struct call *call, uint32_t reserved)
{
    if (reserved != 0)
        refuse(call->connection, call->tag, THAW_E_UNSUPPORTED, "a reserved field or unknown flag is not zero");
    return reserved == 0;
}

bool check_new_id(const struct call *call, const struct table *table, uint32_t id, const char *noun)
{
    if (id == 0)
        refuse(call->connection, call->tag, THAW_E_INVALID, "a %s's id cannot be 0", noun);
    else if (thawlib_table_get(table, id))
        refuse(call->connection, call->tag, THAW_E_ID_IN_USE, "%s %" PRIu32 " exists already", noun, id);
    else
        return true;
    return false;
}

bool check_limit(const struct call *call, uint64_t used, uint64_t more, uint64_t limit, const char *key)
{
    if (used <= limit && more <= limit - used)
        return true;
    call->connection->server->counts.limit_refusals++;
    refuse(call->connection, call->tag, THAW_E_LIMIT, "%s is %" PRIu64 ": %" PRIu64 " in use and %" PRIu64 " asked for",
           key, limit, used, more);
    return false;
}

bool check_quota(const struct call *call, enum quota quota, uint64_t more)
{
    const struct excess excess = quota_excess(call->connection->user, quota, more);
    return !excess.key || check_limit(call, excess.used, more, excess.limit, excess.key);
}

void *find_by_id(const struct call *call, const struct table *table, uint32_t id, const char *noun)
{
    void *found = thawlib_table_get(table, id);
    if (!found)
        refuse(call->connection, call->tag, THAW_E_UNKNOWN_ID, "there is no %s %" PRIu32, noun, id);
    return found;
}
