PYTHON ?= python3
BIN = .venv/bin
VM = $(BIN)/python -m tests.vm
PYTEST = pytest -p no:cacheprovider -p no:hypothesispytest --timeout=600 --color=no --tb=short
# Debian packages. Any that are missing are installed, with sudo if need be.
TO_BUILD = clang gcc libc6-dev libbpf-dev python3-venv python3-dev
FOR_GUESTS = qemu-system-x86 busybox-static cpio e2fsprogs kmod xz-utils debian-archive-keyring
TO_TEST = blender bpftool systemd util-linux time libmunge2 slurm-wlm-basic-plugins \
	python3-bpfcc $(FOR_THE_DEB)
FOR_THE_DEB = python3-cffi-backend python3-click python3-prometheus-client python3-psutil \
	python3-pyroute2 python3-tqdm
# These would start services, so they are only unpacked, for the guests.
SERVICES = slurmd slurmctld slurm-client munge prometheus
PEERS = earlyoom nohang oomd systemd-oomd
# What depends most on the kernel runs on both; the rest on one.
ON_BOTH = $(patsubst %,tests/guest/test_%.py,enforcement blender run crashes awkward_memory hosts)
INSTALL = sh packaging/need.sh

.PHONY: test lint unit scenarios soak fuzz bench demo dist ready clean

test: lint unit scenarios

lint: ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

unit: ready
	$(INSTALL) git chromium
	$(INSTALL) --unpack prometheus
	$(BIN)/pytest -q

scenarios: dist build/leak build/rqd
	$(INSTALL) $(FOR_GUESTS) $(TO_TEST)
	$(INSTALL) --unpack $(SERVICES)
	$(VM) --kernel 6.1 --numa -- $(PYTEST) tests/guest
	$(VM) --kernel 6.12 --numa -- $(PYTEST) $(ON_BOTH) -m "not once"
	$(VM) --kernel 6.12 --memory 4096 -- $(PYTEST) tests/schedulers
	$(VM) --kernel 6.12 --systemd -- $(PYTEST) tests/systemd

dist: ready
	$(INSTALL) rpm lintian
	$(BIN)/python packaging/dist.py
	lintian --fail-on error dist/*.deb

soak: ready
	$(INSTALL) $(FOR_GUESTS)
	$(VM) --timeout 7200 -- python -m tests.guest.soak
	$(VM) -- env ENFORCER_FAULTS=200 $(PYTEST) tests/guest/test_crashes.py -k random_moments

fuzz: ready
	$(BIN)/python -m tests.fuzz -max_total_time=300

bench: ready
	$(INSTALL) --unpack $(PEERS)
	$(INSTALL) $(FOR_GUESTS) blender systemd libjsoncpp25
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(VM) --timeout 7200 --systemd --out build/bench -- python -m bench $(ONLY)
	[ -n "$(ONLY)" ] || $(BIN)/python -m bench.plot build/bench docs/benchmarks.svg
	[ -n "$(ONLY)" ] || for manager in monitor enforcer; do \
		$(VM) --memory 4096 -- python -m bench ray_incidents=$$manager || exit; \
	done

demo: ready
	@if grep -qsw memory /sys/fs/cgroup/cgroup.controllers; then \
		$$([ "$$(id -u)" = 0 ] || echo sudo) env PATH="$$PWD/$(BIN):$$PWD/build:$$PATH" \
			sh docs/demo.sh; \
	else \
		$(INSTALL) $(FOR_GUESTS) && $(VM) -- sh docs/demo.sh; \
	fi

ready: .venv/installed build/hog
	@$(BIN)/python -m compileall -q enforcer

.venv/installed: pyproject.toml packaging/build_hook.py enforcer/kernel/native.h $(wildcard bpf/*)
	$(INSTALL) $(TO_BUILD)
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

build/hog: tests/workloads/hog.c | .venv/installed
	mkdir -p build
	$(CC) -O2 -Wall -static -pthread -o $@ $<

build/leak: tests/workloads/leak.c | build/hog
	$(CC) -O0 -fno-builtin -o $@ $<

# RQD pins an old psutil, so it has an environment of its own.
build/rqd: | build/hog
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet 'opencue-rqd==1.37.*' 'opencue-proto==1.37.*' || { rm -rf $@; exit 1; }

clean:
	rm -rf .venv build dist enforcer/kernel/_native.py enforcer/kernel/enforcer.bpf.o
