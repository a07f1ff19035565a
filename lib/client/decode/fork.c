#include "lib/client/decode/fork.h"

#include "lib/client/decode/reader.h"
#include "lib/client/decode/submission.h"
#include "lib/client/link/crew.h"
#include "lib/client/link/poll_fd.h"
#include "lib/client/memory/pool.h"

#include <unistd.h>

static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
static int handlers_error;
static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER; /* taken before any client's */
static struct link clients = { &clients, &clients };

static thaw_client *client_at(struct link *link)
{
    return CONTAINER_OF(link, thaw_client, all_clients);
}

/* No thread blocks while it holds a client's lock, so this is quick, and the child sees no half-made change. */
static void lock_all(void)
{
    pthread_mutex_lock(&clients_lock);
    for (struct link *link = clients.next; link != &clients; link = link->next) {
        pthread_mutex_lock(&client_at(link)->lock);
        client_at(link)->forks++;
    }
}

static void unlock_all(void)
{
    for (struct link *link = clients.next; link != &clients; link = link->next)
        pthread_mutex_unlock(&client_at(link)->lock);
    pthread_mutex_unlock(&clients_lock);
}

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* Descriptors go at once: the socket would hide the parent's death from the daemon, and by the child's first call
 * their numbers might mean other files. The rest can wait, since most children never make that call. */
static void enter_child(void)
{
    for (struct link *link = clients.next; link != &clients; link = link->next) {
        thaw_client *client = client_at(link);
        client->forked = true;
        close_fd(&client->connection.socket);
        thawlib_poll_fd_close(client);
        for (size_t i = 0; i < client->regions.count; i++)
            close_fd(&client->regions.by_address[i]->pages.fd);
        thawlib_readers_close_fds(client);
    }
    unlock_all();
}

static void install_handlers(void)
{
    handlers_error = pthread_atfork(lock_all, unlock_all, enter_child);
}

int thawlib_fork_watch(thaw_client *client)
{
    pthread_once(&handlers_once, install_handlers);
    if (handlers_error != 0)
        return FAIL_NO_MEMORY();
    pthread_mutex_lock(&clients_lock);
    list_append(&clients, &client->all_clients);
    pthread_mutex_unlock(&clients_lock);
    return THAW_OK;
}

void thawlib_fork_forget(thaw_client *client)
{
    pthread_mutex_lock(&clients_lock);
    list_remove(&client->all_clients);
    pthread_mutex_unlock(&clients_lock);
}

void thawlib_fork_disown(thaw_client *client)
{
    /* Waiters and calls in flight lie on the stacks of threads that the child does not have. */
    struct connection *connection = &client->connection;
    list_init(&connection->waiters);
    thawlib_table_clear(&connection->pending);
    list_init(&connection->unsent_notices);
    connection->unanswered_notices = 0;
    thawlib_crew_init(client);
    connection->epoch = 0;
    connection->reading = connection->writing = false;
    client->connecting = client->forked = false;
    client->recovery.lost_at = 0;
    client->first_own_tag = client->next_tag;

    for (size_t i = 0; i < client->regions.count; i++)
        client->regions.by_address[i]->inherited = true;
    thawlib_pools_spoil(client);
    thawlib_readers_disown(client);
    thawlib_submissions_disown(client);
}
