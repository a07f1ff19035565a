ACLOCAL_AMFLAGS = -I build-aux

AM_CPPFLAGS = \
	-I$(top_srcdir) -I$(top_srcdir)/include \
	-D_GNU_SOURCE -DCL_TARGET_OPENCL_VERSION=120 -DSYSCONFDIR='"$(sysconfdir)"' \
	$(DAEMON_CFLAGS) $(JANSSON_CFLAGS) $(CODEC_CFLAGS) $(CMOCKA_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wshadow $(PREFETCH_CFLAGS)

# Each file of the library is compiled once: the static library takes the position-independent objects too.
AM_LIBTOOLFLAGS = --tag=disable-static

bin_PROGRAMS = thawd thaw thawctl
lib_LTLIBRARIES = libthaw.la
noinst_LTLIBRARIES = libcommon.la libclient.la
noinst_LIBRARIES = libdaemon.a libcli.a libworkload.a

EXTRA_DIST = LICENSE README.md bootstrap cl/embed lib/libthaw.map $(kernels) $(manuals) $(python_tests)
CLEANFILES = kernels.c

# ---- libthaw

pkginclude_HEADERS = \
	include/thaw/constants.h \
	include/thaw/protocol.h \
	include/thaw/thaw.h
pkgconfig_DATA = lib/thaw.pc

lib_base_files = \
	lib/base/box.c lib/base/box.h \
	lib/base/bytes.h \
	lib/base/clock.h \
	lib/base/descriptors.h \
	lib/base/huge_pages.h \
	lib/base/list.h \
	lib/base/long_copy.h \
	lib/base/parse_size.c lib/base/parse_size.h \
	lib/base/status_text.c lib/base/status_text.h \
	lib/base/table.c lib/base/table.h \
	lib/base/threads.h

lib_framing_files = \
	lib/framing/chunk_headers.c lib/framing/chunk_headers.h \
	lib/framing/formats.c lib/framing/formats.h \
	lib/framing/gzip_headers.c lib/framing/gzip_headers.h \
	lib/framing/jvm_headers.c lib/framing/jvm_headers.h \
	lib/framing/lz4_headers.c lib/framing/lz4_headers.h \
	lib/framing/lz4_scan.c lib/framing/lz4_scan.h \
	lib/framing/mozlz4_headers.c lib/framing/mozlz4_headers.h \
	lib/framing/openzl_headers.c lib/framing/openzl_headers.h \
	lib/framing/openzl_reader.h \
	lib/framing/snappy_headers.c lib/framing/snappy_headers.h \
	lib/framing/token_frames.c lib/framing/token_frames.h \
	lib/framing/token_units.h \
	lib/framing/zip_headers.c lib/framing/zip_headers.h \
	lib/framing/zlib_headers.c lib/framing/zlib_headers.h \
	lib/framing/zstd_headers.c lib/framing/zstd_headers.h

libcommon_la_SOURCES = $(lib_base_files) $(lib_framing_files)

lib_client_files = \
	lib/client/arrays/array.c lib/client/arrays/array.h \
	lib/client/arrays/grid.c lib/client/arrays/grid.h \
	lib/client/arrays/holders.c lib/client/arrays/holders.h \
	lib/client/decode/carried.c lib/client/decode/carried.h \
	lib/client/decode/checkpoints.c lib/client/decode/checkpoints.h \
	lib/client/decode/client.c \
	lib/client/decode/decode.c lib/client/decode/decode.h \
	lib/client/decode/dictionary.c lib/client/decode/dictionary.h \
	lib/client/decode/file.c lib/client/decode/file.h \
	lib/client/decode/fork.c lib/client/decode/fork.h \
	lib/client/decode/index.c lib/client/decode/index.h \
	lib/client/decode/outputs.c lib/client/decode/outputs.h \
	lib/client/decode/pacing.c lib/client/decode/pacing.h \
	lib/client/decode/pipeline.c lib/client/decode/pipeline.h \
	lib/client/decode/query.c \
	lib/client/decode/queued_stream.c lib/client/decode/queued_stream.h \
	lib/client/decode/reader.c lib/client/decode/reader.h \
	lib/client/decode/reap.c \
	lib/client/decode/restart.c lib/client/decode/restart.h \
	lib/client/decode/results.c lib/client/decode/results.h \
	lib/client/decode/room.c lib/client/decode/room.h \
	lib/client/decode/source.c lib/client/decode/source.h \
	lib/client/decode/stream.c lib/client/decode/stream.h \
	lib/client/decode/submission.c lib/client/decode/submission.h \
	lib/client/decode/submit.c lib/client/decode/submit.h \
	lib/client/link/address.c lib/client/link/address.h \
	lib/client/link/arguments.c lib/client/link/arguments.h \
	lib/client/link/call.c lib/client/link/call.h \
	lib/client/link/crew.c lib/client/link/crew.h \
	lib/client/link/dial.c lib/client/link/dial.h \
	lib/client/link/error.c lib/client/link/error.h \
	lib/client/link/interruption.c lib/client/link/interruption.h \
	lib/client/link/launch.c lib/client/link/launch.h \
	lib/client/link/poll_fd.c lib/client/link/poll_fd.h \
	lib/client/link/state.h \
	lib/client/link/transport.c lib/client/link/transport.h \
	lib/client/memory/buffer.c lib/client/memory/buffer.h \
	lib/client/memory/heap.c lib/client/memory/heap.h \
	lib/client/memory/pages.c lib/client/memory/pages.h \
	lib/client/memory/pool.c lib/client/memory/pool.h \
	lib/client/memory/region.c lib/client/memory/region.h

libclient_la_SOURCES = $(lib_client_files)
libclient_la_LIBADD = libcommon.la

libthaw_la_SOURCES =
libthaw_la_LIBADD = libclient.la
libthaw_la_LIBTOOLFLAGS =
libthaw_la_LDFLAGS = -version-info 0:0:0 -Wl,--version-script=$(srcdir)/lib/libthaw.map
EXTRA_libthaw_la_DEPENDENCIES = lib/libthaw.map Makefile

# ---- thawd

kernel_programs = \
	cl/blosclz/program.cl \
	cl/core/program.cl \
	cl/deflate/program.cl \
	cl/lz4/program.cl \
	cl/openzl/program.cl \
	cl/snappy/program.cl \
	cl/stage/program.cl

kernels = $(kernel_programs) \
	cl/blosclz/kernels.h \
	cl/blosclz/tokens.h \
	cl/common/binding.h \
	cl/common/copy.cl \
	cl/common/copy.h \
	cl/common/crc.h \
	cl/common/crc_product.h \
	cl/common/group_scan.h \
	cl/common/kernel.h \
	cl/common/scatter.cl \
	cl/common/scatter.h \
	cl/common/shared.h \
	cl/common/unaligned.h \
	cl/common/vendor.h \
	cl/common/xxh64.h \
	cl/core/kernels.h \
	cl/deflate/blocks.h \
	cl/deflate/codes.h \
	cl/deflate/kernels.h \
	cl/deflate/leader.h \
	cl/deflate/chain.cl \
	cl/deflate/find.cl \
	cl/deflate/guess.cl \
	cl/deflate/parse.cl \
	cl/deflate/stretch.h \
	cl/deflate/sum.cl \
	cl/deflate/tables.h \
	cl/entropy/backward_bits.h \
	cl/entropy/fse.h \
	cl/entropy/fse_counts.h \
	cl/entropy/fse_table.h \
	cl/entropy/fse_wide.h \
	cl/entropy/huffman.h \
	cl/entropy/huffman_wide.h \
	cl/lz/chase.cl \
	cl/lz/chase.h \
	cl/lz/history.cl \
	cl/lz/records.h \
	cl/lz/resident.h \
	cl/lz/sequence.h \
	cl/lz/tile.h \
	cl/lz/walk.cl \
	cl/lz4/kernels.h \
	cl/lz4/rules.h \
	cl/lz4/tokens.h \
	cl/lz4/xxh32.h \
	cl/openzl/bits.cl \
	cl/openzl/checksum.cl \
	cl/openzl/dispatch.cl \
	cl/openzl/elements.cl \
	cl/openzl/entropy.cl \
	cl/openzl/field_lz.cl \
	cl/openzl/floats.cl \
	cl/openzl/gates.cl \
	cl/openzl/kernels.h \
	cl/openzl/lz4.cl \
	cl/openzl/node.h \
	cl/openzl/numbers.cl \
	cl/openzl/pivco.cl \
	cl/openzl/records.cl \
	cl/openzl/scan.cl \
	cl/openzl/sequences.cl \
	cl/openzl/strings.cl \
	cl/openzl/tables.h \
	cl/snappy/kernels.h \
	cl/snappy/rules.h \
	cl/snappy/tokens.h \
	cl/stage/boxes.cl \
	cl/stage/checks.cl \
	cl/stage/delta.cl \
	cl/stage/kernels.h \
	cl/stage/reorder.cl \
	cl/stage/run.h \
	cl/stage/sources.cl \
	cl/stage/tables.h \
	cl/tokens/check.h \
	cl/tokens/lanes.h \
	cl/tokens/long_lengths.h \
	cl/tokens/parse.h \
	cl/tokens/place.h \
	cl/tokens/serial.h \
	cl/tokens/tables.h \
	cl/tokens/token.h \
	cl/zstd/codes.h \
	cl/zstd/literals.cl \
	cl/zstd/place.cl \
	cl/zstd/rules.h \
	cl/zstd/sequences.cl \
	cl/zstd/tables.h \
	cl/zstd/verify.cl \
	cl/zstd/weights.h

kernels.c: cl/embed $(kernels) include/thaw/constants.h
	$(AM_V_GEN)$(srcdir)/cl/embed $(srcdir) $(kernel_programs) >$@.new && mv $@.new $@

daemon_base_files = \
	daemon/base/checkpoints.h \
	daemon/base/config_file.c daemon/base/config_file.h \
	daemon/base/cursor.c daemon/base/cursor.h \
	daemon/base/folding.c daemon/base/folding.h \
	daemon/base/item.h \
	daemon/base/log.c daemon/base/log.h \
	daemon/base/memory.c daemon/base/memory.h \
	daemon/base/metrics.c daemon/base/metrics.h \
	daemon/base/metrics_text.c daemon/base/metrics_text.h \
	daemon/base/option_keys.c daemon/base/option_keys.h \
	daemon/base/options.c daemon/base/options.h \
	daemon/base/process.c daemon/base/process.h \
	daemon/base/settings.h \
	daemon/base/stage.c daemon/base/stage.h \
	daemon/base/vector.c daemon/base/vector.h

daemon_queue_files = \
	daemon/queue/queue.c daemon/queue/queue.h

daemon_plan_files = \
	daemon/plan/assembly.c daemon/plan/assembly.h \
	daemon/plan/bind.c daemon/plan/bind.h \
	daemon/plan/budget.h \
	daemon/plan/kernels.c daemon/plan/kernels.h \
	daemon/plan/layout.c daemon/plan/layout.h \
	daemon/plan/plan.c daemon/plan/plan.h \
	daemon/plan/ranges.h \
	daemon/plan/schedule.c daemon/plan/schedule.h \
	daemon/plan/sort.c daemon/plan/sort.h \
	daemon/plan/uploads.c daemon/plan/uploads.h

daemon_codecs_files = \
	daemon/codecs/deflate.c daemon/codecs/deflate.h \
	daemon/codecs/filter_runs.c daemon/codecs/filter_runs.h \
	daemon/codecs/lz.c daemon/codecs/lz.h \
	daemon/codecs/tokens.c daemon/codecs/tokens.h \
	daemon/codecs/zstd.c daemon/codecs/zstd.h \
	daemon/codecs/zstd_dictionary.c daemon/codecs/zstd_dictionary.h

daemon_formats_files = \
	daemon/formats/batch.c daemon/formats/batch.h \
	daemon/formats/chunk_planner.c \
	daemon/formats/chunk_reader.c daemon/formats/chunk_reader.h \
	daemon/formats/deflate.c \
	daemon/formats/deflate_wrapper.c daemon/formats/deflate_wrapper.h \
	daemon/formats/format.c daemon/formats/format.h \
	daemon/formats/lz4.c \
	daemon/formats/openzl/answers.c daemon/formats/openzl/answers.h \
	daemon/formats/openzl/bundle.c daemon/formats/openzl/bundle.h \
	daemon/formats/openzl/checksums.c daemon/formats/openzl/checksums.h \
	daemon/formats/openzl/chunk.c daemon/formats/openzl/chunk.h \
	daemon/formats/openzl/codecs.c daemon/formats/openzl/codecs.h \
	daemon/formats/openzl/codecs/bits.c \
	daemon/formats/openzl/codecs/conversions.c \
	daemon/formats/openzl/codecs/entropy.c \
	daemon/formats/openzl/codecs/lz.c \
	daemon/formats/openzl/codecs/lz4.c \
	daemon/formats/openzl/codecs/numbers.c \
	daemon/formats/openzl/codecs/partition.c \
	daemon/formats/openzl/codecs/records.c \
	daemon/formats/openzl/codecs/segments.c daemon/formats/openzl/codecs/segments.h \
	daemon/formats/openzl/codecs/strings.c \
	daemon/formats/openzl/codecs/zstd.c \
	daemon/formats/openzl/execution.c daemon/formats/openzl/execution.h \
	daemon/formats/openzl/graph.c daemon/formats/openzl/graph.h \
	daemon/formats/openzl/node.c daemon/formats/openzl/node.h \
	daemon/formats/openzl/openzl.c \
	daemon/formats/openzl/outputs.c daemon/formats/openzl/outputs.h \
	daemon/formats/openzl/planner.c daemon/formats/openzl/planner.h \
	daemon/formats/openzl/sums.c daemon/formats/openzl/sums.h \
	daemon/formats/passes.c daemon/formats/passes.h \
	daemon/formats/slice.c daemon/formats/slice.h \
	daemon/formats/snappy.c daemon/formats/snappy.h \
	daemon/formats/stage_planner.c daemon/formats/stage_planner.h \
	daemon/formats/token_planner.c daemon/formats/token_planner.h \
	daemon/formats/token_reader.c daemon/formats/token_reader.h \
	daemon/formats/warc.c daemon/formats/warc.h \
	daemon/formats/zstd.c daemon/formats/zstd.h

daemon_cpu_files = \
	daemon/cpu/chunk_decoder.c \
	daemon/cpu/decoder.c daemon/cpu/decoder.h \
	daemon/cpu/deflate_decoder.c \
	daemon/cpu/deflate_header.c daemon/cpu/deflate_header.h \
	daemon/cpu/filters.c daemon/cpu/filters.h \
	daemon/cpu/pool.c daemon/cpu/pool.h \
	daemon/cpu/split.c daemon/cpu/split.h \
	daemon/cpu/stage_decoder.c \
	daemon/cpu/token_decoder.c \
	daemon/cpu/workspace.c daemon/cpu/workspace.h \
	daemon/cpu/zstd_decoder.c \
	daemon/cpu/zstd_offsets.c daemon/cpu/zstd_offsets.h

daemon_device_files = \
	daemon/device/driver/context.c daemon/device/driver/context.h \
	daemon/device/driver/info.c daemon/device/driver/info.h \
	daemon/device/driver/program.c daemon/device/driver/program.h \
	daemon/device/driver/tuning.c daemon/device/driver/tuning.h \
	daemon/device/fleet/devices.c daemon/device/fleet/devices.h \
	daemon/device/fleet/diagnosis.c daemon/device/fleet/diagnosis.h \
	daemon/device/fleet/discovery.c daemon/device/fleet/discovery.h \
	daemon/device/fleet/supervisor.c daemon/device/fleet/supervisor.h \
	daemon/device/memory/budget.c daemon/device/memory/budget.h \
	daemon/device/memory/imports.c daemon/device/memory/imports.h \
	daemon/device/memory/region_buffers.c daemon/device/memory/region_buffers.h \
	daemon/device/memory/resident.c daemon/device/memory/resident.h \
	daemon/device/memory/staging.c daemon/device/memory/staging.h \
	daemon/device/run/checksums.c daemon/device/run/checksums.h \
	daemon/device/run/device.c daemon/device/run/device.h \
	daemon/device/run/executor.c daemon/device/run/executor.h \
	daemon/device/run/gather.c daemon/device/run/gather.h \
	daemon/device/run/pipeline.c daemon/device/run/pipeline.h \
	daemon/device/run/scatter.c daemon/device/run/scatter.h \
	daemon/device/run/transfer.c daemon/device/run/transfer.h \
	daemon/device/run/transfer_trial.c daemon/device/run/transfer_trial.h \
	daemon/device/run/trial.c daemon/device/run/trial.h \
	daemon/device/run/unpack.c daemon/device/run/unpack.h \
	daemon/device/run/workers.c daemon/device/run/workers.h

daemon_route_files = \
	daemon/route/assignment.c daemon/route/assignment.h \
	daemon/route/explain.c daemon/route/explain.h \
	daemon/route/router.c daemon/route/router.h \
	daemon/route/service.c daemon/route/service.h

daemon_server_files = \
	daemon/server/connection/connection.c daemon/server/connection/connection.h \
	daemon/server/connection/holes.c daemon/server/connection/holes.h \
	daemon/server/connection/jobs.c daemon/server/connection/jobs.h \
	daemon/server/connection/mailbox.c daemon/server/connection/mailbox.h \
	daemon/server/connection/mapping.c daemon/server/connection/mapping.h \
	daemon/server/connection/resource.c daemon/server/connection/resource.h \
	daemon/server/connection/server.c daemon/server/connection/server.h \
	daemon/server/connection/thread_pool.c daemon/server/connection/thread_pool.h \
	daemon/server/connection/transport.c daemon/server/connection/transport.h \
	daemon/server/connection/user.c daemon/server/connection/user.h \
	daemon/server/connection/windows.c daemon/server/connection/windows.h \
	daemon/server/handlers/call.c daemon/server/handlers/call.h \
	daemon/server/handlers/decode.c daemon/server/handlers/decode.h \
	daemon/server/handlers/dictionaries.c daemon/server/handlers/dictionaries.h \
	daemon/server/handlers/dispatch.c daemon/server/handlers/dispatch.h \
	daemon/server/handlers/queries.c daemon/server/handlers/queries.h \
	daemon/server/handlers/regions.c daemon/server/handlers/regions.h \
	daemon/server/handlers/streams.c daemon/server/handlers/streams.h \
	daemon/server/handlers/work.c daemon/server/handlers/work.h \
	daemon/server/loop/clients.c daemon/server/loop/clients.h \
	daemon/server/loop/event_loop.c daemon/server/loop/event_loop.h \
	daemon/server/loop/listener.c daemon/server/loop/listener.h \
	daemon/server/loop/pacing.c daemon/server/loop/pacing.h \
	daemon/server/loop/watchdog.c daemon/server/loop/watchdog.h

libdaemon_a_SOURCES = \
	$(daemon_base_files) $(daemon_queue_files) $(daemon_plan_files) $(daemon_codecs_files) $(daemon_formats_files) \
	$(daemon_cpu_files) $(daemon_device_files) $(daemon_route_files) $(daemon_server_files)
nodist_libdaemon_a_SOURCES = kernels.c
daemon_libraries = $(DAEMON_LIBS) $(JANSSON_LIBS) $(CODEC_LIBS) -ldl -lm

thawd_SOURCES = daemon/main.c
thawd_LDADD = libdaemon.a libcommon.la $(daemon_libraries)

# ---- thaw and thawctl. They hold the library's code, so they are real executables even before they are installed.

lib_cli_files = \
	lib/cli/arguments.c lib/cli/arguments.h \
	lib/cli/connect.c lib/cli/connect.h \
	lib/cli/contents.c lib/cli/contents.h \
	lib/cli/message.c lib/cli/message.h

libcli_a_SOURCES = $(lib_cli_files)

lib_cli_thaw_files = \
	lib/cli/thaw/ahead.c lib/cli/thaw/ahead.h \
	lib/cli/thaw/decoder.c lib/cli/thaw/decoder.h \
	lib/cli/thaw/file.c lib/cli/thaw/file.h \
	lib/cli/thaw/files.c lib/cli/thaw/files.h \
	lib/cli/thaw/frames.c lib/cli/thaw/frames.h \
	lib/cli/thaw/gzip_label.c lib/cli/thaw/gzip_label.h \
	lib/cli/thaw/input.c lib/cli/thaw/input.h \
	lib/cli/thaw/inputs.c lib/cli/thaw/inputs.h \
	lib/cli/thaw/list.c lib/cli/thaw/list.h \
	lib/cli/thaw/main.c \
	lib/cli/thaw/names.c lib/cli/thaw/names.h \
	lib/cli/thaw/options.c lib/cli/thaw/options.h \
	lib/cli/thaw/output.c lib/cli/thaw/output.h \
	lib/cli/thaw/progress.c lib/cli/thaw/progress.h \
	lib/cli/thaw/removal.c lib/cli/thaw/removal.h \
	lib/cli/thaw/tools.c lib/cli/thaw/tools.h \
	lib/cli/thaw/usage.c lib/cli/thaw/usage.h

thaw_SOURCES = $(lib_cli_thaw_files)
thaw_LDADD = libcli.a libclient.la

# thawcat is thaw by another name.
noinst_SCRIPTS = thawcat
CLEANFILES += thawcat

thawcat:
	$(AM_V_GEN)ln -sf thaw$(EXEEXT) $@

install-exec-hook:
	ln -sf thaw$(EXEEXT) '$(DESTDIR)$(bindir)/thawcat'

completiondir = $(datadir)/bash-completion/completions
EXTRA_DIST += lib/cli/thaw/completion.bash

install-data-hook:
	$(MKDIR_P) '$(DESTDIR)$(completiondir)'
	$(INSTALL_DATA) $(srcdir)/lib/cli/thaw/completion.bash '$(DESTDIR)$(completiondir)/thaw'
	ln -sf thaw '$(DESTDIR)$(completiondir)/thawcat'
	ln -sf thaw '$(DESTDIR)$(completiondir)/thawctl'
if HAVE_LOWDOWN
	ln -sf thaw.1 '$(DESTDIR)$(man1dir)/thawcat.1'
endif

uninstall-hook:
	rm -f '$(DESTDIR)$(bindir)/thawcat' '$(DESTDIR)$(man1dir)/thawcat.1'
	for name in thaw thawcat thawctl; do rm -f '$(DESTDIR)$(completiondir)'/$$name; done

libworkload_a_SOURCES = \
	lib/cli/thawctl/workload.c lib/cli/thawctl/workload.h \
	lib/cli/thawctl/workload_formats.c lib/cli/thawctl/workload_formats.h \
	lib/cli/thawctl/workload_make.c

thawctl_SOURCES = \
	lib/cli/thawctl/bench.c lib/cli/thawctl/bench.h \
	lib/cli/thawctl/bench_table.c lib/cli/thawctl/bench_table.h \
	lib/cli/thawctl/crew.c lib/cli/thawctl/crew.h \
	lib/cli/thawctl/dot.c lib/cli/thawctl/dot.h \
	lib/cli/thawctl/explain.c lib/cli/thawctl/explain.h \
	lib/cli/thawctl/inspect.c lib/cli/thawctl/inspect.h \
	lib/cli/thawctl/main.c \
	lib/cli/thawctl/options.c lib/cli/thawctl/options.h \
	lib/cli/thawctl/query.c lib/cli/thawctl/query.h \
	lib/cli/thawctl/worker.c lib/cli/thawctl/worker.h
thawctl_LDADD = libworkload.a libcli.a libclient.la $(JANSSON_LIBS) $(CODEC_LIBS)

# ---- The Python package, which pip builds

python_package = \
	lib/python/LICENSE \
	lib/python/bundle \
	lib/python/bundle-requirements.txt \
	lib/python/launcher.py \
	lib/python/native/array.c lib/python/native/array.h \
	lib/python/native/batch.c lib/python/native/batch.h \
	lib/python/native/connection.c lib/python/native/connection.h \
	lib/python/native/dlpack.c lib/python/native/dlpack.h \
	lib/python/native/file.c lib/python/native/file.h \
	lib/python/native/memory.c lib/python/native/memory.h \
	lib/python/native/module.c \
	lib/python/native/native.c lib/python/native/native.h \
	lib/python/native/view.c lib/python/native/view.h \
	lib/python/pyproject.toml \
	lib/python/setup.py \
	lib/python/test-requirements-current.txt \
	lib/python/test-requirements.txt \
	lib/python/thaw/__init__.py \
	lib/python/thaw/_buffer.py \
	lib/python/thaw/_client.py \
	lib/python/thaw/_cuda.py \
	lib/python/thaw/_errors.py \
	lib/python/thaw/_file.py \
	lib/python/thaw/_native.pyi \
	lib/python/thaw/_options.py \
	lib/python/thaw/_session.py \
	lib/python/thaw/arrays/__init__.py \
	lib/python/thaw/arrays/_chunks.py \
	lib/python/thaw/arrays/_hdf5.py \
	lib/python/thaw/arrays/_results.py \
	lib/python/thaw/arrays/_selection.py \
	lib/python/thaw/arrays/_zarr.py \
	lib/python/thaw/arrays/_zarr_layout.py \
	lib/python/thaw/py.typed \
	lib/python/thaw/zarr.py

EXTRA_DIST += $(python_package) tests/system/wheel

wheel: all
	test -e wheel-tools/bin/pip || python3 -m venv wheel-tools
	wheel-tools/bin/pip install --quiet --requirement $(srcdir)/lib/python/bundle-requirements.txt
	PATH='$(abs_builddir)/wheel-tools/bin':"$$PATH" $(srcdir)/lib/python/bundle .

# ---- The manual

manuals = \
	man/libthaw.3.md \
	man/thaw-changes.7.md \
	man/thaw-deploy.7.md \
	man/thaw-design.7.md \
	man/thaw-formats.7.md \
	man/thaw-kernels.7.md \
	man/thaw-performance.7.md \
	man/thaw-protocol.7.md \
	man/thaw-python.7.md \
	man/thaw.1.md \
	man/thawctl.1.md \
	man/thawd.8.md

if HAVE_LOWDOWN
man_MANS = $(manuals:.md=)
CLEANFILES += $(man_MANS)

$(man_MANS): $(manuals)
	$(AM_V_GEN)$(MKDIR_P) man && \
	$(LOWDOWN) -s -Tman --out-no-smarty -m source='$(PACKAGE_STRING)' -o $@ $(srcdir)/$@.md
endif

# ---- The system service

dist_systemdsystemunit_DATA = systemd/thawd.socket systemd/thawd-nvidia.service
systemdsystemunit_DATA = systemd/thawd.service
dist_systemduserunit_DATA = systemd/user/thawd.socket
systemduserunit_DATA = systemd/user/thawd.service
sysusers_DATA = systemd/thaw.conf
EXTRA_DIST += systemd/thaw.sysusers systemd/thawd.conf systemd/thawd.service.in systemd/user/thawd.service.in
CLEANFILES += $(systemdsystemunit_DATA) $(systemduserunit_DATA) $(sysusers_DATA)

systemd/thawd.service systemd/user/thawd.service: systemd/thawd.service.in systemd/user/thawd.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(SED) 's|[@]bindir[@]|$(bindir)|g' $(srcdir)/$@.in >$@

systemd/thaw.conf: systemd/thaw.sysusers
	$(AM_V_GEN)$(MKDIR_P) systemd && cat $(srcdir)/systemd/thaw.sysusers >$@

# It holds $(sysconfdir).
daemon/base/options.o: Makefile

# An operator's own settings are neither replaced nor removed.
installed_config = $(DESTDIR)$(sysconfdir)/thaw/thawd.conf

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(sysconfdir)/thaw'
	test -e '$(installed_config)' || $(INSTALL_DATA) $(srcdir)/systemd/thawd.conf '$(installed_config)'

uninstall-local:
	if cmp -s $(srcdir)/systemd/thawd.conf '$(installed_config)'; then rm '$(installed_config)'; fi

# ---- The Debian package, built from the tarball

EXTRA_DIST += systemd/debian/control systemd/debian/rules
deb = $(PACKAGE)_$(VERSION)_$$(dpkg --print-architecture).deb

# The tarball's sources. They are built in _build/sub, as in distcheck, so that its build can be used again.
tree = tarball-build/$(distdir)

unpack: dist
	rm -rf tarball-build && mkdir tarball-build && tar -xf $(distdir).tar.xz -C tarball-build

deb: unpack
	$(MAKE) $(AM_MAKEFLAGS) deb-from-tree
	rm -rf tarball-build

deb-from-tree:
	cd $(tree) && cp -R systemd/debian debian && \
	printf '%s (%s) unstable; urgency=medium\n\n  * Built from %s.\n\n -- %s  %s\n' $(PACKAGE) $(VERSION) \
		$(distdir).tar.xz "$$($(SED) -n 's/^Maintainer: //p' debian/control)" "$$(date -R)" >debian/changelog && \
	MAKEFLAGS= dpkg-buildpackage --build=binary --no-sign --no-pre-clean
	mv tarball-build/$(deb) .

# ---- Tests

check_LIBRARIES = libsupport.a
libsupport_a_SOURCES = \
	tests/support/cases.c tests/support/cases.h \
	tests/support/check.h \
	tests/support/deflate_cases.h \
	tests/support/deflate_streams.c tests/support/deflate_streams.h \
	tests/support/device_rig.c tests/support/device_rig.h \
	tests/support/encoders.c tests/support/encoders.h \
	tests/support/fixture.c tests/support/fixture.h \
	tests/support/frames.c tests/support/frames.h \
	tests/support/mutants.c tests/support/mutants.h \
	tests/support/samples.c tests/support/samples.h \
	tests/support/service_rig.c tests/support/service_rig.h \
	tests/support/token_streams.c tests/support/token_streams.h \
	tests/support/toy_plans.c tests/support/toy_plans.h

# Each program is built from the one file of its name.
LDADD = libsupport.a libworkload.a libdaemon.a libclient.la $(CMOCKA_LIBS) $(daemon_libraries)

c_tests = \
	tests/kernel/test_bad_frames \
	tests/kernel/test_deflate_bad_streams \
	tests/kernel/test_deflate_round_trips \
	tests/kernel/test_deflate_sections \
	tests/kernel/test_device_resources \
	tests/kernel/test_entropy \
	tests/kernel/test_execution \
	tests/kernel/test_mutations \
	tests/kernel/test_round_trips \
	tests/kernel/test_token_bad_input \
	tests/kernel/test_token_round_trips \
	tests/kernel/test_token_verdicts \
	tests/kernel/test_transfers \
	tests/kernel/test_verdicts \
	tests/service/test_library_connect \
	tests/service/test_library_decode \
	tests/service/test_library_device_regions \
	tests/service/test_library_files \
	tests/service/test_library_memory \
	tests/service/test_library_outputs \
	tests/service/test_library_recovery \
	tests/service/test_library_sharing \
	tests/service/test_library_streams \
	tests/service/test_library_submit \
	tests/unit/test_assignment \
	tests/unit/test_cursor \
	tests/unit/test_cpu_tasks \
	tests/unit/test_diagnosis \
	tests/unit/test_fair_turns \
	tests/unit/test_gzip_headers \
	tests/unit/test_layout \
	tests/unit/test_queue \
	tests/unit/test_ranges \
	tests/unit/test_schedule \
	tests/unit/test_shape \
	tests/unit/test_token_planner \
	tests/unit/test_tuning \
	tests/unit/test_unpack \
	tests/unit/test_zstd_headers \
	tests/unit/test_zstd_planner

python_tests = \
	tests/service/test_batching.py \
	tests/service/test_benchmark.py \
	tests/service/test_boundaries.py \
	tests/service/test_canary.py \
	tests/service/test_chunks.py \
	tests/service/test_cpu_streams.py \
	tests/service/test_cpu_verdicts.py \
	tests/service/test_deflate_containers.py \
	tests/service/test_device_memory.py \
	tests/service/test_device_regions.py \
	tests/service/test_drivers.py \
	tests/service/test_fairness.py \
	tests/service/test_folding.py \
	tests/service/test_holes.py \
	tests/service/test_in_flight.py \
	tests/service/test_leftovers.py \
	tests/service/test_library_interface.py \
	tests/service/test_limits.py \
	tests/service/test_long_dispatches.py \
	tests/service/test_metrics.py \
	tests/service/test_openzl_damage.py \
	tests/service/test_openzl_handmade.py \
	tests/service/test_openzl_lz4.py \
	tests/service/test_openzl_plans.py \
	tests/service/test_openzl_reference.py \
	tests/service/test_private_daemon.py \
	tests/service/test_programs.py \
	tests/service/test_protocol.py \
	tests/service/test_python_arrays.py \
	tests/service/test_python_cuda.py \
	tests/service/test_python_decode.py \
	tests/service/test_python_file.py \
	tests/service/test_python_hdf5.py \
	tests/service/test_python_install.py \
	tests/service/test_python_openzl.py \
	tests/service/test_python_parquet.py \
	tests/service/test_python_recipes.py \
	tests/service/test_python_sharing.py \
	tests/service/test_python_torch.py \
	tests/service/test_python_zarr.py \
	tests/service/test_queued_feeds.py \
	tests/service/test_recovery.py \
	tests/service/test_regions.py \
	tests/service/test_replay_flag.py \
	tests/service/test_stage.py \
	tests/service/test_seeking.py \
	tests/service/test_seeking_in_gzip.py \
	tests/service/test_checkpoints.py \
	tests/service/test_startup.py \
	tests/service/test_suffixes.py \
	tests/service/test_thaw.py \
	tests/service/test_thaw_beside_zstd.py \
	tests/service/test_thaw_formats.py \
	tests/service/test_thaw_names.py \
	tests/service/test_thaw_recovery.py \
	tests/service/test_thaw_safety.py \
	tests/service/test_thawctl.py \
	tests/service/test_thawctl_graphs.py \
	tests/service/test_token_containers.py \
	tests/service/test_tools_on_demand.py \
	tests/service/test_typed_limits.py \
	tests/service/test_units.py \
	tests/service/test_warc.py \
	tests/service/test_windows.py \
	tests/service/test_wire_streams.py

EXTRA_DIST += \
	tests/bench/arrays.py \
	tests/bench/fairness.py \
	tests/bench/files.py \
	tests/bench/gzip_members \
	tests/bench/openzl_workloads.py \
	tests/bench/slow_inputs.py \
	tests/bench/small_files \
	tests/bench/table \
	tests/fuzz/run \
	tests/kernel/oclgrind \
	tests/kernel/portability \
	tests/kernel/small_openzl_frames.py \
	tests/service/arrays_support.py \
	tests/service/chunk_support.py \
	tests/service/cli_support.py \
	tests/service/container_support.py \
	tests/service/containers.py \
	tests/service/long_members.py \
	tests/service/cpu_support.py \
	tests/service/cuda_support.py \
	tests/service/faults.py \
	tests/service/floods.py \
	tests/service/harness.py \
	tests/service/hdf5_support.py \
	tests/service/openzl_chains.py \
	tests/service/openzl_support.py \
	tests/service/python_support.py \
	tests/service/specimens.py \
	tests/service/stage_support.py \
	tests/service/sweep_faults.py \
	tests/service/threads.supp \
	tests/service/wire.py \
	tests/service/zarr_support.py \
	tests/style/includes \
	tests/support/openzl_columns.py \
	tests/support/openzl_frames.py \
	tests/support/openzl_graphs.py \
	tests/support/openzl_writer.py \
	tests/support/slow_chunks.py \
	tests/support/slow_input.py \
	tests/support/slow_openzl.py \
	tests/support/slow_streams.py \
	tests/system/boot \
	tests/system/guest \
	tests/system/install \
	tests/system/soak

# The benchmark is built with the tests, and run by hand. nvCOMP goes into nothing else.
tests_bench_on_device_SOURCES = \
	tests/bench/link.c tests/bench/link.h \
	tests/bench/on_device.c \
	tests/bench/rig.h \
	tests/bench/thaw_rig.c
tests_bench_on_device_CPPFLAGS = $(AM_CPPFLAGS) $(NVCOMP_CPPFLAGS)
tests_bench_on_device_LDADD = libworkload.a libdaemon.a libcommon.la $(daemon_libraries) $(NVCOMP_LIBS)
if HAVE_NVCOMP
tests_bench_on_device_SOURCES += tests/bench/nvcomp_rig.c
else
not_tidied = tests/bench/nvcomp_rig.c
endif

# Otherwise objects from before --with-nvcomp would stay, and leave nvCOMP out.
$(tests_bench_on_device_OBJECTS): Makefile

check_PROGRAMS = $(c_tests) tests/bench/on_device

check_PROGRAMS += device_region
device_region_SOURCES = \
	tests/bench/device_region/cuda.c tests/bench/device_region/cuda.h \
	tests/bench/device_region/main.c
device_region_LDADD = libworkload.a libcli.a libclient.la $(JANSSON_LIBS) $(CODEC_LIBS) -ldl -lm

check_PROGRAMS += longest_dispatch
longest_dispatch_SOURCES = \
	tests/bench/longest_dispatch/main.c
check_PROGRAMS += tests/kernel/print_options
check_PROGRAMS += tests/kernel/simulated
tests_kernel_simulated_SOURCES = tests/kernel/simulated.c tests/kernel/simulator.c tests/kernel/simulator.h

# Preloaded into thawd, to fail its calls. It comes before a sanitizer's runtime, and so is built without CFLAGS.
faults_sources = \
	tests/faults/calls.c \
	tests/faults/disguise.c \
	tests/faults/drivers.c \
	tests/faults/faults.h \
	tests/faults/opencl.h \
	tests/faults/sites.c
EXTRA_DIST += $(faults_sources) tests/faults/profiles
EXTRA_DIST += tests/service/file_calls.c
check_SCRIPTS = faults.so file_calls.so
CLEANFILES += $(check_SCRIPTS)

file_calls.so: tests/service/file_calls.c
	$(AM_V_CCLD)$(CC) $(AM_CPPFLAGS) $(CPPFLAGS) $(AM_CFLAGS) -U_FORTIFY_SOURCE -O1 -g -fPIC -shared $< -o $@

faults.so: $(faults_sources)
	$(AM_V_CCLD)$(CC) $(AM_CPPFLAGS) $(CPPFLAGS) $(AM_CFLAGS) -O1 -g -fPIC -shared $(srcdir)/tests/faults/*.c -ldl -o $@

TESTS = $(c_tests) $(python_tests)
TEST_EXTENSIONS = .py
PY_LOG_COMPILER = python3

# The tests' Python packages, and the linters, at their pinned versions. Several builds can share one folder.
VENV = $(abs_builddir)/venv
requirements = $(srcdir)/lib/python/test-requirements.txt
check_DATA = python-packages current-libraries

python-packages:
	stamp='$(VENV)'/installed-$$(cksum <$(requirements) | tr ' ' -); test -e "$$stamp" || { \
	mkdir -p '$(VENV)' && python3 -m venv "$$(realpath '$(VENV)')" && \
	'$(VENV)/bin/pip' install --quiet --requirement $(requirements) && touch "$$stamp"; }

# The CPU engine's tests also run with newer libraries than a distribution has, and are skipped without micromamba.
library_versions = zstd=1.5.7 lz4-c=1.10.0 snappy=1.2.2 isa-l=2.32.1 libdeflate=1.26 zlib=1.3.2

current-libraries: python-packages
	! command -v micromamba >/dev/null || grep -sqxF '$(library_versions)' '$(VENV)/libraries/installed.txt' || { \
	micromamba create --quiet --yes --prefix '$(VENV)/libraries' --override-channels --channel conda-forge \
		$(library_versions) && echo '$(library_versions)' >'$(VENV)/libraries/installed.txt'; }

# PoCL takes long to build the kernels, so all tests share one cache. THAW_TEST_CACHE names another.
AM_TESTS_ENVIRONMENT = \
	export THAW_BIN='$(abs_builddir)' CC='$(CC)' CFLAGS='$(CFLAGS)' LDFLAGS='$(LDFLAGS)' PYTHONDONTWRITEBYTECODE=1; \
	export PATH='$(VENV)/bin':"$$PATH":'$(abs_builddir)/tools'; \
	export XDG_CACHE_HOME="$${THAW_TEST_CACHE:-$(abs_builddir)/test-cache}";

if !HAVE_CMOCKA
$(libsupport_a_OBJECTS): missing-cmocka
endif
missing-cmocka:
	@echo "The tests need cmocka: install it, and run configure again." >&2; exit 1

distclean-local:
	rm -rf fuzz-work python python-build python.lock tarball-build test-cache thaw-*.whl tools tsan venv vm wheel-tools

# ---- Tests that take long or need more, and are not part of `make check`

check-install: unpack
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/system/install $(tree) $(INSTALL_CONFIGURE_FLAGS)

# distcheck, the package and check-install, from one build with the package's flags. distcheck has a hook between its
# build and its tests, which keeps a copy. Configured anew, that copy builds again only what holds a path.
check-tarball:
	rm -rf tarball-build && mkdir tarball-build
	eval "$$(DEB_BUILD_MAINT_OPTIONS=hardening=+all DEB_CFLAGS_APPEND=-Werror dpkg-buildflags --export=sh)" && \
	$(MAKE) $(AM_MAKEFLAGS) distcheck DISTCHECK_CONFIGURE_FLAGS=--quiet TESTS= check_PROGRAMS= check_LIBRARIES= \
		check_DATA= AM_DISTCHECK_DVI_TARGET=copy-tree copy='$(abs_builddir)/$(tree)'
	$(MAKE) $(AM_MAKEFLAGS) deb-from-tree
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/system/install $(tree)

copy-tree:
	cp -a '$(abs_top_srcdir)' '$(copy)' && chmod -R u+w '$(copy)'

check-soak: all python-packages
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/system/soak $(SOAK_FLAGS)

check-portability: all $(check_PROGRAMS) python-packages
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/kernel/portability $(PORTABILITY_FLAGS)

check-oclgrind: all $(check_PROGRAMS) python-packages
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/kernel/oclgrind $(OCLGRIND_FLAGS)

check-faults: all faults.so python-packages
	$(AM_TESTS_ENVIRONMENT) python3 $(srcdir)/tests/service/sweep_faults.py

check-drivers: all faults.so $(check_PROGRAMS) python-packages
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/faults/profiles $(DRIVERS_FLAGS)

# The fuzz targets hold the daemon's code once more, as clang instruments it.
CLANG = clang
fuzz_flags = -O1 -g -fno-omit-frame-pointer -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all

EXTRA_LIBRARIES = libfuzzed.a
libfuzzed_a_SOURCES = $(libdaemon_a_SOURCES) $(libcommon_la_SOURCES) tests/fuzz/fuzz.h
nodist_libfuzzed_a_SOURCES = kernels.c
libfuzzed_a_CFLAGS = $(AM_CFLAGS)

fuzz_targets = tests/fuzz/planner tests/fuzz/protocol
EXTRA_PROGRAMS = $(fuzz_targets)
CLEANFILES += $(EXTRA_LIBRARIES) $(EXTRA_PROGRAMS)
tests_fuzz_planner_SOURCES = tests/fuzz/planner.c tests/fuzz/mock_device.c tests/fuzz/mock_device.h
tests_fuzz_planner_LDADD = libfuzzed.a $(daemon_libraries)
tests_fuzz_protocol_LDADD = libfuzzed.a $(daemon_libraries)

check-fuzz: python-packages
	$(MAKE) $(AM_MAKEFLAGS) CC='$(CLANG)' CFLAGS='$(fuzz_flags)' $(fuzz_targets)
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/fuzz/run --work fuzz-work $(FUZZ_FLAGS)

# Likewise for ThreadSanitizer. The tests find the other programs beside these.
EXTRA_PROGRAMS += tsan/thawd tsan/thaw tsan/test_library_files
tsan_common = $(libcommon_la_SOURCES) tests/support/thread_sanitizer.c
tsan_thaw_SOURCES = $(thaw_SOURCES) $(libcli_a_SOURCES) $(libclient_la_SOURCES) $(tsan_common)
tsan_thaw_CFLAGS = $(tsan_thawd_CFLAGS)
tsan_thaw_LDADD =
tsan_test_library_files_SOURCES = tests/service/test_library_files.c $(libclient_la_SOURCES) $(tsan_common)
tsan_test_library_files_CFLAGS = $(tsan_thawd_CFLAGS)
tsan_test_library_files_LDADD = libsupport.a $(CMOCKA_LIBS) $(daemon_libraries)
tsan_thawd_SOURCES = $(thawd_SOURCES) $(libdaemon_a_SOURCES) $(tsan_common)
nodist_tsan_thawd_SOURCES = kernels.c
tsan_thawd_CFLAGS = $(AM_CFLAGS) -fsanitize=thread
tsan_thawd_LDADD = $(daemon_libraries)
THREADED_TESTS = batching canary cpu_streams device_memory device_regions drivers fairness holes in_flight leftovers \
	limits long_dispatches metrics private_daemon programs protocol queued_feeds recovery regions replay_flag stage \
	startup thaw_recovery typed_limits windows wire_streams

check-threads: all faults.so tsan/thawd tsan/thaw tsan/test_library_files python-packages
	ln -sf ../thawctl ../faults.so tsan
	$(AM_TESTS_ENVIRONMENT) export THAW_BIN='$(abs_builddir)/tsan'; \
	export TSAN_OPTIONS='halt_on_error=1 exitcode=86 suppressions=$(abs_srcdir)/tests/service/threads.supp'; \
	tsan/test_library_files cpu || exit; \
	printf '%s\n' $(THREADED_TESTS) | xargs -P "$$(nproc)" -I {} sh -c \
		'python3 $(srcdir)/tests/service/test_{}.py >tsan/{}.log 2>&1 && echo PASS: {} || { cat tsan/{}.log; exit 1; }'

# The current Zarr needs a newer Python than Debian 12 has.
current_python = $(VENV)/current-python
current_requirements = $(srcdir)/lib/python/test-requirements-current.txt

check-current-zarr: all python-packages
	test -e '$(current_python)/bin/python' || if python3 -c 'import sys; sys.exit(sys.version_info < (3, 12))'; \
	then python3 -m venv '$(current_python)'; \
	else micromamba create --quiet --yes --prefix '$(current_python)' --override-channels --channel conda-forge \
		python=3.12 pip; fi
	'$(current_python)/bin/python' -m pip install --quiet --requirement $(current_requirements)
	$(AM_TESTS_ENVIRONMENT) '$(current_python)/bin/python' $(srcdir)/tests/service/test_python_zarr.py
	$(AM_TESTS_ENVIRONMENT) '$(current_python)/bin/python' $(srcdir)/tests/service/test_python_arrays.py

check-boot: deb
	$(srcdir)/tests/system/boot $(deb) vm

CLANG_TIDY = clang-tidy

tidy:
	printf '$(abs_srcdir)/%s\n' $(DIST_SOURCES) $(python_package) | grep '\.c$$' | sort -u | \
	grep -vxF '$(abs_srcdir)/$(not_tidied)' | xargs -P "$$(nproc)" -I {} \
	$(CLANG_TIDY) --quiet {} -- $(DEFS) $(AM_CPPFLAGS) $(NVCOMP_CPPFLAGS) $(CPPFLAGS) $(AM_CFLAGS) \
		-isystem "$$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')" -fno-caret-diagnostics

.PHONY: check-boot check-drivers check-faults check-fuzz check-install check-oclgrind check-portability check-soak check-threads check-current-zarr
.PHONY: wheel
.PHONY: check-tarball copy-tree deb deb-from-tree unpack python-packages current-libraries missing-cmocka tidy
