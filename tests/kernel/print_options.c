/* Prints the options with which thawd would build its programs for a GPU with this much local memory. */
#include "daemon/device/driver/tuning.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    struct device_limits limits = PORTABLE_LIMITS;
    struct tuning tuning;
    char options[512];
    if (argc > 1)
        limits.local_memory = strtoull(argv[1], NULL, 10);
    if (!tuning_choose(limits, &(struct service_settings){ 0 }, &tuning))
        return EXIT_FAILURE;
    tuning_build_options(&tuning, options, sizeof options);
    return puts(options) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
