/* Fuzzes the real server, with the CPU engine behind it, over a socket in a directory of its own.
 *
 * An input is one connection: a row of messages, each a byte of options, 2 bytes of length, and that many bytes. */
#include "daemon/base/options.h"
#include "daemon/route/service.h"
#include "daemon/server/loop/event_loop.h"
#include "lib/base/bytes.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <thaw/protocol.h>
#include <unistd.h>

#define REGION_SIZE (256 * KIB)
#define LONGEST_REPLY (16 * MIB)

enum option {
    DESCRIPTOR = 3,      /* none, a region, an unsealed memfd or a pipe goes with it */
    AS_IT_IS = 1 << 2,   /* its header's size is not corrected */
    PIPELINED = 1 << 3,  /* its reply is not awaited */
    INTO_REGION = 1 << 4 /* it is written to the region's start, and not sent */
};

static struct options options;
static struct event_loop loop;
static char directory[] = "/tmp/thaw-fuzz-XXXXXX";
static struct sockaddr_un address = { .sun_family = AF_UNIX };
static int descriptors[DESCRIPTOR + 1] = { -1 }, watcher;
static uint8_t *region, reply[LONGEST_REPLY];

static void *serve(void *service)
{
    event_loop_run(&loop, service);
    abort();
}

static void remove_socket(void)
{
    unlink(address.sun_path);
    rmdir(directory);
}

static void start_server(void)
{
    REQUIRE(mkdtemp(directory));
    snprintf(address.sun_path, sizeof address.sun_path, "%s/thaw.sock", directory);
    atexit(remove_socket);
    char *arguments[] = { "thawd",           "--config=/dev/null", "--device=none",
                          "--cpu-threads=1", "--max-window=8M",    "--max-message-size=1M",
                          "--socket",        address.sun_path,     NULL };
    REQUIRE(options_read(&options, sizeof arguments / sizeof *arguments - 1, arguments) == OPTIONS_RUN);
    log_set_level(LOG_LEVEL_ERROR);
    REQUIRE(event_loop_open(&loop, &options.server) == LISTEN_READY);
    signal(SIGINT, SIG_DFL); /* these two are libFuzzer's */
    signal(SIGTERM, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    struct service *service = service_start(&options.service);
    pthread_t thread;
    REQUIRE(service && pthread_create(&thread, NULL, serve, service) == 0);
}

static void make_descriptors(void)
{
    int ends[2];
    const int sealed = memfd_create("region", MFD_ALLOW_SEALING), unsealed = memfd_create("unsealed", 0);
    REQUIRE(posix_fallocate(sealed, 0, REGION_SIZE) == 0 && fcntl(sealed, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    REQUIRE(posix_fallocate(unsealed, 0, REGION_SIZE) == 0 && pipe(ends) == 0);
    region = mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, sealed, 0);
    REQUIRE(region != MAP_FAILED);
    memcpy(descriptors + 1, (int[]){ sealed, unsealed, ends[0] }, DESCRIPTOR * sizeof(int));
}

static int dial(void)
{
    const int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    REQUIRE(connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    return fd;
}

static bool send_bytes(int fd, const void *bytes, size_t size, int attached)
{
    _Alignas(struct cmsghdr) char space[CMSG_SPACE(sizeof attached)] = { 0 };
    struct msghdr message = { .msg_iov = &(struct iovec){ (void *)bytes, size }, .msg_iovlen = 1 };
    if (attached >= 0) {
        message.msg_control = space;
        message.msg_controllen = sizeof space;
        struct cmsghdr *control = CMSG_FIRSTHDR(&message);
        *control = (struct cmsghdr){ CMSG_LEN(sizeof attached), SOL_SOCKET, SCM_RIGHTS };
        memcpy(CMSG_DATA(control), &attached, sizeof attached);
    }
    return TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_DONTWAIT)) == (ssize_t)size;
}

static bool receive_bytes(int fd, void *bytes, size_t size)
{
    for (ssize_t got = 0; size > 0; size -= got, bytes = (char *)bytes + got) {
        got = TEMP_FAILURE_RETRY(recv(fd, bytes, size, 0));
        if (got <= 0)
            return false;
    }
    return true;
}

/* Leaves the reply's body in `reply`, with a zero after it. False if the connection ends first. A request that gets
 * neither an answer nor an end is found by libFuzzer's timeout. */
static bool await_reply(int fd, uint64_t tag)
{
    struct thaw_wire_header header;
    do {
        if (!receive_bytes(fd, &header, sizeof header))
            return false;
        REQUIRE(header.type >= THAW_WIRE_ACK && header.size >= sizeof header && header.size < sizeof reply);
        if (!receive_bytes(fd, reply, header.size - sizeof header))
            return false;
    } while (header.tag != tag);
    reply[header.size - sizeof header] = 0;
    return true;
}

static void converse(int fd, struct bytes input)
{
    static uint8_t message[UINT16_MAX];
    for (bool open = true, in_step = true; open && input.size > 0;) {
        const unsigned how = take_number(&input, 1);
        const struct bytes bytes = take_bytes(&input, take_number(&input, 2));
        memcpy(how & INTO_REGION ? region : message, bytes.at, bytes.size);
        if (how & INTO_REGION)
            continue;
        struct thaw_wire_header header = { 0 };
        in_step &= !(how & AS_IT_IS) && bytes.size >= sizeof header;
        if (in_step) {
            memcpy(&header, message, sizeof header);
            header.size = (uint32_t)bytes.size;
            memcpy(message, &header, sizeof header);
        }
        open = send_bytes(fd, message, bytes.size, descriptors[how & DESCRIPTOR]);
        if (open && in_step && !(how & PIPELINED))
            open = await_reply(fd, header.tag);
    }
}

static void call_as_watcher(uint16_t type, const void *body, size_t size)
{
    const struct thaw_wire_header header = { .size = sizeof header + size, .type = type, .tag = 1 };
    REQUIRE(send_bytes(watcher, &header, sizeof header, -1) && send_bytes(watcher, body, size, -1));
    REQUIRE(await_reply(watcher, header.tag));
}

static bool holds_nothing(void)
{
    static const char *const idle[] = { "\"clients\":1,",      "\"regions\":0,", "\"region_bytes\":0,",
                                        "\"dictionaries\":0,", "\"streams\":0,", "\"requests_in_flight\":0," };
    const struct thaw_wire_query query = { .topic = THAW_TOPIC_STATUS };
    call_as_watcher(THAW_WIRE_QUERY, &query, sizeof query);
    for (size_t i = 0; i < sizeof idle / sizeof *idle; i++)
        if (!strstr((char *)reply + sizeof(struct thaw_wire_ack), idle[i]))
            return false;
    return true;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    start_server();
    make_descriptors();
    watcher = dial();
    const struct thaw_wire_hello hello = { THAW_WIRE_MAGIC, THAW_WIRE_VERSION, 0 };
    call_as_watcher(THAW_WIRE_HELLO, &hello, sizeof hello);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    memset(region, 0, REGION_SIZE);
    const int fd = dial();
    converse(fd, (struct bytes){ data, size });
    close(fd);

    /* Another client is still served, and what this one held is given back, or else the timeout strikes. */
    while (!holds_nothing())
        sched_yield();
    return 0;
}
