#include "lib/client/link/poll_fd.h"

#include "lib/base/clock.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

static int watch(const struct poll_fd *poll_fd, int fd)
{
    if (epoll_ctl(poll_fd->epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }) != 0)
        return FAIL_SYSTEM("cannot add to the client's epoll set");
    return THAW_OK;
}

int thawlib_poll_fd_add_socket(thaw_client *client)
{
    if (client->poll_fd.epoll < 0 || client->connection.epoch == 0)
        return THAW_OK;
    return watch(&client->poll_fd, client->connection.socket);
}

void thawlib_poll_fd_remove_socket(thaw_client *client)
{
    if (client->poll_fd.epoll >= 0)
        epoll_ctl(client->poll_fd.epoll, EPOLL_CTL_DEL, client->connection.socket, NULL);
}

static void set_alarm(struct poll_fd *poll_fd, int64_t alarm)
{
    if (poll_fd->alarm != alarm)
        timerfd_settime(poll_fd->timer, TFD_TIMER_ABSTIME, &(struct itimerspec){ .it_value = to_timespec(alarm) },
                        NULL);
    poll_fd->alarm = alarm;
}

void thawlib_poll_fd_update(thaw_client *client)
{
    struct poll_fd *poll_fd = &client->poll_fd;
    if (poll_fd->epoll < 0)
        return;
    set_alarm(poll_fd, awaits_next_daemon(client) ? client->recovery.next_attempt : 0);
    bool ready = !list_is_empty(&client->reapable);
    if (poll_fd->raised == ready)
        return;
    if (ready)
        eventfd_write(poll_fd->event, 1);
    else
        eventfd_read(poll_fd->event, &(eventfd_t){ 0 });
    poll_fd->raised = ready;
}

void thawlib_poll_fd_close(thaw_client *client)
{
    if (client->poll_fd.epoll >= 0)
        close(client->poll_fd.epoll);
    if (client->poll_fd.event >= 0)
        close(client->poll_fd.event);
    if (client->poll_fd.timer >= 0)
        close(client->poll_fd.timer);
    client->poll_fd = (struct poll_fd){ .epoll = -1, .event = -1, .timer = -1 };
}

int thawlib_poll_fd_open(thaw_client *client)
{
    struct poll_fd *poll_fd = &client->poll_fd;
    if (poll_fd->epoll >= 0)
        return THAW_OK;
    poll_fd->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (poll_fd->epoll >= 0)
        poll_fd->event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (poll_fd->event >= 0)
        poll_fd->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    int status = poll_fd->timer >= 0 ? watch(poll_fd, poll_fd->event) : FAIL_SYSTEM("cannot make a descriptor to poll");
    if (status == THAW_OK)
        status = watch(poll_fd, poll_fd->timer);
    if (status == THAW_OK)
        status = thawlib_poll_fd_add_socket(client);
    if (status != THAW_OK)
        thawlib_poll_fd_close(client);
    return status;
}
