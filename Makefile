BUILT := $(or $(CARGO_TARGET_DIR),target)/release

.PHONY: build demo test lint

build:
	@scripts/install-packages build
	cargo build --release --locked

demo: build
	$(BUILT)/weft run -n 2 --nodes 2 $(BUILT)/weft bench

test:
	@scripts/install-packages test
	cargo test --release --locked --no-fail-fast

lint:
	@scripts/install-packages lint
	scripts/lint
