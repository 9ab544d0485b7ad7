# The Python package, and the example for candle.

# Adds the tests' own tools to the Python of `transformers`. With their dependencies, two would bring PyPI's torch.
need_python_tools() {
    need_transformers || return
    export PYTHONPATH=$tools/python-tests
    [[ -d $PYTHONPATH/peft ]] && return
    local install=(python3 -m pip install --quiet --no-compile --target "$PYTHONPATH")
    "${install[@]}" pytest==9.2.0 mypy==2.5.0 psutil &&
        "${install[@]}" --no-deps gguf==0.19.0 accelerate==1.16.0 peft==0.22.0
}

# Sets `smollm2` to the model in Q4_K_M.
need_smollm2() {
    smollm2=$tools/smollm2-chat/Q4_K_M.gguf
    [[ -f $smollm2 ]] || { need_llama && python3 tests/smollm2.py make "${smollm2%/*}" "$llama/bin/llama-quantize" Q4_K_M; }
}

# Puts the workspace's build of the module into the package, as `maturin develop` would, and enters its folder.
enter_python_package() {
    build
    ln -sf "$(realpath "$built/libanygemm_python.so")" python/anygemm/_native.abi3.so
    cd python
}

layer_python() {
    { need_vulkan && need_ruff && need_python_tools && need_smollm2; } || exit $not_run
    enter_python_package
    "$tools/ruff/bin/ruff" check --no-cache --config pyproject.toml . ../tests/peers/pytorch.py
    # Each has one thread for most of its time.
    python3 -m mypy --cache-dir "$tools/mypy-cache" &
    python3 -m pytest --quiet --arrays numpy-cpu,numpy-wgpu,torch-cpu --smollm2="$smollm2" tests
    wait $!
}

# JAX on the CPU, and arrays on a card as the stand-in for the driver runs them.
layer_python-arrays() {
    { need_python_tools && need_cuda_model --interpreter; } || exit $not_run
    [[ -d $tools/jax/jax ]] || python3 -m pip install --quiet --target "$tools/jax" jax || exit $not_run
    enter_python_package
    export PYTHONPATH=$PYTHONPATH:$tools/jax JAX_PLATFORMS=cpu CUDA_MODEL_RUN=1 CUDA_MODEL_CARD=4090
    python3 -m pytest --quiet --arrays jax-cpu,numpy-auto,open-model,closed-model tests/test_{matmul,cards}.py
}

# The wheel, and the last commit by its URL, each run the README's example in a new environment outside the checkout.
layer_python-install() {
    local checkout=$PWD source
    unset PYO3_NO_PYTHON
    outside=$(mktemp -d)
    trap 'rm -rf "$outside"' EXIT
    export CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
    cd "$outside"
    python3 -m pip wheel --quiet --no-deps "$checkout/python"
    awk '/^```/ && inside { exit } inside; /^```python/ { inside = 1 }' "$checkout/python/README.md" >example.py
    for source in anygemm-*-abi3-*.whl "git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)#subdirectory=python"; do
        python3 -m venv --clear venv
        venv/bin/pip install --quiet "$source"
        venv/bin/python example.py | grep '^(8, 256) on '
        readelf --dynamic venv/lib/*/site-packages/anygemm/_native.abi3.so >needed
        grep -q 'NEEDED.*libc\.so' needed
        if grep -iE 'NEEDED.*(cud|torch|python|hip)' needed; then exit 1; fi
    done
}

# candle compiles its own kernels, so this needs nvcc. Running it needs a card.
layer_candle() {
    local cuda=$tools/nvcc manifest=(--manifest-path examples/candle/Cargo.toml)
    [[ -x $cuda/bin/nvcc ]] || conda_install "$cuda" cuda-version=13.0 \
        cuda-{nvcc-tools,nvvm-tools,nvcc-impl,cudart-dev,cudart-static,driver-dev,nvrtc-dev} lib{cublas,curand}-dev || exit $not_run
    export PATH=$cuda/bin:$PATH CUDA_PATH=$cuda/targets/x86_64-linux CUDA_COMPUTE_CAP=90
    export LIBRARY_PATH=$CUDA_PATH/lib:$CUDA_PATH/lib/stubs
    cargo fmt --check "${manifest[@]}"
    cargo build --quiet "${manifest[@]}" --target-dir target/candle
}
