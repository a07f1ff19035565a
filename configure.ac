AC_PREREQ([2.69])
AC_INIT([thaw], [0.1.0])
AC_CONFIG_SRCDIR([include/thaw/thaw.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects dist-xz no-dist-gzip tar-pax -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_SYS_LARGEFILE
: "${AR_FLAGS=cr}" "${ARFLAGS=cr}"
AC_SUBST([ARFLAGS])
AM_PROG_AR
LT_INIT

# Without this, a prefetch for writing asks only to read, and the write then waits for the other cores again.
AS_CASE([$host_cpu], [x86_64], [PREFETCH_CFLAGS=-mprfchw])
AC_SUBST([PREFETCH_CFLAGS])

PKG_CHECK_MODULES([DAEMON], [libuv >= 1.44 OpenCL inih libisal blosc libsystemd])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.13])
PKG_CHECK_MODULES([CODEC], [libzstd >= 1.5.0 liblz4 >= 1.9.4 snappy libdeflate zlib libxxhash])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes],
                  [AC_MSG_WARN([cmocka is missing, so `make check' will not run])])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_ARG_VAR([LOWDOWN], [the program that turns Markdown into man pages])
AC_CHECK_PROGS([LOWDOWN], [lowdown])
AS_IF([test -z "$LOWDOWN"], [AC_MSG_WARN([lowdown is missing, so the man pages will not be built])])
AM_CONDITIONAL([HAVE_LOWDOWN], [test -n "$LOWDOWN"])

# nvCOMP is only the peer in tests/bench/on_device. Its packages may lack the unversioned link to the library.
AC_ARG_WITH([nvcomp], [AS_HELP_STRING([--with-nvcomp=DIR], [compare with the nvCOMP in DIR, in the benchmark])],
            [], [with_nvcomp=no])
AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda=DIR], [the CUDA toolkit for that @<:@the one that nvcc is in@:>@])])
AS_IF([test "$with_nvcomp" != no], [
    AS_IF([test -z "$with_cuda"], [
        AC_PATH_PROG([NVCC], [nvcc])
        AS_IF([test -z "$NVCC"], [AC_MSG_ERROR([--with-nvcomp needs nvcc on the PATH, or --with-cuda=DIR])])
        with_cuda=${NVCC%/bin/nvcc}])
    nvcomp_library=
    for file in "$with_nvcomp"/lib*/libnvcomp.so.[[0-9]]; do
        AS_IF([test -f "$file"], [nvcomp_library=$file])
    done
    AS_IF([test -z "$nvcomp_library"], [AC_MSG_ERROR([there is no lib*/libnvcomp.so.N in $with_nvcomp])])
    NVCOMP_CPPFLAGS="-DHAVE_NVCOMP -isystem $with_nvcomp/include -isystem $with_cuda/include"
    NVCOMP_LIBS="-L${nvcomp_library%/*} -l:${nvcomp_library##*/} -Wl,-rpath,${nvcomp_library%/*}"
    NVCOMP_LIBS="$NVCOMP_LIBS -L$with_cuda/lib64 -lcudart_static -lstdc++ -ldl -lrt -lpthread"

    AC_MSG_CHECKING([for nvCOMP 6 or later, and the CUDA runtime])
    saved_CPPFLAGS=$CPPFLAGS saved_LIBS=$LIBS
    CPPFLAGS="$CPPFLAGS $NVCOMP_CPPFLAGS" LIBS="$NVCOMP_LIBS $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <cuda_runtime_api.h>
                                      #include <nvcomp/zstd.h>
                                      _Static_assert(NVCOMP_VER_MAJOR >= 6, "nvCOMP is too old");]],
                                    [[return cudaFree((void *)nvcompBatchedZstdDecompressAsync);]])],
                   [AC_MSG_RESULT([yes])],
                   [AC_MSG_FAILURE([$with_nvcomp and $with_cuda do not give nvCOMP 6 or later with its runtime])])
    CPPFLAGS=$saved_CPPFLAGS LIBS=$saved_LIBS])
AC_SUBST([NVCOMP_CPPFLAGS])
AC_SUBST([NVCOMP_LIBS])
AM_CONDITIONAL([HAVE_NVCOMP], [test "$with_nvcomp" != no])

PKG_INSTALLDIR
AC_ARG_WITH([systemdsystemunitdir],
            [AS_HELP_STRING([--with-systemdsystemunitdir=DIR], [for the units @<:@PREFIX/lib/systemd/system@:>@])],
            [], [with_systemdsystemunitdir='${prefix}/lib/systemd/system'])
AC_SUBST([systemdsystemunitdir], [$with_systemdsystemunitdir])
AC_ARG_WITH([systemduserunitdir],
            [AS_HELP_STRING([--with-systemduserunitdir=DIR], [for the user units @<:@PREFIX/lib/systemd/user@:>@])],
            [], [with_systemduserunitdir='${prefix}/lib/systemd/user'])
AC_SUBST([systemduserunitdir], [$with_systemduserunitdir])
AC_ARG_WITH([sysusersdir],
            [AS_HELP_STRING([--with-sysusersdir=DIR], [for the user and group @<:@PREFIX/lib/sysusers.d@:>@])],
            [], [with_sysusersdir='${prefix}/lib/sysusers.d'])
AC_SUBST([sysusersdir], [$with_sysusersdir])

AC_CONFIG_FILES([Makefile lib/thaw.pc])
AC_OUTPUT
