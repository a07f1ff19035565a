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

PKG_CHECK_MODULES([DAEMON], [libuv >= 1.44 OpenCL inih libxxhash libsystemd])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.13])
PKG_CHECK_MODULES([ZSTD], [libzstd >= 1.5.0])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes],
                  [AC_MSG_WARN([cmocka is missing, so `make check' will not run])])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_ARG_VAR([LOWDOWN], [the program that turns Markdown into man pages])
AC_CHECK_PROGS([LOWDOWN], [lowdown])
AS_IF([test -z "$LOWDOWN"], [AC_MSG_WARN([lowdown is missing, so the man pages will not be built])])
AM_CONDITIONAL([HAVE_LOWDOWN], [test -n "$LOWDOWN"])

PKG_INSTALLDIR
AC_ARG_WITH([systemdsystemunitdir],
            [AS_HELP_STRING([--with-systemdsystemunitdir=DIR], [for the units @<:@PREFIX/lib/systemd/system@:>@])],
            [], [with_systemdsystemunitdir='${prefix}/lib/systemd/system'])
AC_SUBST([systemdsystemunitdir], [$with_systemdsystemunitdir])
AC_ARG_WITH([sysusersdir],
            [AS_HELP_STRING([--with-sysusersdir=DIR], [for the user and group @<:@PREFIX/lib/sysusers.d@:>@])],
            [], [with_sysusersdir='${prefix}/lib/sysusers.d'])
AC_SUBST([sysusersdir], [$with_sysusersdir])

AC_CONFIG_FILES([Makefile lib/thaw.pc])
AC_OUTPUT
