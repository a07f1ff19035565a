#include "daemon/base/process.h"

#include "lib/base/bytes.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>
#include <uv.h>

#define LARGEST_HEAP_BLOCK (16 * MIB)
#define KEPT_HEAP (64 * MIB)
#define AMPLE_MEMORY (16 * GIB)
#define MEMORY_PER_CPU_THREAD (256 * MIB)
#define SMALLEST_STACK (256 * KIB) /* enough for our own code */
#define LARGEST_STACK (8 * MIB)    /* enough for a driver's compiler */
#define STACKS_IN_MEMORY 256

static bool can_afford_drivers = true;

static uint64_t limit_of(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : UINT64_MAX;
}

uint64_t process_memory_limit(void)
{
    return min_u64(limit_of(RLIMIT_AS), limit_of(RLIMIT_DATA));
}

unsigned process_cpu_threads(void)
{
    const uint64_t wanted = max_u64(uv_available_parallelism(), 2);
    return (unsigned)min_u64(wanted, divide_up(min_u64(process_memory_limit(), INT64_MAX), MEMORY_PER_CPU_THREAD));
}

bool process_can_afford_drivers(void)
{
    return can_afford_drivers;
}

/* Were standard error closed, a client's socket could take its number and receive the log. */
static void prepare_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(EXIT_FAILURE);
    }
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

/* Left to itself, malloc returns a large request's memory to the kernel, and the page faults of the next one cost the
 * loop more than its items do. A CPU device's arenas are larger, and stay out of the heap: they would leave it holding
 * pages at its end, where malloc_trim reaches only for the first thread.
 *
 * Where addresses are short, neither that slack nor 64 MiB for each thread's own heap can be spared. */
static void prepare_heap(uint64_t memory)
{
    if (memory < AMPLE_MEMORY)
        mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, (int)min_u64(LARGEST_HEAP_BLOCK, memory / 64));
    mallopt(M_TRIM_THRESHOLD, (int)min_u64(KEPT_HEAP, memory / 32));
}

/* Or else each thread, a driver's too, gets as much as `ulimit -s` says, however little or much that is. */
static void prepare_stacks(uint64_t memory)
{
    const uint64_t share = memory / STACKS_IN_MEMORY / SMALLEST_STACK * SMALLEST_STACK;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, min_u64(max_u64(share, SMALLEST_STACK), LARGEST_STACK));
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

void process_prepare(void)
{
    prepare_descriptors();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a log or a cache that has reached `ulimit -f` is no reason to die */

    /* NVIDIA's driver spreads command queues over 8 of the GPU's by default. A device has more, and a batch's download
     * would wait for the kernels of the batch that it shares one with. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "16", false); /* NOLINT(concurrency-mt-unsafe): there is one thread */

    const uint64_t memory = process_memory_limit();
    prepare_heap(memory);
    prepare_stacks(memory);

    /* Drivers reserve gigabytes of addresses, write caches, open a few files for each GPU, and start a thread for each
     * core. PoCL and LLVM abort when they cannot. */
    can_afford_drivers = memory >= AMPLE_MEMORY && limit_of(RLIMIT_FSIZE) >= 64 * MIB &&
                         limit_of(RLIMIT_NOFILE) >= 128 && limit_of(RLIMIT_NPROC) >= 1024;
}
