/* Chooses what fails, and fails allocations. */
#include "tests/faults/faults.h"

#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PATH_DEPTH = 7, /* frames that tell one path from another, this library's included */
    MOST_MODULES = 16
};

/* The code whose allocations may fail. Drivers and libuv abort when theirs do. */
static const char *const tolerant_libraries[] = { "libjansson", "libzstd", "liblz4", "libz.so", "libdeflate" };

static struct module {
    uintptr_t start, end;
} modules[MOST_MODULES];
static unsigned module_count;

static struct control inert;
struct control *control = &inert;

static int note_module(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)size, (void)unused;
    bool is_wanted = module_count == 0; /* the program comes first */
    for (size_t i = 0; i < sizeof tolerant_libraries / sizeof *tolerant_libraries; i++)
        is_wanted |= strstr(info->dlpi_name, tolerant_libraries[i]) != NULL;
    for (int i = 0; is_wanted && i < info->dlpi_phnum && module_count < MOST_MODULES; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        uintptr_t start = info->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            modules[module_count++] = (struct module){ start, start + segment->p_memsz };
    }
    return 0;
}

static enum profile profile_named(const char *name)
{
    static const char *const names[PROFILE_COUNT] = { "", "nvidia", "intel", "rocm", "rusticl" };
    enum profile profile = name ? PROFILE_COUNT - 1 : PROFILE_NONE;
    while (profile > PROFILE_NONE && strcmp(name, names[profile]) != 0)
        profile--;
    return profile;
}

__attribute__((constructor)) static void attach(void)
{
    if (strcmp(program_invocation_short_name, "thawd") != 0) /* a shell that starts it, or a driver's linker */
        return;
    inert.profile = profile_named(getenv("THAW_TEST_DRIVER"));
    const char *path = getenv("THAW_FAULTS");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    void *frame, *shared = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    backtrace(&frame, 1); /* its first use allocates */
    dl_iterate_phdr(note_module, NULL);
    if (shared != MAP_FAILED)
        control = shared;
    if (!control->profile)
        control->profile = inert.profile;
}

/* The same in every run of the program; 0 for code outside those modules. */
static uint64_t place_of(const void *address)
{
    for (unsigned i = 0; i < module_count; i++)
        if ((uintptr_t)address >= modules[i].start && (uintptr_t)address < modules[i].end)
            return (uint64_t)(i + 1) << 32 | ((uintptr_t)address - modules[i].start);
    return 0;
}

bool takes_the_fault(enum armed kind, const char *name)
{
    if (control->armed != kind)
        return false;
    void *frames[PATH_DEPTH];
    uint64_t site = 0, expected = kind;
    for (int depth = backtrace(frames, PATH_DEPTH); depth-- > 0;)
        site = site * 0x9E3779B97F4A7C15u + place_of(frames[depth]);
    for (uint64_t i = 0; i < control->site_count; i++)
        if (control->sites[i] == site)
            return false;
    if (control->site_count == MOST_SITES ||
        !atomic_compare_exchange_strong(&control->armed, &expected, ARMED_FOR_NOTHING))
        return false;
    snprintf(control->last_failed, NAME_BYTES, "%s", name);
    control->sites[control->site_count] = site;
    control->site_count++;
    return true;
}

void linger(void)
{
    if (!control->spins)
        usleep(10000);
}

bool call_fails(const char *name)
{
    control->hangs += strcmp(control->hanging, name) == 0;
    while (strcmp(control->hanging, name) == 0)
        linger();
    return strcmp(control->failing, name) == 0 || takes_the_fault(ARMED_FOR_A_CALL, name);
}

static bool is_refused(const char *name, const void *caller)
{
    bool refused =
        control->armed == ARMED_FOR_AN_ALLOCATION && place_of(caller) && takes_the_fault(ARMED_FOR_AN_ALLOCATION, name);
    if (refused)
        errno = ENOMEM;
    return refused;
}

#define ALLOCATOR(type, name, refusal, parameters, arguments)                                                          \
    EXPORTED type name parameters                                                                                      \
    {                                                                                                                  \
        static __typeof__(&(name)) _Atomic real;                                                                       \
        if (!real)                                                                                                     \
            real = REAL(name);                                                                                         \
        return is_refused(#name, __builtin_return_address(0)) ? (refusal) : real arguments;                            \
    }

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
/* clang-format off */
ALLOCATOR(void *, malloc, NULL, (size_t size), (size))
ALLOCATOR(void *, calloc, NULL, (size_t count, size_t size), (count, size))
ALLOCATOR(void *, realloc, NULL, (void *old, size_t size), (old, size))
ALLOCATOR(void *, reallocarray, NULL, (void *old, size_t count, size_t size), (old, count, size))
ALLOCATOR(void *, mmap, MAP_FAILED, (void *at, size_t size, int access, int flags, int fd, off_t offset),
          (at, size, access, flags, fd, offset))
ALLOCATOR(int, pthread_create, EAGAIN,
          (pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument),
          (thread, attributes, start, argument))
/* clang-format on */
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
