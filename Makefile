BUILT := $(or $(CARGO_TARGET_DIR),target)/release
PREFIX ?= /usr/local

.PHONY: build demo test bench lint install deb rpm tarball

build:
	@scripts/install-packages build
	cargo build --release --locked

demo: build
	$(BUILT)/weft run -n 2 --nodes 2 $(BUILT)/weft bench

test:
	@scripts/install-packages test
	cargo test --release --locked --no-fail-fast

# Measures Weft beside its peers, and rewrites the tables and the plot of the docs.
bench: build
	@scripts/install-packages bench
	/usr/bin/python3 bench --write $(BENCH)

lint:
	@scripts/install-packages lint
	scripts/lint

# Under sudo there is seldom a Rust toolchain: run `make` first.
install: $(if $(SUDO_USER),,build)
	packaging/install $(BUILT) "$(PREFIX)" "$(DESTDIR)"

deb: build
	packaging/deb $(BUILT) $(BUILT)

# These two need micromamba, for glibc 2.28.
rpm tarball:
	@scripts/install-packages $(if $(filter rpm,$@),rpm,build)
	built=$$(packaging/build-portable) && packaging/$@ "$$built" target
