#include "daemon/device/driver/program.h"

#include "daemon/base/log.h"
#include "daemon/formats/format.h"
#include "lib/base/bytes.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define LARGEST_BINARY (256 * MIB)

/* A cache file is the binary's hash, then the binary: drivers do not survive a damaged one. */
typedef XXH64_hash_t file_header;

/* Embedded by the build. */
#define DECLARE_SOURCE(id, name) extern const char name##_source[];
#define SOURCE_OF(id, name) name##_source,
PROGRAM_LIST(DECLARE_SOURCE)
static const char *const sources[] = { PROGRAM_LIST(SOURCE_OF) };

static uint64_t cache_key(const struct device_info *info, const char *source, const char *options)
{
    const char *parts[] = { source, options, info->name, info->platform, info->version, info->driver };
    uint64_t key = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        key = XXH64(parts[i], strlen(parts[i]), key);
    return key;
}

enum program_id program_of_format(size_t format)
{
    switch (formats[format]->id) {
    case THAW_FORMAT_OPENZL:
        return PROGRAM_OPENZL;
    case THAW_FORMAT_LZ4:
    case THAW_FORMAT_LZ4_BLOCK:
    case THAW_FORMAT_LZ4_SIZED:
    case THAW_FORMAT_HADOOP_LZ4:
    case THAW_FORMAT_LZ4_JAVA:
    case THAW_FORMAT_MOZLZ4:
        return PROGRAM_LZ4;
    case THAW_FORMAT_SNAPPY:
    case THAW_FORMAT_SNAPPY_FRAMED:
    case THAW_FORMAT_SNAPPY_JAVA:
    case THAW_FORMAT_HADOOP_SNAPPY:
        return PROGRAM_SNAPPY;
    case THAW_FORMAT_GZIP:
    case THAW_FORMAT_ZLIB:
    case THAW_FORMAT_DEFLATE:
    case THAW_FORMAT_ZIP:
        return PROGRAM_DEFLATE;
    case THAW_FORMAT_BLOSC:
        return PROGRAM_BLOSCLZ;
    case THAW_FORMAT_HDF5_LZ4:
    case THAW_FORMAT_HDF5_BITSHUFFLE:
    case THAW_FORMAT_STORED:
        return PROGRAM_STAGE;
    default:
        return PROGRAM_CORE;
    }
}

/* Those of the codecs and filters that the format's frames may hold. */
static uint32_t programs_inside(enum thaw_format format)
{
    switch (format) {
    case THAW_FORMAT_OPENZL:
    case THAW_FORMAT_HDF5_LZ4:
    case THAW_FORMAT_HDF5_BITSHUFFLE:
        return 1u << PROGRAM_LZ4;
    case THAW_FORMAT_BLOSC:
        return 1u << PROGRAM_LZ4 | 1u << PROGRAM_SNAPPY | 1u << PROGRAM_DEFLATE | 1u << PROGRAM_STAGE;
    default:
        return 0;
    }
}

uint32_t programs_for_kind(size_t kind)
{
    size_t format = kind % FORMAT_COUNT;
    return 1u << PROGRAM_CORE | 1u << program_of_format(format) | programs_inside(formats[format]->id) |
           (kind >= FORMAT_COUNT ? 1u << PROGRAM_STAGE : 0);
}

static unsigned char *read_binary(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return NULL;
    struct stat status;
    file_header hash;
    unsigned char *binary = NULL;
    if (fstat(fileno(file), &status) == 0 && (uint64_t)status.st_size > sizeof hash &&
        (uint64_t)status.st_size < LARGEST_BINARY) {
        *size = (size_t)status.st_size - sizeof hash;
        binary = malloc(*size);
    }
    if (binary && (fread(&hash, sizeof hash, 1, file) != 1 || fread(binary, *size, 1, file) != 1 ||
                   XXH64(binary, *size, 0) != hash)) {
        free(binary);
        binary = NULL;
    }
    fclose(file);
    return binary;
}

/* Frees the binary, which may be NULL. */
static cl_program program_from(cl_context context, const struct device_info *info, const char *options,
                               unsigned char *binary, size_t size)
{
    if (!binary)
        return NULL;
    const unsigned char *binaries[] = { binary };
    cl_program program = clCreateProgramWithBinary(context, 1, &info->id, &size, binaries, NULL, NULL);
    free(binary);
    if (program && clBuildProgram(program, 1, &info->id, options, NULL, NULL) != CL_SUCCESS) {
        clReleaseProgram(program);
        return NULL;
    }
    return program;
}

