# `make` builds ./vkquant. `make test` needs only Go and make.
export CGO_ENABLED = 0

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/vkquant
VERSION = $(shell tools/version.sh)
PYTHON_LINTERS := ruff==0.17.8 mypy==2.5.0
GOLANGCI = $(shell tools/toolchain.sh linter)/bin/golangci-lint run --allow-serial-runners
VENV := $(CACHE)/lint-$(firstword $(shell echo '$(PYTHON_LINTERS)' | cksum))
SHADER_DIRS := ../shaders ../gpu/internal/driver/testdata
PLATFORMS := linux/amd64 linux/arm64 darwin/arm64 windows/amd64
CARDS := navi21 gfx1100
# A ~ reaches make as it is if it was quoted, or if the shell does not expand one after an equals sign.
LLAMA_PATH = $(if $(filter ~/%,$(firstword $(LLAMA_BENCH))),$(HOME)$(subst |~/,/,|$(LLAMA_BENCH)),$(LLAMA_BENCH))

.PHONY: bench-peers build dist vulkan test test-long test-full test-race test-arm64 test-glfw test-dist lint lint-sources lint-generated generate shader-stats gpu-kit

build:
	go build -ldflags '-X main.version=$(VERSION)' ./cmd/vkquant

# The archives of docs/installing.md, in dist/. PLATFORMS chooses some, and VERSION overrides the commit's version.
dist:
	@go -C tools run ./dist -version '$(VERSION)' -platforms '$(PLATFORMS)' .. ../dist

# Runs a command on the tests' software driver: make vulkan ARGS="compare random:tiny -q int4". The device defaults to it.
vulkan:
	@go build -o "$(CACHE)/bin/vkquant" ./cmd/vkquant
	@tools/with-vulkan.sh "$(CACHE)/bin/vkquant" -d gpu $(or $(ARGS),--help)

test:
	@tools/run-tests.sh -timeout 20m ./...

# The whole pairwise sample on Vulkan, of which `make test` takes a sixth.
test-long:
	@VKQUANT_TEST_LONG=1 tools/run-tests.sh -timeout 1h ./...

# The whole conformance cross product, and longer runs of the real models.
test-full:
	@VKQUANT_TEST_FULL=1 tools/run-tests.sh -timeout 8h ./...

# Go's race detector needs a C compiler.
test-race:
	@CGO_ENABLED=1 VKQUANT_TEST_LONG=1 tools/run-tests.sh -race -timeout 20m -run 'Concurren|Close|Loss|Lost' ./...

# The NEON tier against its Go twins, then the CPU device on it, under an emulator. With SKIP= it runs the go tier too.
test-arm64: SKIP = /^go$$
test-arm64:
	GOOS=linux GOARCH=arm64 go test -count=1 -timeout 1h -skip '$(SKIP)' -exec "'$(CURDIR)/tools/with-qemu.sh'" ./cpu/internal/kernel ./cpu

# The code behind the glfw tag. It installs Xvfb and X11's headers with apt, and needs micromamba for golangci-lint.
test-glfw: export CGO_CFLAGS = -O0
test-glfw:
	tools/with-x11.sh tools/run-tests.sh -tags glfw ./glfw
	CGO_ENABLED=1 $(GOLANGCI) --build-tags glfw ./glfw ./examples/window

# Runs a real model outside the checkout, from an archive of the last commit and from a program that imports it.
test-dist:
	@tools/test-dist.sh

# Needs micromamba for golangci-lint and the shader compiler, and Python for the linters of the oracle scripts.
lint: lint-sources lint-generated

lint-sources: $(VENV)/.complete
	go mod tidy -diff
	go vet ./...
	GOARCH=arm64 go vet ./cpu/...
	go -C tools run ./typecheck .. $(filter-out linux/amd64,$(PLATFORMS)) linux/amd64/novulkan
	$(GOLANGCI) ./...
	cd tools && go vet ./... && go test ./... && $(GOLANGCI) ./...
	$(VENV)/bin/ruff check --no-cache tools
	$(VENV)/bin/mypy --strict --ignore-missing-imports --cache-dir /dev/null tools/oracles tools/gpukit tools/benchpeers

lint-generated:
	go -C tools run ./shaderc -check $(SHADER_DIRS)
	go -C tools run ./vkgen -check
	go -C tools run ./asmgen -check
	go -C tools run ./neongen -check
	$(MAKE) --silent shader-stats SCHEME='^(fp8|int4.auto)$$' WORK='^(decode1|prefill)$$' >/dev/null

generate:
	go -C tools run ./shaderc $(SHADER_DIRS)
	go -C tools run ./vkgen
	go -C tools run ./asmgen
	go -C tools run ./neongen

# What RADV's compiler makes of the default kernels, with no card. CARDS chooses cards, ISA names a folder for the
# listings, and SCHEME, WORK and KERNEL are regular expressions: make shader-stats SCHEME='^int4$' WORK=decode KERNEL=matvec
shader-stats:
	@go test -c -o "$(CACHE)/bin/shader-stats.$$$$" ./gpu && trap 'rm -f "$(CACHE)/bin/shader-stats.$$$$"' EXIT && failed=0 && \
	for card in $(CARDS); do \
		RADV_FORCE_FAMILY=$$card tools/with-radv.sh "$(CACHE)/bin/shader-stats.$$$$" -test.run '^TestShaderStats$$' -stats.card $$card \
			-stats.scheme '$(value SCHEME)' -stats.work '$(value WORK)' -stats.kernel '$(value KERNEL)' -stats.isa '$(ISA)' || failed=1; \
	done && exit $$failed

# One archive that tests and times a GPU, with no network or Go there. LLAMA_BENCH names a Vulkan llama-bench to carry.
gpu-kit:
	@tools/gpukit/pack.sh dist/gpu-kit.tar.gz "$(LLAMA_PATH)"

# The table of docs/performance.md: make bench-peers LLAMA_BENCH=DIR/llama-bench FILES="a.gguf b.gguf" ARGS="-threads 2"
bench-peers:
	@go build -o "$(CACHE)/bin/vkquant" ./cmd/vkquant
	@go -C tools build -o "$(CACHE)/bin/benchpeers" ./benchpeers
	@"$(CACHE)/bin/benchpeers" -vkquant "$(CACHE)/bin/vkquant" -llama-bench "$(LLAMA_PATH)" $(ARGS) $(FILES)

$(VENV)/.complete:
	python3 -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check $(PYTHON_LINTERS)
	touch $@
