# Lints, unit tests, the CPU, and comparisons with other libraries.

# Points Python at NumPy and gguf.
need_gguf() {
    export PYTHONPATH=$tools/python
    [[ -d $PYTHONPATH/gguf ]] && return
    python3 -m pip --version &>/dev/null || apt_install python3-pip
    python3 -m pip install --quiet --target "$PYTHONPATH" gguf==0.19.0 'numpy>=2'
}

# Puts a Python that has `transformers` first on the path. PyPI's torch would bring gigabytes of CUDA.
need_transformers() {
    local prefix=${ANYGEMM_TRANSFORMERS_DIR:-$tools/transformers}
    [[ -x $prefix/bin/transformers ]] || conda_install "$prefix" \
        python=3.12 'pytorch=*=cpu_generic*' transformers || return
    PATH=$prefix/bin:$PATH
}

layer_format() {
    need_component fmt rustfmt || exit $not_run
    cargo fmt --all --check
    cargo fmt --check --manifest-path tests/ecosystem/Cargo.toml
}

layer_lint() {
    need_component clippy clippy || exit $not_run
    cargo clippy --locked --workspace --all-targets -- -D warnings
    RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps
}

layer_features() {
    need_component clippy clippy || exit $not_run
    for feature in '' cpu cuda hip wgpu; do
        cargo clippy --locked -p anygemm -p anygemm-conformance -p anygemm-cli --all-targets \
            --no-default-features --features "$feature" -- -D warnings
    done
    for features in ndarray wgpu-30 wgpu,wgpu-30; do
        cargo clippy --locked -p anygemm --all-targets \
            --no-default-features --features $features -- -D warnings
    done
}

layer_unit() {
    need_vulkan || exit $not_run
    cargo test "${native[@]}" --no-fail-fast
}

layer_cpu() {
    # It has no kernels to tune, nor invariant ones.
    EXCUSED=30 verify --backend cpu
    for older in avx2 baseline; do
        ANYGEMM_SIMD=$older EXCUSED=30 verify --backend cpu
    done
    for example in one_call resident quantized experts; do
        ANYGEMM_BACKEND=cpu program examples/$example
    done
}

# Random problems, and many launches from many threads.
layer_random() {
    need_vulkan || exit $not_run
    verify --backend cpu --random 400
    verify --backend wgpu --random 120
    ANYGEMM_BACKEND=cpu cargo test "${native[@]}" --test endurance -- --ignored --nocapture
}

layer_numpy() {
    { need_vulkan && need_gguf; } || exit $not_run
    build
    local script=(python3 tests/against_numpy.py "$built/anygemm")
    "${script[@]}" cpu
    "${script[@]}" wgpu gguf
}

# The feature `ndarray`, and the manual's page on other libraries.
layer_ecosystem() {
    need_component clippy clippy || exit $not_run
    # Linting in the same build saves checking faer again.
    RUSTC_WORKSPACE_WRAPPER=clippy-driver \
        cargo test --locked --manifest-path tests/ecosystem/Cargo.toml --target-dir target/ecosystem
}

layer_gpt2() {
    build
    { need_vulkan && need_transformers; } || exit $not_run
    python3 tests/against_transformers.py "$built/anygemm-gpt2" cpu wgpu
}

layer_cross() {
    need_targets "${cross_targets[@]}" || exit $not_run
    for target in "${cross_targets[@]}"; do
        cargo check --locked -p anygemm --target "$target" --target-dir target/cross
    done
}
