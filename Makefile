PYTHON ?= python3
BIN = .venv/bin
VM = $(BIN)/python -m tests.vm
PYTEST = pytest -p no:cacheprovider -p no:hypothesispytest --timeout=300 --color=no --tb=short
# Debian packages. Any that are missing are installed, with sudo if need be.
TO_BUILD = clang gcc libc6-dev libbpf-dev python3-venv
FOR_GUESTS = qemu-system-x86 busybox-static cpio e2fsprogs kmod xz-utils debian-archive-keyring
TO_TEST = blender git procps systemd util-linux
TO_BENCH = earlyoom nohang
INSTALL = sh packaging/need.sh

.PHONY: test lint unit scenarios soak fuzz bench demo ready clean

test: lint unit scenarios

lint: ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

unit: ready
	$(INSTALL) git
	$(BIN)/pytest -q

scenarios: ready
	$(INSTALL) $(FOR_GUESTS) $(TO_TEST)
	$(VM) --kernel 6.1 --numa -- $(PYTEST) tests/guest
	$(VM) --kernel 6.12 --numa -- $(PYTEST) tests/guest -m "not slow"
	$(VM) --kernel 6.12 --systemd -- $(PYTEST) tests/systemd

soak: ready
	$(INSTALL) $(FOR_GUESTS)
	$(VM) --timeout 7200 -- python -m tests.guest.soak

fuzz: ready
	$(BIN)/python -m tests.fuzz -max_total_time=300

bench: ready
	$(INSTALL) --unpack $(TO_BENCH)
	$(INSTALL) $(FOR_GUESTS)
	$(VM) --timeout 7200 --systemd -- python -m bench $(ONLY)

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

clean:
	rm -rf .venv build dist enforcer/kernel/_native.py enforcer/kernel/enforcer.bpf.o