static cl_program load_program(cl_context context, const struct device_info *info, const char *options,
                               const char *path)
{
    size_t size = 0;
    unsigned char *binary = read_binary(path, &size);
    return program_from(context, info, options, binary, size);
}

static void make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

static bool write_binary(const char *path, const unsigned char *binary, size_t size)
{
    char temporary[PATH_MAX + 8];
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    make_parents(temporary);
    int fd = mkstemp(temporary);
    if (fd < 0)
        return false;
    file_header hash = XXH64(binary, size, 0);
    bool written = write(fd, &hash, sizeof hash) == sizeof hash && write(fd, binary, size) == (ssize_t)size;
    if (close(fd) == 0 && written && rename(temporary, path) == 0)
        return true;
    unlink(temporary);
    return false;
}

/* The caller frees it. NULL if the driver gives none. */
static unsigned char *binary_of(cl_program program, size_t *size)
{
    *size = 0;
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof *size, size, NULL);
    unsigned char *binary = *size ? malloc(*size) : NULL;
    if (binary && clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL) == CL_SUCCESS)
        return binary;
    free(binary);
    return NULL;
}

static void store_program(cl_program program, const char *path)
{
    size_t size;
    unsigned char *binary = binary_of(program, &size);
    if (binary && !write_binary(path, binary, size))
        log_line(LOG_LEVEL_WARNING, "cannot write the program cache %s: %m", path);
    free(binary);
}

static void log_build_failure(cl_program program, const struct device_info *info, cl_int error)
{
    size_t size = 0;
    log_line(LOG_LEVEL_ERROR, "%s: the kernels do not build (OpenCL error %d)", info->name, error);
    clGetProgramBuildInfo(program, info->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *text = calloc(size + 1, 1), *rest = NULL;
    if (!text)
        return;
    clGetProgramBuildInfo(program, info->id, CL_PROGRAM_BUILD_LOG, size, text, NULL);
    for (const char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        log_line(LOG_LEVEL_ERROR, "%s", line);
    free(text);
}

static cl_program compile_program(cl_context context, const struct device_info *info, const char *source,
                                  const char *options)
{
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    cl_int error = program ? clBuildProgram(program, 1, &info->id, options, NULL, NULL) : CL_SUCCESS;
    if (error == CL_SUCCESS)
        return program;
    log_build_failure(program, info, error);
    clReleaseProgram(program);
    return NULL;
}

/* NVIDIA's compiler holds up its context's batches for seconds. So what a GPU builds while it may be at work is
 * compiled in a context of its own, if there is room for one, and only loaded into the other. */
static cl_program compile_aside(cl_context context, const struct device_info *info, enum program_id id,
                                const char *options)
{
    bool may_delay_batches = id != PROGRAM_CORE && !(info->type & CL_DEVICE_TYPE_CPU);
    cl_context aside = may_delay_batches ? clCreateContext(NULL, 1, &info->id, NULL, NULL, NULL) : NULL;
    if (!aside)
        return compile_program(context, info, sources[id], options);
    cl_program compiled = compile_program(aside, info, sources[id], options), program = NULL;
    if (compiled) {
        size_t size;
        unsigned char *binary = binary_of(compiled, &size);
        clReleaseProgram(compiled);
        program = program_from(context, info, options, binary, size);
    }
    clReleaseContext(aside);
    return program || !compiled ? program : compile_program(context, info, sources[id], options);
}

static void cache_path(char *path, const struct device_info *info, enum program_id id, const char *options,
                       const char *cache_directory)
{
    snprintf(path, PATH_MAX, "%s/%016" PRIx64 ".program", cache_directory, cache_key(info, sources[id], options));
}

void program_discard_cached(const struct device_info *info, enum program_id id, const char *options,
                            const char *cache_directory)
{
    char path[PATH_MAX];
    if (!cache_directory)
        return;
    cache_path(path, info, id, options, cache_directory);
    unlink(path);
}

cl_program program_build(cl_context context, const struct device_info *info, enum program_id id, const char *options,
                         const char *cache_directory)
{
    if (!cache_directory)
        return compile_aside(context, info, id, options);
    char path[PATH_MAX];
    cache_path(path, info, id, options, cache_directory);
    cl_program program = load_program(context, info, options, path);
    log_line(LOG_LEVEL_INFO, "%s: %s (%s)", info->name,
             program ? "kernels loaded from the cache" : "building the kernels", program_name(id));
    if (program)
        return program;
    program = compile_aside(context, info, id, options);
    if (program)
        store_program(program, path);
    return program;
}
