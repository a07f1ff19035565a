/* Why a GPU is missing, worked out from a made-up machine's files. */
#include "daemon/device/fleet/diagnosis.h"
#include "tests/support/check.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

static const struct device_info processor = { .type = CL_DEVICE_TYPE_CPU, .vendor_id = PCI_INTEL };

static int make_root(void **state)
{
    *state = strdup("/tmp/thaw-root-XXXXXX");
    return *state && mkdtemp(*state) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static int remove_root(void **state)
{
    int result = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

static void write_file(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, name);
    for (char *slash = strchr(path + strlen(root) + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

/* Exactly one problem, with these words in it; or none if they are NULL. */
static void assert_problem(const char *root, const char *vendors, const struct device_info *found, const char *cause,
                           const char *fix)
{
    json_t *problems = json_array();
    diagnose_devices(root, vendors, found, found != NULL, problems);
    assert_int_equal(json_array_size(problems), cause != NULL);
    const char *keys[] = { "cause", "fix" }, *words[] = { cause, fix };
    for (size_t i = 0; cause && i < 2; i++) {
        const char *text = json_string_value(json_object_get(json_array_get(problems, 0), keys[i]));
        if (!strstr(text, words[i]))
            fail_msg("\"%s\" lacks \"%s\"", text, words[i]);
    }
    json_decref(problems);
}

static void a_machine_without_a_gpu_has_a_problem_only_if_it_has_no_device(void **state)
{
    write_file(*state, "/dev/nvidiactl", "");
    assert_problem(*state, NULL, &processor, NULL, NULL);
    assert_problem(*state, NULL, NULL, "/etc/OpenCL/vendors gives an OpenCL device", "pocl-opencl-icd");
}

static void an_unregistered_icd_is_named_with_its_fix(void **state)
{
    write_file(*state, "/dev/nvidia3", "");
    write_file(*state, "/etc/OpenCL/vendors/pocl.icd", "libpocl.so.2\n");
    assert_problem(*state, NULL, &processor, "an NVIDIA GPU is present, but its ICD is not registered",
                   "install the driver's OpenCL part");
    write_file(*state, "/etc/OpenCL/vendors/any-name.icd", "libnvidia-opencl.so.1\n");
    assert_problem(*state, NULL, &processor, "its ICD is registered, but OpenCL does not list it", "may open the GPU");
    assert_problem(*state, NULL, &(struct device_info){ .type = CL_DEVICE_TYPE_GPU, .vendor_id = PCI_NVIDIA }, NULL,
                   NULL);
}

static void an_override_that_hides_the_icd_is_named(void **state)
{
    write_file(*state, "/dev/nvidia0", "");
    write_file(*state, "/etc/OpenCL/vendors/nvidia.icd", "libnvidia-opencl.so.1\n");
    assert_problem(*state, *state, &processor, "which OCL_ICD_VENDORS names", "restart thawd");
}

static void a_vendors_processor_does_not_stand_for_its_gpu(void **state)
{
    write_file(*state, "/sys/class/drm/renderD128/device/vendor", "0x8086\n");
    assert_problem(*state, NULL, &processor, "an Intel GPU is present", "intel-opencl-icd");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_machine_without_a_gpu_has_a_problem_only_if_it_has_no_device, make_root,
                                        remove_root),
        cmocka_unit_test_setup_teardown(an_unregistered_icd_is_named_with_its_fix, make_root, remove_root),
        cmocka_unit_test_setup_teardown(an_override_that_hides_the_icd_is_named, make_root, remove_root),
        cmocka_unit_test_setup_teardown(a_vendors_processor_does_not_stand_for_its_gpu, make_root, remove_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
